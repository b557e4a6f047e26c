//! From modules to objects.

use std::sync::Arc;
use std::time::Instant;

use orc_core::{Bytes, Layer, Linker, Object, Responsibility, Result};

use crate::llvm::{Constructs, Ir, Kind, Machine, OwnedModule};
use crate::{Error, Identity, Level, Module, Target, census, machines, prepare};

/// A back end.
pub trait Compiler: Send + Sync + 'static {
    /// Turns `module` into an object that defines every symbol of its [`Module::interface`].
    ///
    /// # Errors
    ///
    /// Whatever stops it, under the module's name.
    fn compile(&self, module: Module) -> Result<Object>;

    /// What its output depends on. By default that is unknown, and the output is never cached.
    fn identity(&self) -> Option<Identity> {
        None
    }

    /// The level that it compiles at, for logs, if it has one.
    fn level(&self) -> Option<Level> {
        None
    }
}

/// LLVM's code generator. It runs no IR passes: see [`Optimizer`](crate::Optimizer).
///
/// Whatever flags a module was made with, its code is position-independent, in the target's code
/// model, with unwind tables. It reaches declarations and weak definitions through the GOT or PLT,
/// and thread-local variables by a dynamic model.
#[derive(Clone, Debug, Default)]
pub struct LlvmCompiler {
    target: Target,
    level: Level,
    fresh_pipelines: bool,
}

type OtherBackEnd = fn(Ir<'_>, &Target) -> Option<Vec<u8>>;

impl LlvmCompiler {
    /// A compiler for `target`. Nothing is set up until the first module.
    pub fn new(target: Target, level: Level) -> Self {
        Self { target, level, fresh_pipelines: false }
    }

    /// Builds all of the code generator's passes anew for every module.
    ///
    /// That gives the same bytes, and takes several times as long for a small module. Use it to
    /// rule out the choice and reuse of passes as the cause of a fault.
    #[must_use]
    pub fn with_fresh_pipelines(self) -> Self {
        Self { fresh_pipelines: true, ..self }
    }

    /// The assembly of the code that it makes of `module`. A GPU's target may write nothing else.
    ///
    /// # Errors
    ///
    /// Those of [`compile`](Compiler::compile).
    pub fn compile_to_assembly(&self, module: Module) -> Result<Vec<u8>> {
        with_verified(module, |module| {
            self.targeted(module, |machine, ir, target| {
                adapt(ir, target);
                machine.emit_assembly(ir)
            })
        })
    }

    /// Compiles `module`, unless `other` makes an object of it.
    pub(crate) fn compile_unless(&self, module: Module, other: OtherBackEnd) -> Result<Object> {
        let (name, meter) = (module.name().clone(), module.meter().cloned());
        let bytes = with_verified(module, |module| {
            let Some(meter) = meter else { return self.generate(module, other) };
            let instructions = module.enter(|ir| Ok(ir.count_instructions()))?;
            let start = Instant::now();
            self.generate(module, other).inspect(|bytes| {
                meter.record(|readings| {
                    readings.compile += start.elapsed();
                    readings.instructions += instructions;
                    readings.object_bytes += bytes.len();
                });
            })
        })?;
        Ok(Object::new(name, bytes))
    }

    pub(crate) fn generate(
        &self,
        module: OwnedModule,
        other: OtherBackEnd,
    ) -> Result<Bytes, Error> {
        self.targeted(module, |machine, ir, target| {
            if let Some(object) = other(ir, target) {
                return Ok(object.into());
            }
            adapt(ir, target);
            let constructs =
                if self.fresh_pipelines { Constructs::all() } else { census::take(ir, target) };
            machine.emit(ir, constructs, |pass| census::needs_pass(constructs, pass))
        })
    }

    fn targeted<T>(
        &self,
        module: OwnedModule,
        emit: impl FnOnce(&mut Machine, Ir<'_>, &Target) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let target = self.target.for_module(&module)?;
        machines::with_machine(&target, self.level, |machine| {
            module.consume(|ir| {
                prepare::retarget(ir, &target, machine)?;
                tracing::info!(name: "object", functions = count_functions(ir), level = ?self.level);
                emit(machine, ir, &target)
            })
        })
    }
}

/// Has `generate` make code of `module`, and times it and blames it under the module's name.
fn with_verified<T>(
    module: Module,
    generate: impl FnOnce(OwnedModule) -> Result<T, Error>,
) -> Result<T> {
    let name = module.name().clone();
    let module = module.into_ready()?;
    let _span = tracing::info_span!("codegen", module = %name).entered();
    generate(module).map_err(|error| error.blame(name))
}

fn adapt(ir: Ir<'_>, target: &Target) {
    prepare::add_unwind_tables(ir);
    if target.options().frame_pointers {
        prepare::keep_frame_pointers(ir);
    }
    prepare::make_position_independent(ir);
}

fn count_functions(ir: Ir<'_>) -> usize {
    ir.globals().filter(|global| global.kind() == Kind::Function && global.is_emitted()).count()
}

impl Compiler for LlvmCompiler {
    fn compile(&self, module: Module) -> Result<Object> {
        self.compile_unless(module, |_, _| None)
    }

    fn identity(&self) -> Option<Identity> {
        let settings = [self.level as u8, self.fresh_pipelines.into()];
        Some(Identity::of_ours("code generator").with(self.target.identity()).with(settings))
    }

    fn level(&self) -> Option<Level> {
        Some(self.level)
    }
}

/// The layer that compiles modules and hands the objects to a linker.
pub struct CompileLayer {
    linker: Arc<dyn Linker>,
    compiler: Box<dyn Compiler>,
}

impl CompileLayer {
    /// A layer over `linker`. `compiler` is given only modules that have been verified.
    pub fn new(linker: Arc<dyn Linker>, compiler: impl Compiler) -> Self {
        Self { linker, compiler: Box::new(compiler) }
    }
}

impl Layer<Module> for CompileLayer {
    fn emit(&self, responsibility: Responsibility, mut module: Module) {
        match module.verify().and_then(|()| self.compiler.compile(module)) {
            Ok(object) => self.linker.emit(responsibility, object),
            Err(error) => responsibility.fail(error),
        }
    }
}

impl<C: Compiler + ?Sized> Compiler for Arc<C> {
    fn compile(&self, module: Module) -> Result<Object> {
        C::compile(self, module)
    }

    fn identity(&self) -> Option<Identity> {
        C::identity(self)
    }

    fn level(&self) -> Option<Level> {
        C::level(self)
    }
}

impl std::fmt::Debug for CompileLayer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CompileLayer").finish_non_exhaustive()
    }
}
