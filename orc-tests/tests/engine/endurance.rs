//! A runtime that compiles for ever must not grow.

use std::ffi::CString;

use orc_jit::orc_layers::llvm_sys::core::*;
use orc_jit::orc_layers::llvm_sys::{LLVMLinkage, LLVMUnnamedAddr};
use orc_jit::{Jit, Level, MemoryUsage, Mode, Module, Name};

use crate::support::*;

/// Defines `roundN(x)` as `x + N`, by way of a type, a constant and a string that no other has.
pub(crate) fn define_round(module: &mut Module, round: u64) {
    let name = CString::new(format!("round{round}")).unwrap();
    // SAFETY: the module is locked, and everything is made in its context.
    let define = |module| unsafe {
        let (context, unnamed) = (LLVMGetModuleContext(module), c"".as_ptr());
        let mut word = LLVMInt64TypeInContext(context);
        let text = LLVMConstStringInContext2(context, name.as_ptr(), name.count_bytes(), 0);
        let string = LLVMAddGlobal(module, LLVMTypeOf(text), unnamed);
        LLVMSetInitializer(string, text);
        LLVMSetGlobalConstant(string, 1);
        LLVMSetLinkage(string, LLVMLinkage::LLVMPrivateLinkage);
        LLVMSetUnnamedAddress(string, LLVMUnnamedAddr::LLVMGlobalUnnamedAddr);

        let empty = LLVMArrayType2(LLVMArrayType2(word, round), 0);
        let mut values = [LLVMConstInt(word, round, 0), string, LLVMConstNull(empty)];
        let record = LLVMStructCreateNamed(context, name.as_ptr());
        LLVMStructSetBody(record, values.map(|it| LLVMTypeOf(it)).as_mut_ptr(), 3, 0);
        let variable = LLVMAddGlobal(module, record, unnamed);
        LLVMSetInitializer(variable, LLVMConstNamedStruct(record, values.as_mut_ptr(), 3));
        LLVMSetLinkage(variable, LLVMLinkage::LLVMInternalLinkage);

        let function =
            LLVMAddFunction(module, name.as_ptr(), LLVMFunctionType(word, &mut word, 1, 0));
        let builder = LLVMCreateBuilderInContext(context);
        LLVMPositionBuilderAtEnd(
            builder,
            LLVMAppendBasicBlockInContext(context, function, unnamed),
        );
        let addend = LLVMBuildLoad2(builder, word, variable, unnamed);
        LLVMBuildRet(builder, LLVMBuildAdd(builder, LLVMGetParam(function, 0), addend, unnamed));
        LLVMDisposeBuilder(builder);
    };
    module.with_raw(define).unwrap();
}

/// The bytes that `malloc` has handed out, and those that are resident.
fn memory() -> [usize; 2] {
    // SAFETY: it has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: usize = pages.split(' ').nth(1).unwrap().parse().unwrap();
    [heap.uordblks + heap.hblkhd, pages * rustix::param::page_size()]
}

/// Runs as the only test of a process, since others would move the figures.
fn stays_flat(mode: Mode, rounds: u64) {
    // What waits in a thread's cache of freed blocks would count as in use.
    if !orc_tests::is_alone(&[("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")]) {
        return;
    }
    let passes = orc_jit::Passes::none();
    let level = if mode == Mode::Tiered { Level::O1 } else { Level::O0 };
    let jit = Jit::builder().mode(mode).level(level).passes(passes).build().unwrap();
    // Whatever is retired now and then is at its smallest at some point of each stretch.
    let least = |rounds: std::ops::Range<u64>| {
        let mut least = [usize::MAX; 2];
        for round in rounds {
            let mut module = jit.create_module(format!("module{round}")).unwrap();
            define_round(&mut module, round);
            let tracker = add_module(&jit, module);
            assert_eq!(unary(&jit, &format!("round{round}")).call(1), round as i64 + 1);
            tracker.remove();
            if round % 16 == 0 {
                let now = memory();
                least = [0, 1].map(|index| least[index].min(now[index]));
            }
        }
        (least, Name::interned())
    };
    let stretch = rounds / 5;
    let stretches = [0, 1, 2, 3, 4].map(|index| least(index * stretch..(index + 1) * stretch));
    println!("{mode:?}: heap, resident bytes and names: {stretches:?}");
    let [_, ([heap, resident], names), .., ([last_heap, last_resident], last_names)] = stretches;
    assert!(last_heap < heap + (32 << 10) && last_resident < resident + (1 << 20));
    assert!(last_names < names + 32);
    assert_eq!(settled_usage(&jit), MemoryUsage::default());
}

/// A thread of the JIT may be the last to let go of some code.
fn settled_usage(jit: &Jit) -> MemoryUsage {
    let wait = |_: &u32| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        jit.memory_usage() == MemoryUsage::default()
    };
    (0..10_000).find(wait);
    jit.memory_usage()
}

macro_rules! rounds {
    ($($(#[$attribute:meta])* $test:ident: $mode:ident, $rounds:literal;)*) => {
        $(#[test]
        $(#[$attribute])*
        fn $test() {
            stays_flat(Mode::$mode, $rounds);
        })*
    };
}

rounds! {
    eager_rounds_leave_memory_flat: Eager, 2_500;
    lazy_rounds_leave_memory_flat: Lazy, 2_500;
    tiered_rounds_leave_memory_flat: Tiered, 2_500;
    #[ignore = "too slow unoptimised"]
    a_hundred_thousand_eager_rounds_leave_memory_flat: Eager, 100_000;
    // These take several times as long, for each round writes bitcode and reads it back.
    #[ignore = "too slow unoptimised"]
    many_lazy_rounds_leave_memory_flat: Lazy, 25_000;
    #[ignore = "too slow unoptimised"]
    many_tiered_rounds_leave_memory_flat: Tiered, 25_000;
}
