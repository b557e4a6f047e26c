//! Both sides of a `fork` go on, whatever other threads were doing.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use orc_core::process;

use crate::fixture::*;

/// Runs `child` in a forked process, and says whether it returned.
fn succeeds_in_child(child: impl FnOnce()) -> bool {
    // SAFETY: the child uses only the session and the allocator, and leaves without unwinding.
    unsafe {
        let pid = libc::fork();
        if pid == 0 {
            // A child that hangs must not outlive the test.
            libc::alarm(30);
            libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into());
        }
        let mut status = -1;
        libc::waitpid(pid, &mut status, 0) == pid && status == 0
    }
}

fn batch(number: u64) -> Vec<String> {
    (0..8).map(|index| format!("f{number}.{index}")).collect()
}

/// Defines units that each depend on the next, and begins to look them all up.
fn begin_batch(dylib: &Dylib, number: u64, defined: impl FnOnce()) -> PendingLookup {
    let batch = batch(number);
    for (index, name) in batch.iter().enumerate() {
        let next = batch.get(index + 1).into_iter().collect();
        dylib.add(&[name], |responsibility| resolve(responsibility).emit_with(next));
    }
    defined();
    dylib.lookup_async(batch.iter().collect())
}

#[test]
fn both_sides_go_on_while_another_thread_keeps_the_pool_busy() {
    in_own_process(|| {
        let (_session, main) = dispatched(pool(2));
        let (latest, stop) = (AtomicU64::new(0), AtomicBool::new(false));
        begin_batch(&main, 0, || ());
        let all_went_on = thread::scope(|scope| {
            scope.spawn(|| {
                for number in (1..).take_while(|_| !stop.load(SeqCst)) {
                    begin_batch(&main, number, || latest.store(number, SeqCst)).wait().unwrap();
                    main.remove_symbols(batch(number - 1)).unwrap();
                }
            });
            let all_went_on = (0..200).all(|_| {
                succeeds_in_child(|| {
                    main.lookup_all(batch(latest.load(SeqCst)).iter().collect()).unwrap();
                    begin_batch(&main, u64::MAX, || ()).wait().unwrap();
                })
            });
            stop.store(true, SeqCst);
            all_went_on
        });
        assert!(all_went_on);
        begin_batch(&main, u64::MAX, || ()).wait().unwrap();
    });
}

#[test]
fn a_unit_on_the_pool_may_fork() {
    in_own_process(|| {
        let (_session, main) = dispatched(pool(1));
        main.add(&["forks"], |responsibility: Responsibility| {
            let went_on = succeeds_in_child(|| _ = responsibility.dylib().get("queued"));
            finish(responsibility, went_on.into());
        });
        main.add(&["queued"], |r| finish(r, 2));
        main.lookup_async(names(&["forks", "queued"])).wait().unwrap();
        assert_eq!(main.get("forks"), 1);
    });
}

#[test]
fn the_child_does_not_wait_for_a_unit_or_an_initializer_whose_thread_was_blocked() {
    in_own_process(|| {
        let (session, main) = dispatched(Task::run);
        let slow = main.started(&["slow"]);
        main.add(&["unit"], |responsibility: Responsibility| {
            let address = responsibility.dylib().get("slow");
            finish(responsibility, address);
        });
        let (mut initialized, dylib) = (resolve(main.started(&["initialized"])), main.clone());
        initialized.on_start(0, move || Ok(dylib.lookup("slow").map(drop)?));
        initialized.emit().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| main.get("unit"));
            scope.spawn(|| main.get("initialized"));
            while session.dump().matches("waits for slow").count() < 2 {
                thread::yield_now();
            }
            let went_on = succeeds_in_child(|| {
                assert!(matches!(main.lookup("unit"), Err(Error::Abandoned { .. })));
                main.get("initialized");
            });
            finish(slow, 2);
            assert!(went_on);
        });
    });
}

#[test]
fn a_handle_from_before_the_fork_leaves_the_childs_threads_alone() {
    for let_go in [drop, process::Thread::join] {
        let mut stale = Some(process::spawn_deaf("stale", || ()).unwrap());
        assert!(succeeds_in_child(|| {
            // These get the stacks of the parent's threads, and with those their identities.
            let start = |_| thread::Builder::new().stack_size(process::STACK_SIZE).spawn(|| ());
            let own: Vec<_> = (0..64).map(start).collect();
            stale.take().map(let_go).unwrap();
            own.into_iter().for_each(|thread| thread.unwrap().join().unwrap());
        }));
    }
}

#[test]
fn work_that_a_fork_waits_for_may_wait_for_more_work() {
    in_own_process(|| {
        let (_session, main) = dispatched(pool(2));
        let main = &main;
        let look_up = || {
            thread::sleep(std::time::Duration::from_millis(100));
            (0..100).for_each(|number| _ = begin_batch(main, number, || ()).wait().unwrap());
        };
        // SAFETY: it only ends this process if it hangs.
        unsafe { libc::alarm(120) };
        thread::scope(|scope| {
            let forks = orc_core::fork::uninterrupted(|| {
                let in_child = || _ = main.lookup_all(batch(99).iter().collect()).unwrap();
                let forks = [(); 2].map(|()| scope.spawn(move || succeeds_in_child(in_child)));
                scope.spawn(look_up).join().unwrap();
                forks
            });
            assert!(forks.into_iter().all(|fork| fork.join().unwrap()));
        });
    });
}
