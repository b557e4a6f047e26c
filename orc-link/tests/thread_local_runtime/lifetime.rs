//! How long copies live.

use std::sync::mpsc::channel;

use crate::access::{Variable, block};
use crate::allocator::live_bytes;
use crate::support::{Worker, alone, in_key_destructors, on_new_thread};

const MIB: usize = 1 << 20;

#[test]
fn dropping_a_block_frees_every_copy_and_its_number() {
    alone(|| {
        let worker = Worker::new();
        let before = live_bytes();
        let old = block(MIB as u64, 8, 1);
        let (id, variable) = (old.id(), Variable::first_of(&*old));
        let visit = move || variable.word().replace(2);
        assert_eq!([visit(), worker.run(visit)], [1; 2]);
        assert!(live_bytes() > before + 2 * MIB);
        drop(old);
        assert!(live_bytes() < before + MIB / 8);

        let new = block(8, 8, 3);
        assert_eq!([new.id().into(), visit(), worker.run(visit)], [id.into(), 3, 3]);
    });
}

#[test]
fn memory_is_flat_over_a_million_blocks() {
    alone(|| {
        let cycle = |number| {
            let block = block(64, 8, number);
            assert_eq!(Variable::first_of(&*block).by_index().get(), number);
        };
        (0..100).for_each(cycle);
        let before = live_bytes();
        let is_emulated = std::env::var_os("ORC_TEST_EMULATOR").is_some();
        (0..if is_emulated { 10_000 } else { 1_000_000 }).for_each(cycle);
        assert!(live_bytes() < before + 4096);
    });
}

#[test]
fn memory_is_flat_over_many_threads() {
    alone(|| {
        let block = block(MIB as u64, 8, 1);
        let variable = Variable::first_of(&*block);
        let before = live_bytes();
        for _ in 0..1000 {
            assert_eq!(on_new_thread(|| variable.word().replace(2)), 1);
        }
        // The last thread's copy waits for the next event.
        assert!(live_bytes() < before + MIB + MIB / 8);
    });
}

#[test]
fn copies_last_through_every_key_destructor() {
    let block = block(8, 8, 0);
    let variable = Variable::first_of(&*block);
    let (sender, seen) = channel();
    on_new_thread(|| {
        variable.word().replace(10);
        in_key_destructors(move |round| {
            // The arrival of another thread frees the copies of those that are gone.
            let other = std::thread::spawn(move || variable.word().get()).join().unwrap();
            sender.send(other + variable.word().replace(round.into())).unwrap();
        });
    });
    assert_eq!(Vec::from_iter(seen), [10, 1, 2, 3]);
}

#[test]
fn a_copy_made_by_the_very_last_destructor_is_freed() {
    alone(|| {
        let block = block(MIB as u64, 8, 1);
        let variable = Variable::first_of(&*block);
        let before = live_bytes();
        for _ in 0..100 {
            on_new_thread(|| {
                in_key_destructors(move |round| assert!(round < 4 || variable.word().get() == 1));
            });
        }
        assert!((before + MIB..before + 12 * MIB).contains(&live_bytes()));
    });
}
