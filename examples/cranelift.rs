//! Cranelift as the compiler. Each function is compiled on its first call and freed by itself.
//!
//! It needs no LLVM: `cargo run --example cranelift --no-default-features`.

use std::sync::{Arc, mpsc};

use cranelift_codegen::ir::{AbiParam, InstBuilder, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{Linkage, Module, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use orc_jit::orc_core::{BoxError, Flags, InPlace, Interface, Layer, Lookup, Responsibility, Unit};
use orc_jit::orc_link::{Link, ObjectLinker, Stage};
use orc_jit::{Jit, Object};

/// Our whole language: `name(x) = callee(x) * factor`.
#[derive(Clone, Copy)]
struct Definition {
    name: &'static str,
    callee: &'static str,
    factor: i64,
}

const PROGRAM: [Definition; 3] = [
    Definition { name: "double", callee: "labs", factor: 2 },
    Definition { name: "sextuple", callee: "double", factor: 3 },
    Definition { name: "unused", callee: "labs", factor: 0 },
];

/// The unit that the JIT asks for the code of one definition.
struct Uncompiled {
    definition: Definition,
    isa: OwnedTargetIsa,
    linker: Arc<ObjectLinker>,
}

impl Unit for Uncompiled {
    fn materialize(self: Box<Self>, responsibility: Responsibility) {
        match compile(self.definition, self.isa) {
            Ok(object) => self.linker.emit(responsibility, object),
            Err(error) => responsibility.fail(error),
        }
    }
}

fn compile(definition: Definition, isa: OwnedTargetIsa) -> Result<Object, BoxError> {
    let Definition { name, callee, factor } = definition;
    let mut module = ObjectModule::new(ObjectBuilder::new(isa, name, default_libcall_names())?);
    let mut context = module.make_context();
    context.func.signature.params.push(AbiParam::new(types::I64));
    context.func.signature.returns.push(AbiParam::new(types::I64));
    let function = module.declare_function(name, Linkage::Export, &context.func.signature)?;
    let callee = module.declare_function(callee, Linkage::Import, &context.func.signature)?;
    let callee = module.declare_func_in_func(callee, &mut context.func);

    let mut scratch = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let block = builder.create_block();
    builder.append_block_params_for_function_params(block);
    builder.switch_to_block(block);
    let x = builder.block_params(block)[0];
    let call = builder.ins().call(callee, &[x]);
    let result = builder.inst_results(call)[0];
    let product = builder.ins().imul_imm_s(result, factor);
    builder.ins().return_(&[product]);
    builder.seal_all_blocks();
    builder.finalize(module.target_config());

    module.define_function(function, &mut context)?;
    Ok(Object::new(name, module.finish().emit()?))
}

/// Sends its message when it is dropped.
struct Farewell(mpsc::Sender<String>, String);

impl Drop for Farewell {
    fn drop(&mut self) {
        let _ = self.0.send(self.1.clone());
    }
}

fn main() -> Result<(), BoxError> {
    let mut flags = settings::builder();
    flags.enable("is_pic")?;
    let isa = cranelift_native::builder()?.finish(settings::Flags::new(flags))?;

    // The hook is only there for us to see what happens.
    let (log, logged) = mpsc::channel();
    let watch = move |stage, link: &mut Link| -> Result<(), BoxError> {
        if stage == Stage::AfterLoading {
            let name = link.object().name().clone();
            log.send(format!("linked {name}"))?;
            link.keep(Farewell(log.clone(), format!("freed {name}")));
        }
        Ok(())
    };
    let expect = |events: &[&str]| {
        assert_eq!(logged.try_iter().collect::<Vec<_>>(), events);
        events.iter().for_each(|event| println!("{event}"));
    };
    let linker = Arc::new(ObjectLinker::new().with_hook(Arc::new(watch)));

    let jit = Jit::builder().dispatcher(Arc::new(InPlace)).build()?;
    let [double, sextuple, _unused] = PROGRAM.map(|definition| {
        let Definition { name, callee, .. } = definition;
        let interface = Interface::new(name).with(name, Flags::EXPORTED | Flags::CALLABLE);
        let unit = Uncompiled { definition, isa: isa.clone(), linker: linker.clone() };
        // SAFETY: our language can do no harm.
        unsafe { jit.add_lazy_unit(interface, unit, Lookup::new().required(callee)) }
    });

    // SAFETY: every function of our language has this type.
    let function = unsafe { jit.function::<extern "C" fn(i64) -> i64>("sextuple")? };
    expect(&[]);
    assert_eq!(function.call(-7), 42);
    expect(&["linked sextuple", "linked double"]);

    // A function goes once it has been removed, and neither a handle nor a caller is left.
    sextuple?.remove();
    expect(&[]);
    drop(function);
    expect(&["freed sextuple"]);
    double?.remove();
    expect(&["freed double"]);
    Ok(())
}
