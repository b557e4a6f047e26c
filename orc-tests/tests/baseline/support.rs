use orc_jit::orc_layers::{BaselineCompiler, Compiler, LlvmCompiler, Target};
use orc_jit::{Jit, Level, Module, Object};

/// The same source through both back ends, ours first. It is a failure if ours leaves it to LLVM.
pub(crate) fn both_objects(source: &[u8]) -> [Object; 2] {
    let module = || Module::from_bytes("test", source.to_vec()).unwrap();
    let ours = BaselineCompiler::new(Target::host()).compile(module()).unwrap();
    let llvms = LlvmCompiler::new(Target::host(), Level::O0).compile(module()).unwrap();
    assert!(ours.bytes() != llvms.bytes(), "it was declined");
    [ours, llvms]
}

pub(crate) fn both_jits(ir: &str) -> [Jit; 2] {
    both_objects(ir.as_bytes()).map(|object| {
        let jit = Jit::new().unwrap();
        // SAFETY: the tests' modules have no constructors.
        unsafe {
            jit.add_library("libm.so.6").unwrap();
            jit.add_object(object).unwrap();
        }
        jit
    })
}
