//! Defining symbols and reading their addresses.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use orc_jit::orc_core::Absolute;
use orc_jit::{Address, Jit, Name};

use crate::{function_name, report, time_each};

const LOOKUPS_PER_THREAD: u32 = 1_000_000;

pub(crate) fn look_up(count: u32, threads: u32) -> Result<()> {
    let jit = Jit::new()?;
    let dylib = jit.dylib();
    let names: Vec<Name> = (0..count).map(|number| function_name(number).into()).collect();
    let address = |index: usize| Address::new(index as u64 + 1);
    let find = |index: usize| {
        ensure!(dylib.address(&names[index])? == address(index), "wrong address");
        Ok(())
    };

    time_each("define", count, || {
        for (index, name) in names.iter().enumerate() {
            // SAFETY: nothing reads through these addresses.
            unsafe { dylib.define_absolute(name, Absolute::data(address(index))) }?;
        }
        (0..names.len()).try_for_each(find)
    })?;

    // A prime stride, so that neighbouring lookups share no cache line.
    let find_many = |first: usize| {
        (0..LOOKUPS_PER_THREAD as usize).try_for_each(|i| find((i * 7919 + first) % names.len()))
    };
    let start = Instant::now();
    thread::scope(|scope| {
        let readers: Vec<_> =
            (0..threads as usize).map(|first| scope.spawn(move || find_many(first))).collect();
        readers.into_iter().try_for_each(|reader| reader.join().expect("readers do not panic"))
    })?;
    report("lookups", f64::from(threads * LOOKUPS_PER_THREAD) / start.elapsed().as_secs_f64());
    Ok(())
}
