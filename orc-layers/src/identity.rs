//! What a step's output depends on, besides its input.

use std::fmt;

use orc_core::{BoxError, Object, Result};

use crate::{Compiler, Level, LevelRule, Module, ObjectTransform, Transform};

/// This build of the crate. Between releases, its version number alone would not tell it apart.
pub(crate) const BUILD: &str =
    concat!("orc-layers ", env!("CARGO_PKG_VERSION"), " ", env!("SOURCE_DIGEST"));

/// Everything but the input that can change what a step produces. A cache makes it part of its key.
///
/// It is a list of parts, and two are equal only if all their parts are. It must be the same in
/// every process and on every machine that would produce the same output, so it holds no address.
///
/// ```
/// use orc_layers::Identity;
///
/// let checks = |depth: u32| Identity::new("bounds checks 1.2").with(depth.to_le_bytes());
/// assert_eq!(checks(3), checks(3));
/// assert_ne!(checks(3), checks(4));
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity(Vec<u8>);

impl Identity {
    /// The identity of the step called `name`, which should include its version.
    pub fn new(name: impl AsRef<[u8]>) -> Self {
        Self(Vec::new()).with(name)
    }

    /// Adds a setting, or the identity of an inner step.
    #[must_use]
    pub fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        // The length keeps "ab", "c" apart from "a", "bc".
        self.0.extend((part.len() as u64).to_le_bytes());
        self.0.extend(part);
        self
    }

    /// Adds the identities of inner steps, unless one of them has none.
    pub fn with_all(self, steps: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        steps.into_iter().try_fold(self, |all, step| Some(all.with(step?)))
    }

    /// The identity of one of this crate's steps, which can change with any build.
    pub(crate) fn of_ours(name: &str) -> Self {
        Self::new(name).with(BUILD)
    }
}

/// The bytes to hash.
impl AsRef<[u8]> for Identity {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.split(u8::is_ascii_control).filter(|word| !word.is_empty());
        f.debug_list().entries(text.map(String::from_utf8_lossy)).finish()
    }
}

/// A transform, compiler or rule, typically a closure, with the [`Identity`] that lets its output
/// be cached.
#[derive(Clone, Debug)]
pub struct Identified<T> {
    identity: Identity,
    step: T,
}

impl<T> Identified<T> {
    /// Says that `step` always makes the same of the same input, for as long as it has `identity`.
    pub fn new(identity: Identity, step: T) -> Self {
        Self { identity, step }
    }
}

impl<T: Transform> Transform for Identified<T> {
    fn apply(&self, module: &mut Module) -> Result<(), BoxError> {
        self.step.apply(module)
    }

    fn identity(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }
}

impl<T: Compiler> Compiler for Identified<T> {
    fn compile(&self, module: Module) -> Result<Object> {
        self.step.compile(module)
    }

    fn level(&self) -> Option<Level> {
        self.step.level()
    }

    fn identity(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }
}

impl<T: ObjectTransform> ObjectTransform for Identified<T> {
    fn apply(&self, object: Object) -> Result<Object, BoxError> {
        self.step.apply(object)
    }

    fn identity(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }
}

impl<T: LevelRule> LevelRule for Identified<T> {
    fn select(&self, module: &mut Module, default: Level) -> Result<Level, BoxError> {
        self.step.select(module, default)
    }

    fn identity(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }
}
