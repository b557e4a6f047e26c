//! Blocks in the static reserve.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, RwLock};
use std::thread;

use orc_core::{Executor, ExecutorError, ThreadLocal};

use crate::access::{Variable, Word, at, block, empty_block, executor};
use crate::support::{Worker, alone, on_new_thread};

fn offset(variable: ThreadLocal) -> i64 {
    executor().thread_pointer_offset(variable).unwrap()
}

pub(crate) fn refusal(variable: ThreadLocal) -> String {
    match executor().thread_pointer_offset(variable) {
        Err(ExecutorError::NoStaticThreadLocal { reason }) => reason,
        other => panic!("{other:?}"),
    }
}

#[test]
fn all_models_agree_whether_the_image_comes_first_or_last() {
    for image_first in [true, false] {
        let older = Worker::new();
        let mut block = empty_block(24, 8);
        let image = [1, 9].map(u64::to_ne_bytes).concat();
        let variable = at(&*block, 8);
        let linked_before = Variable::new(variable);
        if !image_first {
            offset(variable);
        }
        block.set_image(&image).unwrap();
        let fixed = offset(variable);
        let linked_after = Variable::new(variable);

        let visit = move || {
            assert_eq!([linked_before.word(), linked_after.word()], [Word::fixed(fixed); 2]);
            [-8, 0, 8].map(|distance| Word::fixed(fixed + distance).replace(4))
        };
        assert_eq!([visit(), older.run(visit), on_new_thread(visit)], [[1, 9, 0]; 3]);
        assert_eq!(offset(variable), fixed);
        assert_eq!([visit(), older.run(visit), on_new_thread(visit)], [[4; 3], [4; 3], [1, 9, 0]]);
    }
}

#[test]
fn the_reserve_is_aligned() {
    for align in [16, 128, 256] {
        let blocks = [block(9, 1, 0), block(8, align, 0)];
        let [_, fixed] = blocks.each_ref().map(|block| offset(at(&**block, 0)));
        assert_eq!(
            [Word::fixed(fixed).0 % align, on_new_thread(|| Word::fixed(fixed).0) % align],
            [0; 2]
        );
    }
    assert!(refusal(at(&*block(8, 512, 0), 0)).contains("aligned to 512"));
}

#[test]
fn a_block_in_use_cannot_move() {
    let block = block(8, 8, 1);
    let variable = Variable::first_of(&*block);
    variable.word().replace(2);
    assert!(refusal(at(&*block, 0)).contains("already using"));
    assert_eq!(variable.word().get(), 2);
}

#[test]
fn a_full_reserve_is_reused_without_stale_values() {
    alone(|| {
        let older = Worker::new();
        for round in 1..4 {
            let whole = block(4096, 256, round);
            let fixed = offset(at(&*whole, 0));
            let visit = move || [0, 4088].map(|distance| Word::fixed(fixed + distance).replace(!0));
            assert_eq!([visit(), older.run(visit), on_new_thread(visit)], [[round, 0]; 3]);

            let refused = block(8, 8, 6);
            assert!(refusal(at(&*refused, 0)).contains("0 of 4096 bytes free"));
            assert_eq!(Variable::first_of(&*refused).word().get(), 6);

            drop(whole);
            let parts: Vec<_> = (0..64).map(|part| block(64, 8, part)).collect();
            let offsets: Vec<_> = parts.iter().map(|part| offset(at(&**part, 0))).collect();
            assert!(offsets.into_iter().map(|fixed| Word::fixed(fixed).get()).eq(0..64));
        }
    });
}

#[test]
fn a_first_access_that_races_with_the_move_loses_nothing() {
    for round in 0..200 {
        let block = block(8, 8, round);
        let (start, variable) = (at(&*block, 0), Variable::first_of(&*block));
        let barrier = Barrier::new(3);
        let make_static = || {
            barrier.wait();
            let fixed = executor().thread_pointer_offset(start).ok();
            barrier.wait();
            fixed
        };
        thread::scope(|scope| {
            let movers = [scope.spawn(make_static), scope.spawn(make_static)];
            barrier.wait();
            thread::sleep(std::time::Duration::from_micros(round));
            let initial = variable.word().replace(!0);
            barrier.wait();
            let [first, second] = movers.map(|mover| mover.join().unwrap());
            assert_eq!((initial, variable.word().get(), first), (round, !0, second));
            assert!(first.is_none_or(|fixed| Word::fixed(fixed) == variable.word()));
        });
    }
}

#[test]
fn threads_that_start_and_end_meanwhile_get_the_image() {
    // The offset and the value of the block that is in place.
    let current = RwLock::new(None);
    let done = AtomicBool::new(false);
    let check = || {
        thread::sleep(std::time::Duration::from_micros(300));
        if let Some((fixed, value)) = *current.read().unwrap() {
            assert_eq!(Word::fixed(fixed).get(), value);
        }
    };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    thread::scope(|scope| {
                        // Large stacks are not cached, so their memory really comes and goes.
                        for size in [64 << 10, 64 << 20, 64 << 20] {
                            thread::Builder::new()
                                .stack_size(size)
                                .spawn_scoped(scope, check)
                                .unwrap();
                        }
                    });
                }
            });
        }
        for value in 1..300 {
            let block = block(8, 8, value);
            let fixed = offset(at(&*block, 0));
            *current.write().unwrap() = Some((fixed, value));
            check();
            *current.write().unwrap() = None;
        }
        done.store(true, Relaxed);
    });
}
