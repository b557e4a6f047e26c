//! Linking objects, tiny and real.

use std::ffi::CString;
use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use orc_jit::{Function, Jit, Object, Tracker};
use orc_tests::figures::time_and_weigh_each;

use crate::{call_tiny, function_name, program, report, time_each};

/// Tiny objects are numbered from here, so that all their names have the length of the pattern's.
const FIRST_NUMBER: u32 = 1_000_000;
const PATTERN_NUMBER: u32 = 7_654_321;

/// A copy of the pattern, with its own name and number.
struct Tiny {
    function: String,
    number: u32,
    /// Lent to the JIT, as the peer's are.
    bytes: &'static [u8],
}

impl Tiny {
    fn copies(count: u32, pattern: &Path) -> Result<Vec<Self>> {
        let pattern = fs::read(pattern)?;
        let find = |text: &[u8]| {
            let start = pattern.windows(text.len()).position(|window| window == text);
            start.map(|start| start..start + text.len()).context("not the peer's tiny object")
        };
        let name_at = find(function_name(PATTERN_NUMBER).as_bytes())?;
        let number_at = find(&PATTERN_NUMBER.to_le_bytes())?;
        let copy = |number| {
            let (function, bytes) = (function_name(number), pattern.clone().leak());
            bytes[name_at.clone()].copy_from_slice(function.as_bytes());
            bytes[number_at.clone()].copy_from_slice(&number.to_le_bytes());
            Self { function, number, bytes }
        };
        Ok((FIRST_NUMBER..FIRST_NUMBER + count).map(copy).collect())
    }

    fn add_and_call(&self, jit: &Jit) -> Result<Tracker> {
        // SAFETY: the object is the peer's one harmless function.
        let tracker = unsafe { jit.add_object(Object::new("tiny.o", self.bytes)) }?;
        call_tiny(jit, &self.function, 6 + self.number)?;
        Ok(tracker)
    }
}

pub(crate) fn add_and_remove(count: u32, pattern: &Path) -> Result<()> {
    let objects = Tiny::copies(count, pattern)?;
    let jit = Jit::new()?;
    let add = || objects.iter().map(|tiny| tiny.add_and_call(&jit)).collect();
    let trackers: Vec<Tracker> = time_and_weigh_each("add", count, add)?;
    time_each("remove", count, || {
        trackers.into_iter().for_each(Tracker::remove);
        Ok(())
    })?;
    ensure!(objects.iter().all(|tiny| jit.lookup(&tiny.function).is_err()), "an object survived");
    Ok(())
}

pub(crate) fn keep_alive(count: u32, pattern: &Path) -> Result<()> {
    let objects = Tiny::copies(count, pattern)?;
    let jit = Jit::new()?;
    let before = mappings()?;
    let add = |tiny: &Tiny| tiny.add_and_call(&jit).inspect_err(|error| eprintln!("{error:#}"));
    let trackers: Vec<Tracker> = objects.iter().map_while(|tiny| add(tiny).ok()).collect();
    report("mappings", mappings()? - before);
    report("live", trackers.len() as f64);
    // A second answer shows that each object has kept its code and its counter.
    let live = &objects[..trackers.len()];
    live.iter().try_for_each(|tiny| call_tiny(&jit, &tiny.function, 9 + tiny.number))
}

pub(crate) fn throw_through(count: u32, pattern: &Path) -> Result<()> {
    type Throwing = extern "C-unwind" fn(i64) -> i64;
    extern "C-unwind" fn throw(_: i64) -> i64 {
        std::panic::resume_unwind(Box::new(()))
    }
    let jit = Jit::new()?;
    jit.define_function("labs", throw as Throwing)?;
    // SAFETY: each object is the peer's one harmless function, which now throws.
    let load = |tiny: &Tiny| unsafe {
        jit.add_object(Object::new("tiny.o", tiny.bytes))?;
        jit.function::<Throwing>(&tiny.function)
    };
    let functions =
        Tiny::copies(count, pattern)?.iter().map(load).collect::<Result<Vec<_>, _>>()?;
    time_each("throw", count, || {
        let throws = |f: &Function<Throwing>| catch_unwind(AssertUnwindSafe(|| f.call(1))).is_err();
        ensure!(functions.iter().all(throws), "a function returned");
        Ok(())
    })
}

pub(crate) fn link(count: u32, paths: &[PathBuf], arguments: &[CString]) -> Result<()> {
    let read = |path: &PathBuf| Ok((path.display().to_string(), fs::read(path)?));
    let files = paths.iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut times = Vec::new();
    let mut last = None;
    for _ in 0..count {
        drop(last.take());
        let jit = last.insert(Jit::new()?);
        let start = Instant::now();
        for (name, bytes) in &files {
            // SAFETY: the user has asked to run this program.
            unsafe { jit.add_object(Object::new(name, bytes.clone())) }?;
        }
        jit.lookup("main")?;
        times.push(start.elapsed());
    }
    let jit = last.context("the count must be positive")?;
    times.sort();
    report("link", times[times.len() / 2].as_secs_f64());
    program::call_main(&jit, arguments)
}

fn mappings() -> Result<f64> {
    Ok(fs::read_to_string("/proc/self/maps")?.lines().count() as f64)
}
