//! A memory manager as a user would write it: a mapping for each object.

use std::ptr::null_mut;
use std::sync::Arc;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use orc_jit::orc_core::{Allocation, ExecutorError, Memory, MemoryRequest, Segment, Write};
use orc_jit::orc_link::ObjectLinker;
use orc_jit::{Address, Jit};
use orc_tests::Fixture;

use crate::support::{call, with_objects};

/// The room for each segment.
const ROOM: usize = 64 << 10;

/// Each mapping holds a reference to the counter.
struct Mappings(Arc<()>);

struct Mapping {
    start: Address,
    _counted: Arc<()>,
}

// SAFETY: each segment has pages of its own, which get their permissions when they are written.
unsafe impl Memory for Mappings {
    fn allocate(&self, request: &MemoryRequest) -> Result<Box<dyn Allocation>, ExecutorError> {
        let extents = Segment::ALL.map(|segment| request.segments[segment]);
        assert!(extents.iter().all(|extent| extent.size <= ROOM as u64 && extent.align <= 4096));
        let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        // SAFETY: the system chooses the address.
        let start = unsafe { libc::mmap(null_mut(), 3 * ROOM, access, flags, -1, 0) };
        assert_ne!(start, MAP_FAILED);
        Ok(Box::new(Mapping { start: Address::from_ptr(start), _counted: Arc::clone(&self.0) }))
    }
}

impl Allocation for Mapping {
    fn address(&self, segment: Segment) -> Address {
        self.start + (segment as usize * ROOM) as u64
    }

    fn write(&mut self, writes: &[Write<'_>]) -> Result<(), ExecutorError> {
        for &Write { segment, offset, bytes } in writes {
            let start = self.address(segment);
            // SAFETY: the segment is ours and still writable, since code is written only once.
            unsafe {
                (start + offset).as_ptr::<u8>().copy_from(bytes.as_ptr(), bytes.len());
                if segment == Segment::Code {
                    assert_eq!(libc::mprotect(start.as_ptr(), ROOM, PROT_READ | PROT_EXEC), 0);
                }
            }
        }
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and its code has gone.
        unsafe { libc::munmap(self.start.as_ptr(), 3 * ROOM) };
    }
}

#[test]
fn exceptions_panics_and_backtraces_pass_through_a_users_memory() {
    extern "C-unwind" fn panics() {
        std::panic::resume_unwind(Box::new(5u8));
    }
    let fixture = Fixture::new(
        r#"//- catcher.cpp
        #include <unwind.h>
        void thrower();
        int cleaned;
        struct Guard { ~Guard() { ++cleaned; } };
        extern "C" void through(void (*callback)()) { Guard guard; callback(); }
        extern "C" int catcher() { try { through(thrower); } catch (int x) { return x + cleaned; } return 0; }
        volatile int frames;
        __attribute__((noinline)) int depth(int levels) {
            frames = 0;
            auto count = [](_Unwind_Context *, void *) { frames = frames + 1; return _URC_NO_REASON; };
            if (levels) depth(levels - 1); else _Unwind_Backtrace(count, nullptr);
            return frames;
        }
        extern "C" int more_frames() { return depth(5) - depth(0); }
        //- thrower.cpp
        void thrower() { throw 40; }"#,
    )
    .build("$CXX -c *.cpp");
    let counter = Arc::new(());
    // The second round is likely to get the addresses of the first.
    for _ in 0..2 {
        let linker = ObjectLinker::new().with_memory(Arc::new(Mappings(Arc::clone(&counter))));
        let builder = Jit::builder().linker(Arc::new(linker));
        let jit = with_objects(builder, &fixture, &["catcher.o", "thrower.o"]);
        // SAFETY: the C++ library is harmless, and this is the function's type.
        let through = unsafe {
            jit.add_library("libstdc++.so.6").unwrap();
            jit.function::<extern "C-unwind" fn(extern "C-unwind" fn())>("through").unwrap()
        };
        let caught =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| through.call(panics)));
        assert_eq!(caught.unwrap_err().downcast_ref(), Some(&5u8));
        assert_eq!((call(&jit, "catcher"), call(&jit, "more_frames")), (42, 5));
        // Ours, the manager's, and one for each object.
        assert_eq!(Arc::strong_count(&counter), 4);
        drop((through, jit));
        assert_eq!(Arc::strong_count(&counter), 1);
    }
}
