//! Beside inkwell's execution engine, which is LLVM's MCJIT. Neither side runs IR passes.

use anyhow::{Context as _, Result, anyhow};
use orc_jit::inkwell::OptimizationLevel;
use orc_jit::inkwell::builder::BuilderError;
use orc_jit::inkwell::context::Context;
use orc_jit::inkwell::module::Module;
use orc_jit::{Jit, Level, Passes};
use orc_tests::figures::time_each;

use crate::{ARGUMENT, FACTOR, Tiny, check, functions};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Side {
    /// Modules are built in a context of ours
    Ours,
    /// Modules are built in inkwell's context, and copied
    OursCopying,
    /// All modules are added to one engine
    OneEngine,
    /// Each module has an engine of its own
    ManyEngines,
}

pub(crate) fn compile(side: Side, count: u32, level: u8) -> Result<()> {
    let level = Level::from_number(level).context("no such level")?;
    match side {
        Side::Ours | Side::OursCopying => ours(side, count, level),
        Side::OneEngine | Side::ManyEngines => theirs(side, count, level),
    }
}

fn ours(side: Side, count: u32, level: Level) -> Result<()> {
    let functions = functions(count);
    let jit = Jit::builder().level(level).passes(Passes::none()).build()?;
    let (our_context, their_context) = (orc_jit::Context::new(), Context::create());
    time_each("module", count, || {
        functions.iter().try_for_each(|(number, name)| {
            let module = if side == Side::Ours {
                orc_jit::Module::build_with_inkwell(&our_context, |context| {
                    Ok(tiny_module(context, name, *number)?)
                })?
            } else {
                orc_jit::Module::from_inkwell(&tiny_module(&their_context, name, *number)?)?
            };
            // SAFETY: the module holds one harmless function, of this type.
            unsafe {
                jit.add_module(module)?;
                check(*number, jit.function::<Tiny>(name)?.call(ARGUMENT))
            }
        })
    })
}

fn theirs(side: Side, count: u32, level: Level) -> Result<()> {
    use OptimizationLevel::{Aggressive, Default, Less, None};
    let level = [None, Less, Default, Aggressive][level as usize];
    let (functions, context) = (functions(count), Context::create());
    // Dropping a module would take its code out of use.
    let (mut engines, mut modules) = (Vec::new(), Vec::new());
    time_each("module", count, || {
        functions.iter().try_for_each(|(number, name)| {
            let module = tiny_module(&context, name, *number)?;
            if side == Side::ManyEngines || engines.is_empty() {
                engines
                    .push(module.create_jit_execution_engine(level).map_err(|e| anyhow!("{e}"))?);
            } else {
                engines[0].add_module(&module).map_err(|_| anyhow!("the module was refused"))?;
            }
            modules.push(module);
            // SAFETY: the module holds one harmless function, of this type.
            let result =
                unsafe { engines[engines.len() - 1].get_function::<Tiny>(name)?.call(ARGUMENT) };
            check(*number, result)
        })
    })
}

fn tiny_module<'c>(
    context: &'c Context,
    name: &str,
    number: u32,
) -> Result<Module<'c>, BuilderError> {
    let (module, builder) = (context.create_module("m"), context.create_builder());
    let long = context.i64_type();
    let signature = long.fn_type(&[long.into()], false);
    let [labs, function] = ["labs", name].map(|name| module.add_function(name, signature, None));
    builder.position_at_end(context.append_basic_block(function, ""));
    let arguments: Vec<_> = function.get_param_iter().map(Into::into).collect();
    let magnitude = builder.build_call(labs, &arguments, "")?.try_as_basic_value().unwrap_basic();
    let [factor, number] = [FACTOR, number].map(|value| long.const_int(value.into(), false));
    let product = builder.build_int_mul(magnitude.into_int_value(), factor, "")?;
    builder.build_return(Some(&builder.build_int_add(product, number, "")?))?;
    Ok(module)
}
