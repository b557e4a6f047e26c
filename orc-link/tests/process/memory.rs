use std::io::{Read, Seek};
use std::os::fd::AsRawFd;

use orc_core::{Address, Allocation, ExecutorError, Extent, Memory, Segment, Write};
use orc_link::InProcess;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

#[test]
fn code_runs_from_pages_that_are_never_writable() {
    let mut memory = InProcess::new().allocate(&request(6, 3, 8)).unwrap();
    write(&mut *memory, Segment::Constants, b"old");
    write(&mut *memory, Segment::Constants, b"new");
    assert_eq!(read(&*memory, Segment::Constants, 3), b"new");
    assert_permissions(&*memory);
    assert_eq!(Constant::in_memory(memory, 42).call(), 42);
}

#[test]
fn a_write_outside_its_segment_is_refused() {
    let mut memory = InProcess::new().allocate(&request(64, 0, 16)).unwrap();
    for (segment, offset) in
        [(Segment::Code, 64), (Segment::Constants, 0), (Segment::Data, u64::MAX)]
    {
        assert!(memory.write(&[Write { segment, offset, bytes: &[1] }]).is_err());
    }
}

fn extents() -> impl Strategy<Value = [Extent; 3]> {
    let size = prop_oneof![2 => Just(0u64), 8 => 1..600u64, 2 => 1..20_000u64, 1 => 1..400_000u64];
    let align = prop_oneof![6 => 0..7u32, 1 => 7..22u32];
    proptest::array::uniform3(
        (size, align).prop_map(|(size, bits)| Extent { size, align: 1 << bits }),
    )
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn allocations_are_aligned_start_as_zeros_and_keep_their_contents(
        steps in proptest::collection::vec((extents(), 1..=4u64, any::<Option<u8>>()), 1..250),
    ) {
        let executor = InProcess::new();
        let mut live = Vec::<(Box<dyn Allocation>, [Extent; 3], u8)>::new();
        let holds = |memory: &dyn Allocation, extents: &[Extent; 3], segment, byte| {
            let size = extents[segment as usize].size;
            read(memory, segment, size) == vec![byte; size as usize]
        };
        for (step, (mut extents, quarters, victim)) in steps.into_iter().enumerate() {
            let mut request = request(0, 0, 0);
            request.segments = orc_core::Segments::from_fn(|it| extents[it as usize]);
            let mut memory = executor.allocate(&request).unwrap();
            extents[0].size = extents[0].size * quarters / 4;
            memory.shrink_code(extents[0].size);
            prop_assert!(holds(&*memory, &extents, Segment::Data, 0));
            let byte = step as u8 + 1;
            for (segment, Extent { size, align }) in Segment::ALL.into_iter().zip(extents) {
                prop_assert!(size == 0 || memory.address(segment).get() % align == 0);
                write(&mut *memory, segment, &vec![byte; size as usize]);
            }
            live.push((memory, extents, byte));
            if let Some(victim) = victim {
                live.swap_remove(usize::from(victim) % live.len());
            }
        }
        for (memory, extents, byte) in &live {
            prop_assert!(Segment::ALL.into_iter().all(|it| holds(&**memory, extents, it, *byte)));
        }
    }
}

#[test]
fn freed_neighbours_merge_and_are_reused() {
    alone(|| {
        let executor = InProcess::new();
        let allocate = |size| executor.allocate(&request(size, 0, 0)).unwrap();
        let [first, second, third, _last] = [192; 4].map(allocate);
        let start = first.address(Segment::Code);
        assert_eq!(second.address(Segment::Code), start + 192);
        drop((first, third, second));
        let mut merged = allocate(3 * 192);
        assert_eq!(merged.address(Segment::Code), start);
        merged.shrink_code(100);
        assert_eq!(allocate(64).address(Segment::Code), start + 128);
    });
}

