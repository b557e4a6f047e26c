//! First calls into a lazy module of any size.

use std::fmt::Write;

use anyhow::{Result, ensure};
use orc_jit::{Jit, Level, Mode, Module};

use crate::{function_name, time_each};

const CALLS: u32 = 500;

pub(crate) fn call(functions: u32) -> Result<()> {
    let mut text = String::new();
    for number in 0..functions {
        let name = function_name(number);
        writeln!(text, "define i64 @{name}(i64 %x) {{ %y = add i64 %x, {number}  ret i64 %y }}")?;
    }
    let jit = Jit::builder().mode(Mode::Lazy).level(Level::O0).build()?;
    // SAFETY: the functions are harmless.
    unsafe { jit.add_module(Module::parse(text)?) }?;
    let numbers = (0..CALLS).map(|call| call * (functions / CALLS));
    // SAFETY: every function has this type.
    let find = |n| Ok((n, unsafe { jit.function::<extern "C" fn(i64) -> i64>(function_name(n)) }?));
    let stubs = numbers.map(find).collect::<Result<Vec<_>>>()?;
    time_each("call", CALLS, || {
        for (number, function) in &stubs {
            ensure!(function.call(1) == i64::from(number + 1), "a function gave a wrong result");
        }
        Ok(())
    })
}
