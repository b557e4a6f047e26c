//! All that we know of glibc's private data.
//!
//! No public interface writes another thread's storage while keeping that thread from being freed.
//! The loader does so for `dlopen` by walking the lists of thread stacks under their lock, and so
//! do we. Since 2.34 glibc exports the positions of the lists for debuggers. That of the lock is
//! inferred, and trusted only if the structure has exactly the shape that implies it.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use rustix::thread::futex;

use super::arch;
use crate::process::loader::Scope;

const RTLD_DL_SYMENT: c_int = 1;
const RTLD_DL_LINKMAP: c_int = 2;

/// A link in a circular list.
#[repr(C)]
struct Link {
    next: *const Link,
    previous: *const Link,
}

/// The last fields of `_rtld_global`.
#[repr(C)]
struct Stacks {
    allocated_by_glibc: Link,
    supplied_by_user: Link,
    cached: Link,
    cached_bytes: usize,
    in_flight: usize,
    /// 0 if free, 1 if held, 2 if somebody may be waiting.
    lock: AtomicU32,
}

fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    NonNull::new(Scope::GLOBAL.find(name, None)?.as_ptr())
}

/// The offset of a field, from the record that describes it to debuggers.
fn field_offset<Field>(record: &CStr) -> Option<usize> {
    // SAFETY: every such record is three 32-bit numbers.
    let [bits, _count, offset] = unsafe { symbol(record)?.cast::<[u32; 3]>().read() };
    (bits as usize == 8 * size_of::<Field>()).then_some(offset as usize)
}

/// The loader's record of the symbol or the module at `address`.
fn loader_record(address: usize, kind: c_int) -> Option<NonNull<c_void>> {
    let (mut info, mut record) = (MaybeUninit::uninit(), ptr::null_mut());
    // SAFETY: the address is only compared, and both results have room.
    unsafe {
        libc::dladdr1(ptr::without_provenance(address), info.as_mut_ptr(), &mut record, kind)
    };
    NonNull::new(record)
}

/// Where the loader says that the static block of the module at `address` lies.
///
/// A module that has none gets a marker, which matches the place of no copy.
pub(super) fn static_block_offset(address: usize) -> Option<i64> {
    let field = field_offset::<i64>(c"_thread_db_link_map_l_tls_offset")?;
    let link_map = loader_record(address, RTLD_DL_LINKMAP)?;
    // SAFETY: glibc says that a link map has a field of this size here.
    Some(arch::static_block_offset(unsafe { link_map.byte_add(field).cast().read() }))
}

/// Every thread whose memory glibc has not yet given back.
#[derive(Clone, Copy)]
pub(super) struct ThreadList {
    stacks: *const Stacks,
    /// The distance from a thread's link to its thread pointer.
    link_to_thread_pointer: usize,
}

// SAFETY: the lists belong to the process, and are read only under their lock.
unsafe impl Send for ThreadList {}

impl ThreadList {
    /// The list, if this C library keeps it in the way that we know.
    pub(super) fn find() -> Option<Self> {
        let global = symbol(c"_rtld_global")?;
        let entry = loader_record(global.addr().get(), RTLD_DL_SYMENT)?;
        // SAFETY: the record is an entry of the loader's own symbol table.
        let size = unsafe { entry.cast::<libc::Elf64_Sym>().as_ref() }.st_size as usize;
        let first = field_offset::<Link>(c"_thread_db_rtld_global__dl_stack_used")?;
        let second = field_offset::<Link>(c"_thread_db_rtld_global__dl_stack_user")?;
        let link = field_offset::<Link>(c"_thread_db_pthread_list")?;
        // SAFETY: always safe to call. Its result is the address of the thread's descriptor.
        let own_link = unsafe { libc::pthread_self() } as usize + link;

        let is_known = second == first + offset_of!(Stacks, supplied_by_user)
            && size == first + size_of::<Stacks>();
        is_known.then(|| Self {
            stacks: global.as_ptr().wrapping_byte_add(first).cast(),
            link_to_thread_pointer: arch::thread_pointer().wrapping_sub(own_link),
        })
    }

    /// The word on which threads wait for the list.
    pub(super) fn lock_word(self) -> &'static AtomicU32 {
        // SAFETY: `find` checked the layout, and the loader is never unloaded.
        unsafe { &(*self.stacks).lock }
    }

    /// Visits the thread pointer of each thread. No thread's memory is freed or reused meanwhile.
    ///
    /// `visit` must not panic, or start or join a thread.
    pub(super) fn for_each(self, mut visit: impl FnMut(usize)) {
        let lock = self.lock_word();
        while lock.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            std::thread::sleep(Duration::from_micros(20));
        }
        // SAFETY: the lock keeps the lists still, and what is on them allocated.
        unsafe {
            let stacks = self.stacks;
            for head in
                [&raw const (*stacks).allocated_by_glibc, &raw const (*stacks).supplied_by_user]
            {
                let mut link = (*head).next;
                while link != head {
                    visit(link.expose_provenance().wrapping_add(self.link_to_thread_pointer));
                    link = (*link).next;
                }
            }
        }
        if lock.swap(0, Release) > 1 {
            let _ = futex::wake(lock, futex::Flags::PRIVATE, 1);
        }
    }
}
