//! A library's functions and types in the user's own context.

use orc_jit::orc_layers::llvm_sys::core::{LLVMCountStructElementTypes, LLVMGetTypeContext};
use orc_jit::{IrLibraryError, Module};

use crate::support::*;

const FIRST: &str = "
    %struct.Key = type <{ [3 x i8], <2 x double> }>
    %struct.Row = type { i64, %struct.Key, ptr addrspace(1) }
    %struct.Private = type { i8 }
    @variable = global %struct.Private zeroinitializer
    @other_name = alias void (), ptr @weak
    define fastcc zeroext i1 @test(ptr byval(%struct.Row) %row, %struct.Key %key) nounwind { ret i1 0 }
    define internal void @hidden() { ret void }
    define weak void @weak() { ret void }
    declare void @declared()";

const SECOND: &str = "
    %struct.Key = type <{ [3 x i8], <2 x double> }>
    %struct.Private = type { i64, i64 }
    define void @weak(%struct.Key, %struct.Private) { ret void }";

#[test]
fn functions_and_types_are_listed_once_each() {
    let library = library(&[FIRST, SECOND]);
    let functions: Vec<_> = library.functions().map(ToString::to_string).collect();
    assert_eq!(functions, ["test", "other_name", "weak"]);
    let types: Vec<_> = library.struct_types().unwrap().map(ToString::to_string).collect();
    assert_eq!(types, ["struct.Key", "struct.Private", "struct.Row"]);
}

#[test]
fn declarations_and_types_agree_in_the_users_context() {
    let library = library(&[FIRST, SECOND]);
    let mut module = Module::parse("@weak = global i8 0").unwrap();
    let context = module.context().unwrap().clone();
    let row = library.struct_type("struct.Row", &context).unwrap();
    assert_eq!(row, library.struct_type("struct.Row", &context).unwrap());
    // SAFETY: it is a structure of the context, which is locked.
    let facts = context.with_raw(|raw| unsafe {
        (LLVMGetTypeContext(row) == raw, LLVMCountStructElementTypes(row))
    });
    assert_eq!(facts.unwrap(), (true, 3));

    (0..2).for_each(|_| library.declare("test", &mut module).unwrap());
    assert_has(
        &module.to_text().unwrap(),
        &[
            "%struct.Row = type { i64, %struct.Key, ptr addrspace(1) }",
            "%struct.Key = type <{ [3 x i8], <2 x double> }>",
            "declare fastcc zeroext i1 @test(ptr byval(%struct.Row), %struct.Key)",
            "nounwind",
        ],
    );
    refusal(library.declare("hidden", &mut module), "undefined symbol `hidden`");
    refusal(library.declare("variable", &mut module), "no function `variable`");
    refusal(library.declare("weak", &mut module), "`weak` is taken");
    refusal(library.struct_type("Row", &context), "no structure type `Row`");
    let error = refusal(library.struct_type("struct.Private", &context), "in 0.ll than in 1.ll");
    assert!(matches!(error.cause(), Some(IrLibraryError::AmbiguousType { .. })));
    module.verify().unwrap();
}