#[test]
fn a_million_objects_take_few_mappings_and_give_their_memory_back() {
    // Only the main heap can be trimmed at its top.
    alone_with(&["MALLOC_ARENA_MAX=1"], || {
        let executor = InProcess::new();
        let before = (mappings().len(), resident_bytes());
        let count = if is_emulated() { 50_000 } else { 1_000_000 };
        let objects = (0..count).map(|it| Constant::new(&executor, it)).collect::<Vec<_>>();
        assert!(mappings().len() < before.0 + 20);
        assert!(resident_bytes() < before.1 + 320 * u64::from(count) + 2 * MIB);
        assert!((0..).zip(&objects).step_by(97).all(|(value, object)| object.call() == value));
        drop(objects);
        // SAFETY: this only returns free pages of the heap.
        unsafe { libc::malloc_trim(0) };
        assert!(resident_bytes() < before.1 + 8 * MIB);
        assert!(mappings().len() < before.0 + 20);
    });
}

#[test]
fn pages_between_live_objects_go_back_too() {
    alone(|| {
        let executor = InProcess::new();
        let before = resident_bytes();
        let (mut large, mut small) = (Vec::new(), Vec::new());
        for value in 0..100 {
            let mut memory = executor.allocate(&request(400_000, 0, 0)).unwrap();
            write(&mut *memory, Segment::Code, &[0xcc; 400_000]);
            large.push(memory);
            small.push(Constant::new(&executor, value));
        }
        // The emulator lists each range whose permissions were ever changed as a mapping.
        let has_few_mappings = || is_emulated() || mappings().len() < 100;
        assert!(resident_bytes() > before + 38 * MIB && has_few_mappings());
        drop(large);
        assert!(has_few_mappings());
        assert!(resident_bytes() < before + 10 * MIB);
        assert!((0..).zip(&small).all(|(value, object)| object.call() == value));
    });
}

#[test]
fn data_larger_than_an_arena_is_not_touched() {
    alone(|| {
        let (executor, size) = (InProcess::new(), 1500 * MIB);
        let before = resident_bytes();
        for _ in 0..3 {
            let mut memory = executor.allocate(&request(6, 0, size)).unwrap();
            assert_eq!(read(&*memory, Segment::Data, size).last(), Some(&0));
            memory
                .write(&[Write { segment: Segment::Data, offset: size - 1, bytes: &[1] }])
                .unwrap();
            let span =
                memory.address(Segment::Data).get() + size - memory.address(Segment::Code).get();
            assert!(span < 1 << 31);
            assert_eq!(Constant::in_memory(memory, 5).call(), 5);
        }
        assert!(resident_bytes() < before + 8 * MIB);
    });
}

#[test]
fn permissions_that_a_program_changed_do_not_outlive_it() {
    alone(|| {
        let mut request = request(0, 0, page_size());
        request.segments[Segment::Data].align = page_size();
        for _ in 0..2 {
            let mut memory = InProcess::new().allocate(&request).unwrap();
            write(&mut *memory, Segment::Data, &[1; 4096]);
            // SAFETY: the page is the allocation's alone.
            let status = unsafe { libc::mprotect(memory.address(Segment::Data).as_ptr(), 4096, 0) };
            assert_eq!(status, 0);
        }
    });
}

#[test]
fn objects_are_placed_where_they_must_lie_and_can_be_unwound_there() {
    alone(|| {
        static IN_PROGRAM: u8 = 0;
        let around = |it: Address, reach| it.get().saturating_sub(reach)..=it.get() + reach;
        let libc = Address::from_ptr(libc::getpid as *const ());
        let assembly = Assembly::new(0, &[1]);
        for window in [
            0..=0x7fff_ffff,
            around(Address::from_ptr(&IN_PROGRAM), 1 << 31),
            around(libc, 1 << 31),
            around(Address::new(0x20_0000_0000), MIB),
        ] {
            let (executor, mut request) = (InProcess::new(), assembly.request());
            request.within = Address::new(*window.start())..=Address::new(*window.end());
            let memory = executor.allocate(&request).unwrap();
            let code = memory.address(Segment::Code).get();
            assert!(
                window.contains(&code) && window.contains(&memory.address(Segment::Data).get())
            );
            assembly.load_into(&executor, memory).assert_unwinds();
            let next = Constant::new(&executor, 0).0.address(Segment::Code);
            assert!(next.get().abs_diff(code) < 1 << 30, "an executor's objects stay together");
        }
        let fresh = Constant::new(&InProcess::new(), 0).0.address(Segment::Code);
        assert!(fresh.get().abs_diff(libc.get()) < 1 << 31);
    });
}

