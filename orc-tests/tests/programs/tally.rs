//! Uses collections, threads, thread-locals, arguments and a caught panic.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::{env, panic, thread};

struct Noisy(&'static str);

impl Drop for Noisy {
    fn drop(&mut self) {
        println!("dropped {}", self.0);
    }
}

thread_local!(static LOCAL: RefCell<Option<Noisy>> = const { RefCell::new(None) });

fn main() {
    let counter = thread::spawn(|| {
        LOCAL.set(Some(Noisy("with its thread")));
        let mut counts = HashMap::new();
        env::args().skip(1).for_each(|word| *counts.entry(word).or_insert(0) += 1);
        counts
    });
    println!("{:?}", BTreeMap::from_iter(counter.join().unwrap()));

    panic::set_hook(Box::new(|_| println!("hook")));
    let caught = panic::catch_unwind(|| {
        let _guard = Noisy("by unwinding");
        panic!("{:.2}", (u128::MAX / env::args().count() as u128) as f64 / 1e37);
    });
    println!("caught {}", caught.unwrap_err().downcast::<String>().unwrap());
}

/// The entry point when this is built as a library.
#[cfg(library)]
#[unsafe(export_name = "main")]
extern "C" fn c_main() -> i32 {
    main();
    0
}
