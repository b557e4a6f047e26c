//! Modules that come from inkwell.

use orc_layers::inkwell::context::Context as InkwellContext;
use orc_layers::inkwell::module::Module as InkwellModule;
use orc_layers::{Context, Error, Module};

/// A module whose one function has no return unless it `is_finished`.
fn answer(context: &InkwellContext, is_finished: bool) -> InkwellModule<'_> {
    let (module, builder) = (context.create_module("question"), context.create_builder());
    let int = context.i32_type();
    let function = module.add_function("answer", int.fn_type(&[], false), None);
    builder.position_at_end(context.append_basic_block(function, ""));
    if is_finished {
        builder.build_return(Some(&int.const_int(42, false))).unwrap();
    }
    module
}

#[test]
fn a_copy_outlives_its_original() {
    let mut copy = Module::from_inkwell(&answer(&InkwellContext::create(), true)).unwrap();
    assert_eq!(copy.name().as_bytes(), b"question");
    assert!(copy.to_text().unwrap().contains("ret i32 42"));
}

#[test]
fn faulty_debug_information_is_dropped_from_the_copy_alone() {
    let context = InkwellContext::create();
    let original = answer(&context, true);
    original.add_global_metadata("llvm.dbg.cu", &context.metadata_node(&[])).unwrap();
    let before = original.to_string();
    let mut copy = Module::from_inkwell(&original).unwrap();
    assert!(!copy.to_text().unwrap().contains("llvm.dbg.cu"));
    assert_eq!(original.to_string(), before);
}

#[test]
fn an_unfinished_module_is_an_error_that_names_it() {
    let error = Module::from_inkwell(&answer(&InkwellContext::create(), false)).unwrap_err();
    assert!(matches!(error.cause(), Some(Error::Invalid { .. })), "{error}");
    assert!(error.to_string().contains("question"), "{error}");
}

#[test]
fn a_module_is_built_in_place() {
    let built = Module::build_with_inkwell(&Context::new(), |context| Ok(answer(context, true)));
    assert!(built.unwrap().to_text().unwrap().contains("ret i32 42"));
}

#[test]
fn a_module_of_another_context_is_refused() {
    let other: &'static InkwellContext = Box::leak(Box::new(InkwellContext::create()));
    let error = Module::build_with_inkwell(&Context::new(), |_| Ok(answer(other, true)));
    assert_eq!(error.unwrap_err().cause(), Some(&Error::ForeignContext));
}
