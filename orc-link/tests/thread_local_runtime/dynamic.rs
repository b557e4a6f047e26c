//! Blocks whose copies are made on first access.

use orc_core::{Executor, Extent, ThreadLocal};

use crate::access::{Variable, Word, at, block, empty_block, executor};
use crate::support::{Worker, alone, in_child, on_new_thread};

#[test]
fn every_thread_has_its_own_copy() {
    let older = Worker::new();
    let block = block(4096, 8, 7);
    let [first, last] = [0, 4088].map(|offset| Variable::new(at(&*block, offset)));
    let visit = move || {
        assert_eq!(last.by_index(), Word(first.word().0 + 4088));
        [first.word().replace(1), last.word().replace(2)]
    };
    assert_eq!([visit(), older.run(visit), on_new_thread(visit)], [[7, 0]; 3]);
    assert_eq!([visit(), older.run(visit)], [[1, 2]; 2]);
}

#[test]
fn copies_have_any_alignment() {
    for align in (0..=21).map(|power| 1 << power) {
        let block = empty_block(align % 3, align);
        let address = Variable::first_of(&*block).word().0;
        assert!(address != 0 && address.is_multiple_of(align), "{address:#x} for {align}");
    }
}

#[test]
fn copies_stay_put_while_more_blocks_arrive() {
    let touched: Vec<_> = (0..3000)
        .map(|number| {
            let block = block(8, 8, number);
            (Variable::first_of(&*block).word(), block)
        })
        .collect();
    for (number, (word, block)) in (0..).zip(&touched) {
        assert_eq!((Variable::first_of(&**block).word(), word.get()), (*word, number));
    }
}

#[test]
fn threads_add_and_drop_blocks_at_once() {
    let shared = block(8, 8, 0);
    let count = Variable::first_of(&*shared);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for round in 0..5000 {
                    let own = block(8, 8, round);
                    assert_eq!(Variable::first_of(&*own).word().replace(!0), round);
                    assert_eq!(count.word().replace(round + 1), round);
                }
            });
        }
    });
}

#[test]
fn a_forked_child_keeps_its_copies_and_makes_more() {
    alone(|| {
        let old = block(8, 8, 1);
        let variable = Variable::first_of(&*old);
        variable.word().replace(2);
        let status = in_child(|| {
            // Enough arrivals to check every thread, this one too, whose number has changed.
            for _ in 0..100 {
                assert_eq!(on_new_thread(|| variable.word().get()), 1);
            }
            let new = block(8, 8, 30);
            let offset = executor().thread_pointer_offset(at(&*new, 0)).unwrap();
            (variable.word().replace(3) + Word::fixed(offset).get()) as i32
        });
        assert_eq!((status, variable.word().get()), (32, 2));
    });
}

#[test]
fn nonsense_is_an_error() {
    for (size, align) in [(8, 0), (8, 24), (1 << 32, 8), (u64::MAX, 1), (8, 1 << 40)] {
        let error = executor().create_thread_locals(Extent { size, align }).err().unwrap();
        assert!(error.to_string().contains(&format!("{size} bytes, aligned to {align}")));
    }
    assert!(empty_block(4, 4).set_image(&[0; 5]).unwrap_err().to_string().contains("5 bytes"));
    let unknown = ThreadLocal { block: u32::MAX, offset: 0 };
    assert!(executor().thread_local_index(unknown).is_err());
    assert!(executor().thread_local_descriptor(unknown).is_err());
    assert!(executor().thread_pointer_offset(unknown).is_err());
}
