//! Which CPU each function is for.
//!
//! LLVM inlines a function only into one that has all of its features. Precompiled functions name
//! their CPU, and generated ones usually do not and get the JIT's, so they would stay apart.

use crate::llvm::{Function, Ir};

const KEYS: [&str; 3] = ["target-cpu", "target-features", "tune-cpu"];

/// What Clang and rustc write for x86-64 and AArch64 when they are asked for no particular CPU.
const BASELINE: &str = "x86-64 generic +cmov +cx8 +fxsr +mmx +sse +sse2 +x87 \
    +fp-armv8 +neon +outline-atomics +v8a -fmv";

fn choice<'a>(function: Function<'a>) -> [&'a [u8]; 3] {
    KEYS.map(|key| function.text_attribute(key))
}

fn runs_anywhere(function: Function<'_>) -> bool {
    let mut words = choice(function).into_iter().flat_map(|it| it.split(|&byte| byte == b','));
    words.all(|word| word.is_empty() || BASELINE.split(' ').any(|it| it.as_bytes() == word))
}

/// Whether the instructions of `callee` are sure to be available in `caller`.
pub(super) fn may_inline(caller: Function<'_>, callee: Function<'_>) -> bool {
    choice(caller) == choice(callee) || runs_anywhere(callee)
}

/// If no function asks for a particular CPU, leaves all to the target. Otherwise those that name
/// none get that of the first of `leaders` that does.
pub(super) fn unify<'a>(ir: Ir<'a>, mut leaders: impl Iterator<Item = Function<'a>>) {
    let defined = || ir.functions().filter(|function| function.has_body());
    let is_silent = |function: &Function<'_>| choice(*function).iter().all(|it| it.is_empty());
    if defined().all(runs_anywhere) {
        defined().for_each(|it| KEYS.iter().for_each(|key| it.remove_text_attribute(key)));
    } else if let Some(leader) = leaders.find(|it| !is_silent(it)) {
        let pairs = KEYS.into_iter().zip(choice(leader)).filter(|(_, value)| !value.is_empty());
        for function in defined().filter(is_silent) {
            pairs.clone().for_each(|(key, value)| function.set_text_attribute(key, value));
        }
    }
}
