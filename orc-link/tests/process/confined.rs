//! Processes that have given up some of their rights.

use std::ffi::c_long;

use orc_core::{ExecutorError, Memory, Segment};
use orc_link::InProcess;
use rustix::process::Resource;

use crate::machine_code::{NOP, returning};
use crate::support::*;

/// Makes a system call fail on this thread from now on, as a sandbox would.
fn refuse(call: c_long) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program is valid for the length of the call.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

fn deny_write_execute() {
    let flags = u64::from(libc::PR_MDWE_REFUSE_EXEC_GAIN);
    // SAFETY: this only takes a right away.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_MDWE, flags, 0u64, 0u64, 0u64) }, 0);
}

/// Checks that everything works, and returns the distance between two successive objects.
fn exercise() -> u64 {
    let executor = InProcess::new();
    let mut distance = 0;
    for round in 0..3 {
        let objects = (0..700).map(|it| Constant::new(&executor, round + it)).collect::<Vec<_>>();
        assert!((round..).zip(&objects).all(|(value, object)| object.call() == value));
        let place = |index: usize| objects[index].0.address(Segment::Code).get();
        distance = place(699) - place(698);

        let mut memory = executor.allocate(&request(MIB, 5000, 8)).unwrap();
        write(&mut *memory, Segment::Constants, &[1; 5000]);
        write(&mut *memory, Segment::Constants, &[2]);
        assert_eq!(read(&*memory, Segment::Constants, 2), [2, 1]);
        let end = returning(round);
        let code = [NOP.repeat((MIB as usize - end.len()) / NOP.len()), end].concat();
        write(&mut *memory, Segment::Code, &code);
        assert_permissions(&*memory);
        assert_eq!(Constant(memory).call(), round);
        Assembly::new(16, &[1, 2, 3]).load(&executor).assert_unwinds();
    }
    distance
}

#[test]
fn objects_stay_packed_when_pages_may_not_become_executable() {
    alone(|| {
        deny_write_execute();
        assert_eq!(exercise(), 192);
    });
}

#[test]
fn objects_get_whole_pages_when_the_memory_file_is_refused() {
    alone(|| {
        refuse(libc::SYS_pwrite64);
        assert_eq!(exercise(), page_size());
    });
}

#[test]
fn both_can_be_refused_at_once() {
    alone(|| {
        deny_write_execute();
        refuse(libc::SYS_pwrite64);
        assert_eq!(exercise(), page_size());
    });
}

#[test]
fn a_packed_object_can_be_written_after_the_memory_file_is_lost() {
    alone(|| {
        let executor = InProcess::new();
        let neighbour = Constant::new(&executor, 1);
        let unwritten = executor.allocate(&request(12, 0, 0)).unwrap();
        refuse(libc::SYS_pwrite64);
        assert_eq!((Constant::in_memory(unwritten, 2).call(), neighbour.call()), (2, 1));
        assert_eq!(exercise(), page_size());
    });
}

#[test]
fn unwinding_works_when_no_arena_can_be_shown_to_the_loader() {
    alone(|| {
        refuse(libc::SYS_memfd_create);
        assert_eq!(exercise(), 192);
    });
}

#[test]
fn no_descriptor_is_needed() {
    alone(|| {
        let usual = limit(Resource::Nofile, 3);
        let executor = InProcess::new();
        for round in 0..3 {
            let objects = [1, 2].map(|value| Constant::new(&executor, round + value));
            assert_eq!(objects.each_ref().map(Constant::call), [round + 1, round + 2]);
            let [first, second] = objects.map(|object| object.0.address(Segment::Code));
            assert_eq!(second, first + page_size());
        }
        Assembly::new(0, &[1]).load(&executor).assert_unwinds();
        // An emulator needs one to end a thread.
        limit(Resource::Nofile, usual);
    });
}

#[test]
fn a_cap_on_address_space_is_shared_with_the_host_and_reaching_it_is_an_error() {
    alone(|| {
        let mapped = mappings().iter().map(|(range, _)| range.end - range.start).sum::<u64>();
        limit(Resource::As, mapped + 300 * MIB);
        assert_eq!(exercise(), 192);
        assert!(Vec::<u8>::new().try_reserve(200 * MIB as usize).is_ok());

        let executor = InProcess::new();
        let error = executor.allocate(&request(0, 0, 400 * MIB)).err();
        assert!(matches!(error, Some(ExecutorError::System { .. })), "{error:?}");
        let large = [(); 8].map(|()| executor.allocate(&request(10 * MIB, 0, 0)).unwrap());
        assert!(large.into_iter().all(|memory| Constant::in_memory(memory, 4).call() == 4));
    });
}

#[test]
fn a_small_stack_is_enough() {
    alone(|| {
        let thread = std::thread::Builder::new().stack_size(48 << 10);
        assert_eq!(thread.spawn(exercise).unwrap().join().unwrap(), 192);
    });
}