#[test]
fn impossible_requests_find_no_room() {
    let windows = [(0, 4095), (1 << 63, u64::MAX), (2 << 40, 1 << 40)];
    let mut requests = Vec::from(windows.map(|(first, last)| {
        let mut request = request(64, 0, 0);
        request.within = Address::new(first)..=Address::new(last);
        request
    }));
    requests.extend([request(u64::MAX, u64::MAX, 0), request(1 << 30, 0, 1 << 30)]);
    requests.extend([request(1, 0, 0), request(1, 0, 0)]);
    requests[5].segments[Segment::Code].align = 1 << 63;
    requests[6].functions = usize::MAX;
    for request in requests {
        let error = InProcess::new().allocate(&request).err();
        assert!(matches!(error, Some(ExecutorError::NoRoom { .. })), "{request:?}: {error:?}");
    }
}

#[test]
fn threads_that_start_together_share_one_arena() {
    alone(|| {
        let barrier = std::sync::Barrier::new(8);
        let start = || {
            barrier.wait();
            Constant::new(&InProcess::new(), 0).0.address(Segment::Code).get()
        };
        let places = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(start)).map(|it| it.join().unwrap())
        });
        assert!(places.iter().all(|place| place.abs_diff(places[0]) < MIB));
    });
}

fn memory_descriptors() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    entries
        .filter(|entry| entry.path().read_link().is_ok_and(|target| target.ends_with("mem")))
        .map(|entry| entry.file_name().to_str().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn a_child_writes_its_own_code_and_cannot_write_its_parents() {
    alone(|| {
        let executor = InProcess::new();
        let mut before = Some(Constant::new(&executor, 1));
        in_child(|| {
            assert_eq!(memory_descriptors(), []);
            let place = before.take().unwrap().0.address(Segment::Code);
            let after = Constant::new(&executor, 2);
            assert_eq!((after.0.address(Segment::Code), after.call()), (place, 2));
            // This needs an arena of the child's own.
            let large = executor.allocate(&request(300 * MIB, 0, 0)).unwrap();
            Assembly::new(0, &[2]).load_into(&executor, large).assert_unwinds();
        });
        assert_eq!(before.unwrap().call(), 1);
        assert_eq!(Constant::new(&executor, 3).call(), 3);
    });
}

#[test]
fn the_program_may_close_our_descriptor_and_reuse_its_number() {
    alone(|| {
        let executor = InProcess::new();
        assert_eq!(Constant::new(&executor, 1).call(), 1);
        // SAFETY: this is what a program does that closes all descriptors it does not know.
        unsafe { libc::close(memory_descriptors()[0]) };
        assert_eq!(Constant::new(&executor, 2).call(), 2);

        let (mut file, number) = (tempfile::tempfile().unwrap(), memory_descriptors()[0]);
        // SAFETY: likewise.
        assert_eq!(unsafe { libc::dup2(file.as_raw_fd(), number) }, number);
        in_child(|| assert!(std::fs::exists(format!("/proc/self/fd/{number}")).unwrap()));
        assert_eq!(Constant::new(&executor, 3).call(), 3);
        assert_eq!((file.stream_position().unwrap(), file.read(&mut [0]).unwrap()), (0, 0));
        assert_eq!(memory_descriptors().len(), 1);
    });
}

#[test]
fn a_child_that_skipped_the_fork_handlers_writes_its_own_code_too() {
    alone(|| {
        let executor = InProcess::new();
        let memory = executor.allocate(&request(12, 0, 0)).unwrap();
        // SAFETY: no other thread holds a lock, and the parent waits for the child.
        unsafe {
            let child = libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) as i32;
            if child == 0 {
                libc::_exit(Constant::in_memory(memory, 7).call() as i32);
            }
            let mut status = 0;
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 7 << 8));
        }
        assert_eq!(read(&*memory, Segment::Code, 6), [0; 6]);
    });
}

#[test]
fn an_alignment_may_exceed_an_arena() {
    alone(|| {
        let mut request = request(6, 0, 8);
        request.segments[Segment::Code].align = 1 << 30;
        let object = Constant::in_memory(InProcess::new().allocate(&request).unwrap(), 3);
        assert_eq!((object.0.address(Segment::Code).get() % (1 << 30), object.call()), (0, 3));
    });
}
