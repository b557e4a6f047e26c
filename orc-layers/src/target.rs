//! What to generate code for, and how hard to try.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use orc_core::{Name, Result, fork};

use crate::llvm::{self, Machine, OwnedModule, Platform, Spec};
use crate::summary::Naming;
use crate::{Context, Error, Identity, LlvmVersion, Module, machines};

/// What errors about a target name as their origin.
const ORIGIN: &str = "target";

/// How much time to spend on making code fast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// As little as possible.
    O0,
    /// Only on cheap optimisations.
    O1,
    /// On all that usually pay.
    #[default]
    O2,
    /// Also on those that make code larger.
    O3,
}

impl Level {
    /// The four levels, lowest first.
    pub const ALL: [Self; 4] = [Self::O0, Self::O1, Self::O2, Self::O3];

    /// The level that `-O` and `number` would choose, if there is one.
    pub fn from_number(number: u8) -> Option<Self> {
        Self::ALL.get(usize::from(number)).copied()
    }
}

/// How far apart the code and data of one module may be. What it imports may be anywhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CodeModel {
    /// All within two gigabytes, which gives the fastest code.
    #[default]
    Small,
    /// Large variables may be anywhere. Only for x86-64.
    Medium,
    /// Anything may be anywhere.
    Large,
}

/// Options of the code generator. By default, all are off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TargetOptions {
    /// Fuses a multiplication with an addition wherever the CPU can, which changes the rounding.
    pub fuse_floats: bool,
    /// Keeps a frame pointer in every function, for profilers and collectors that walk the stack.
    pub frame_pointers: bool,
    /// Makes `unreachable` a trap.
    pub trap_unreachable: bool,
    /// Makes every `tail call` between `fastcc` functions a jump, which changes that convention.
    pub guaranteed_tail_calls: bool,
}

/// A triple, a CPU and its features, a code model and options. The default is the host.
///
/// A module with a Darwin triple for the same architecture keeps it, and is compiled to Mach-O.
/// A function with its own `target-cpu` or `target-features` attribute keeps it, unless it goes
/// through a [`CpuOverride`](crate::CpuOverride).
#[derive(Clone, Debug, Default)]
pub struct Target(Option<Arc<Spec>>);

impl Target {
    /// This machine. It is examined when first needed, once for the process.
    pub const fn host() -> Self {
        Self(None)
    }

    /// The baseline CPU of `triple`.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownTarget`] if LLVM has no back end for it.
    pub fn new(triple: &str) -> Result<Self> {
        let target = Self::baseline(triple);
        target.check(|_| Ok(()))?;
        Ok(target)
    }

    pub(crate) fn baseline(triple: &str) -> Self {
        Self::from_spec(Spec { triple: triple.into(), ..Spec::default() })
    }

    /// The same triple with another CPU, which brings its own features.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownCpu`] if the architecture has no CPU of that name.
    pub fn with_cpu(&self, name: &str) -> Result<Self> {
        self.check(|machine| {
            machine
                .knows_cpu(name.as_bytes())
                .then_some(())
                .ok_or(Error::UnknownCpu { name: name.into() })
        })?;
        Ok(Self::from_spec(Spec {
            cpu: name.into(),
            features: String::new(),
            ..self.spec().clone()
        }))
    }

    /// The same CPU with features turned on or off by a list such as `+avx2,-fma`.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownFeature`] for the first item that LLVM does not know.
    pub fn with_features(&self, list: &str) -> Result<Self> {
        self.check(|machine| {
            match switches(list).find(|switch| !machine.knows_feature(switch.as_bytes())) {
                Some(switch) => Err(Error::UnknownFeature { switch: switch.into() }),
                None => Ok(()),
            }
        })?;
        let features =
            switches(self.features()).chain(switches(list)).collect::<Vec<_>>().join(",");
        Ok(Self::from_spec(Spec { features, ..self.spec().clone() }))
    }

    /// The same with another code model.
    ///
    /// # Errors
    ///
    /// [`Error::Fatal`], with LLVM's reason, if the architecture has no such model.
    pub fn with_code_model(&self, code_model: CodeModel) -> Result<Self> {
        let target = Self::from_spec(Spec { code_model, ..self.spec().clone() });
        target.check(|_| Ok(()))?;
        Ok(target)
    }

    /// The same with other options.
    #[must_use]
    pub fn with_options(&self, options: TargetOptions) -> Self {
        Self::from_spec(Spec { options, ..self.spec().clone() })
    }

    /// The triple, such as `x86_64-pc-linux-gnu`.
    pub fn triple(&self) -> &str {
        &self.spec().triple
    }

