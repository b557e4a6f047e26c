//! A CPU that the user has chosen, in place of the one that a front end has named.

use foldhash::HashMap;
use orc_core::BoxError;

use crate::llvm::{Function, Machine, Tie};
use crate::{Identity, Level, Module, Target, Transform, machines};

/// The transform that gives a CPU and features to functions that name their own, as all of Clang's
/// do. The result is much as if the front end had been told of them.
///
/// - A function keeps the features that it has turned on or off over and above its own CPU's, as
///   `__attribute__((target("avx2")))` does.
/// - One with assembly or an architecture's intrinsics loses no feature.
/// - One that takes, returns or passes a vector of over 128 bits, a scalable one or a mask is left
///   as it is, since its features choose the registers for that.
#[derive(Clone, Debug)]
#[must_use]
pub struct CpuOverride {
    target: Target,
    cpu: Option<String>,
    features: String,
}

impl CpuOverride {
    /// One that overrides nothing yet, for modules that will be compiled for `target`.
    pub fn new(target: Target) -> Self {
        Self { target, cpu: None, features: String::new() }
    }

    /// Replaces each function's CPU, and the features that came with it.
    pub fn with_cpu(self, name: impl Into<String>) -> Self {
        Self { cpu: Some(name.into()), ..self }
    }

    /// Turns features of each function's CPU on or off, by a list such as `+avx2,-fma`.
    pub fn with_features(self, list: impl Into<String>) -> Self {
        Self { features: list.into(), ..self }
    }

    /// `implied` are the features of the function's own CPU.
    fn change(&self, function: Function<'_>, tie: Tie, implied: &str) {
        let own = String::from_utf8_lossy(function.text_attribute("target-features"));
        // A function that lists no features has the target's.
        let chosen = if own.is_empty() { self.target.features() } else { &self.features };
        let needed = if tie == Tie::Instructions { implied } else { "" };
        let is_deliberate = |switch: &&str| !implied.split(',').any(|it| it == *switch);
        // Of two switches for one feature, the later counts.
        let switches = [chosen, needed].into_iter().chain(own.split(',').filter(is_deliberate));
        let features = switches.filter(|it| !it.is_empty()).collect::<Vec<_>>().join(",");
        function.set_text_attribute("target-features", features.as_bytes());
        if let Some(cpu) = &self.cpu {
            function.set_text_attribute("target-cpu", cpu.as_bytes());
            function.remove_text_attribute("tune-cpu");
        }
    }

    fn change_all<'a>(&self, functions: impl Iterator<Item = Function<'a>>, machine: &Machine) {
        let mut implied = HashMap::default();
        for function in functions {
            let [cpu, features] =
                ["target-cpu", "target-features"].map(|key| function.text_attribute(key));
            if cpu.is_empty() && features.is_empty() {
                continue;
            }
            let implied = implied.entry(cpu).or_insert_with(|| machine.features_of(cpu));
            match (function.tie(), implied) {
                // The next step says what is wrong with a CPU that is unknown.
                (Tie::Convention, _) | (_, None) => {}
                (tie, Some(implied)) => self.change(function, tie, implied),
            }
        }
    }
}

impl Transform for CpuOverride {
    fn apply(&self, module: &mut Module) -> Result<(), BoxError> {
        let name = module.name().clone();
        let module = module.ready()?;
        let changed = machines::with_machine(&self.target, Level::O0, |machine| {
            module.enter(|ir| {
                self.change_all(ir.functions().filter(|it| it.has_body()), machine);
                Ok(())
            })
        });
        Ok(changed.map_err(|error| error.blame(name))?)
    }

    fn identity(&self) -> Option<Identity> {
        let identity = Identity::of_ours("CPU override").with(self.target.identity());
        Some(self.cpu.iter().fold(identity.with(&self.features), Identity::with))
    }
}
