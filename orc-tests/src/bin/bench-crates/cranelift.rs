//! Beside cranelift-jit. Compiling is not timed: we start from objects, and it from machine code
//! and a list of relocations.

use anyhow::{Context as _, Result};
use cranelift_codegen::Context;
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, types};
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{ArenaMemoryProvider, JITBuilder, JITModule};
use cranelift_module::{Linkage, Module, ModuleReloc, default_libcall_names};
use cranelift_object::{ObjectBuilder, ObjectModule};
use orc_jit::{Jit, Object};
use orc_tests::figures::time_and_weigh_each;

use crate::{ARGUMENT, FACTOR, Tiny, check, functions};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Side {
    Ours,
    /// With its default memory provider
    System,
    /// With its arena
    Arena,
}

pub(crate) fn link(side: Side, count: u32) -> Result<()> {
    if side == Side::Ours { ours(count) } else { theirs(side, count) }
}

fn ours(count: u32) -> Result<()> {
    let (functions, isa) = (functions(count), host(true)?);
    let compile = |(number, name): &(u32, String)| {
        let builder = ObjectBuilder::new(isa.clone(), "", default_libcall_names())?;
        let mut module = ObjectModule::new(builder);
        let mut context = tiny_function(&mut module, *number)?;
        let id = module.declare_function(name, Linkage::Export, &context.func.signature)?;
        module.define_function(id, &mut context)?;
        Ok(Object::new("tiny.o", module.finish().emit()?))
    };
    let objects = functions.iter().map(compile).collect::<Result<Vec<_>>>()?;
    let jit = Jit::new()?;
    time_and_weigh_each("link", count, || {
        functions.iter().zip(&objects).try_for_each(|((number, name), object)| {
            // SAFETY: the object holds one harmless function, of this type.
            unsafe {
                jit.add_object(object.clone())?;
                check(*number, jit.function::<Tiny>(name)?.call(ARGUMENT))
            }
        })
    })
}

fn theirs(side: Side, count: u32) -> Result<()> {
    let (functions, isa) = (functions(count), host(false)?);
    let mut builder = JITBuilder::with_isa(isa.clone(), default_libcall_names());
    if side == Side::Arena {
        let room = 2 * count as usize * rustix::param::page_size();
        builder.memory_provider(Box::new(ArenaMemoryProvider::new_with_size(room)?));
    }
    let mut module = JITModule::new(builder);
    let signature = signature(&module);
    // A relocation needs the function's identifier only if it refers to a place in the function.
    let any_id = module.declare_function("labs", Linkage::Import, &signature)?;
    let compile = |(number, _): &(u32, String)| {
        let mut context = tiny_function(&mut module, *number)?;
        context.compile(&*isa, &mut Default::default()).map_err(|error| error.inner)?;
        let code = &context.compiled_code().context("it has just been compiled")?.buffer;
        let convert = |it| ModuleReloc::from_mach_reloc(it, &context.func, any_id);
        let relocations: Vec<_> = code.relocs().iter().map(convert).collect();
        Ok((code.alignment, code.data().to_vec(), relocations))
    };
    let bodies = functions.iter().map(compile).collect::<Result<Vec<_>>>()?;
    time_and_weigh_each("link", count, || {
        functions.iter().zip(&bodies).try_for_each(
            |((number, name), (align, code, relocations))| {
                let id = module.declare_function(name, Linkage::Export, &signature)?;
                module.define_function_bytes(id, (*align).into(), code, relocations)?;
                module.finalize_definitions()?;
                let address = module.get_finalized_function(id);
                // SAFETY: the function is harmless, and of this type.
                check(*number, unsafe { std::mem::transmute::<*const u8, Tiny>(address)(ARGUMENT) })
            },
        )
    })
}

/// cranelift-jit refuses position-independent code.
fn host(is_position_independent: bool) -> Result<OwnedTargetIsa> {
    let mut flags = settings::builder();
    flags.set("is_pic", &is_position_independent.to_string())?;
    let builder = cranelift_native::builder().map_err(anyhow::Error::msg)?;
    Ok(builder.finish(settings::Flags::new(flags))?)
}

fn signature(module: &impl Module) -> Signature {
    let long = vec![AbiParam::new(types::I64)];
    Signature { params: long.clone(), returns: long, ..module.make_signature() }
}

fn tiny_function(module: &mut impl Module, number: u32) -> Result<Context> {
    let mut context = module.make_context();
    context.func.signature = signature(module);
    let labs = module.declare_function("labs", Linkage::Import, &context.func.signature)?;
    let labs = module.declare_func_in_func(labs, &mut context.func);
    let mut scratch = FunctionBuilderContext::new();
    let mut body = FunctionBuilder::new(&mut context.func, &mut scratch);
    let entry = body.create_block();
    body.append_block_params_for_function_params(entry);
    body.switch_to_block(entry);
    let arguments = body.block_params(entry).to_vec();
    let call = body.ins().call(labs, &arguments);
    let magnitude = body.inst_results(call)[0];
    let product = body.ins().imul_imm_s(magnitude, i64::from(FACTOR));
    let sum = body.ins().iadd_imm_s(product, i64::from(number));
    body.ins().return_(&[sum]);
    body.seal_all_blocks();
    body.finalize(module.target_config());
    Ok(context)
}