    /// The CPU's name, which is empty for the baseline.
    pub fn cpu(&self) -> &str {
        &self.spec().cpu
    }

    /// The features that are turned on or off, over and above those of the CPU.
    pub fn features(&self) -> &str {
        &self.spec().features
    }

    /// The code model.
    pub fn code_model(&self) -> CodeModel {
        self.spec().code_model
    }

    /// The code generator's options.
    pub fn options(&self) -> TargetOptions {
        self.spec().options
    }

    /// All of the above, with the host's CPU and features spelled out, and LLVM's version.
    pub fn identity(&self) -> Identity {
        // Taken apart, so that a new setting cannot be forgotten here.
        let Spec { triple, cpu, features, code_model, options } = self.spec();
        let TargetOptions { fuse_floats, frame_pointers, trap_unreachable, guaranteed_tail_calls } =
            *options;
        let options = [fuse_floats, frame_pointers, trap_unreachable, guaranteed_tail_calls];
        let identity = Identity::new(format!("LLVM {}", LlvmVersion::loaded()))
            .with(triple)
            .with(cpu)
            .with(features);
        identity.with([*code_model as u8]).with(options.map(u8::from))
    }

    /// The data layout that modules are compiled with.
    ///
    /// # Errors
    ///
    /// Only if LLVM itself cannot be run.
    pub fn data_layout(&self) -> Result<String> {
        let layout = self.stamped(Context::new()).and_then(|it| it.consume(|ir| Ok(ir.layout())));
        layout.map_err(|error| error.blame(ORIGIN))
    }

    /// An empty module in `context`, with the triple and the data layout set.
    ///
    /// # Errors
    ///
    /// [`Error::ContextAbandoned`], or if LLVM itself cannot be run.
    pub fn create_module(&self, context: &Context, name: impl Into<Name>) -> Result<Module> {
        match self.stamped(context.clone()) {
            Ok(module) => Ok(Module::from_owned(name.into(), module)),
            Err(error) => Err(error.blame(name)),
        }
    }

    fn stamped(&self, context: Context) -> Result<OwnedModule, Error> {
        let module = OwnedModule::empty_in(context)?;
        machines::with_machine(self, Level::O0, |machine| {
            module.enter(|ir| {
                machine.stamp(ir);
                Ok(())
            })
        })?;
        Ok(module)
    }

    /// The symbol that stands for `name` in the target's objects. On Apple's systems an underscore
    /// comes first, and elsewhere they are the same.
    pub fn mangle(&self, name: impl Into<Name>) -> Vec<u8> {
        Naming::for_triple(self.triple()).symbol(name.into().as_bytes())
    }

    /// The opposite: the name that lookups know `symbol` by.
    pub fn unmangle(&self, symbol: impl AsRef<[u8]>) -> Name {
        Naming::for_triple(self.triple()).of_symbol(symbol.as_ref())
    }

    /// What to compile `module` for. Its IR has Darwin's calling convention built in, if it was
    /// made for Darwin, and so can only be moved to another CPU.
    pub(crate) fn for_module(&self, module: &OwnedModule) -> Result<Cow<'_, Self>, Error> {
        let triple = module.enter(|ir| Ok(ir.triple()))?;
        let keeps_triple = !triple.is_empty() && triple != self.triple() && {
            let (own, wanted) = (Platform::of(self.triple()), Platform::of(&triple));
            wanted.is_mach_o() && !own.is_mach_o() && wanted.has_architecture_of(own)
        };
        Ok(if keeps_triple {
            Cow::Owned(Self::from_spec(Spec { triple, ..self.spec().clone() }))
        } else {
            Cow::Borrowed(self)
        })
    }

    pub(crate) fn is_host(&self) -> bool {
        self.0.is_none()
    }

    fn from_spec(spec: Spec) -> Self {
        Self(Some(Arc::new(spec)))
    }

    pub(crate) fn spec(&self) -> &Spec {
        static HOST: OnceLock<Spec> = OnceLock::new();
        let known = self.0.as_deref().or(HOST.get());
        known.unwrap_or_else(|| fork::uninterrupted(|| HOST.get_or_init(Spec::detect_host)))
    }

    fn check<R>(&self, ask: impl FnOnce(&Machine) -> Result<R, Error>) -> Result<R> {
        let answer = llvm::enter(|| ask(&Machine::new(self.spec(), Level::O0)?));
        answer.flatten().map_err(|error| error.blame(ORIGIN))
    }
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.spec(), other.spec()) || self.spec() == other.spec()
    }
}

impl Eq for Target {}

fn switches(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter(|switch| !switch.is_empty())
}
