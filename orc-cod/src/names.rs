//! The names by which the pieces of a module know each other's local symbols.

use orc_core::{Declaration, Error, Flags, Name, Responsibility, Result};
use orc_layers::extract::{Entry, GlobalId, Linkage, Outline};

use crate::anatomy::is_function;
use crate::handlers::is_registrar;
use crate::source::Source;

/// What sets one module's promoted names apart from those of all others in its dylib.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Tag(String);

impl Tag {
    /// Adds the [knot](Self::knot) to `responsibility`. The tag depends only on the bitcode, and on
    /// how many modules with the same fingerprint the dylib has already.
    pub(crate) fn reserve(source: &Source, responsibility: &mut Responsibility) -> Result<Self> {
        let mut number = source.fingerprint();
        loop {
            let tag = Self(format!(".orc.{number}"));
            match responsibility.claim([tag.reservation()]) {
                Err(Error::Duplicate { .. }) => number = number.wrapping_add(1),
                result => return result.map(|()| tag),
            }
        }
    }

    /// What to claim in order to have the tag.
    pub(crate) fn reservation(&self) -> Declaration {
        Declaration::new(self.knot(), Flags::SIDE_EFFECTS_ONLY)
    }

    /// A symbol that every piece depends on and that depends on them, so that they become ready,
    /// fail and are freed together.
    pub(crate) fn knot(&self) -> Name {
        Name::new(&self.0)
    }

    /// The symbol of something that we add to the module.
    pub(crate) fn helper(&self, name: &str) -> String {
        format!("{}.{name}", self.0)
    }

    /// What promotion adds to the name of a global.
    pub(crate) fn suffix(&self, outline: &Outline, id: GlobalId) -> String {
        match &outline[id] {
            entry if !is_promoted(entry) => String::new(),
            entry if entry.name.is_empty() => format!("{}.{}", self.0, id.index()),
            _ => self.0.clone(),
        }
    }

    /// The symbol that other pieces know a global by.
    pub(crate) fn symbol(&self, outline: &Outline, id: GlobalId) -> Name {
        match &outline[id] {
            entry if is_promoted(entry) => with_suffix(&entry.symbol, &self.suffix(outline, id)),
            entry => entry.symbol.clone(),
        }
    }

    /// A promoted symbol. It is not exported, so no other dylib sees it.
    pub(crate) fn declaration(&self, outline: &Outline, id: GlobalId) -> Declaration {
        let flags = if is_function(&outline[id]) { Flags::CALLABLE } else { Flags::empty() };
        Declaration::new(self.symbol(outline, id), flags)
    }
}

fn is_promoted(entry: &Entry) -> bool {
    entry.linkage == Linkage::Local || is_registrar(entry)
}

pub(crate) fn with_suffix(name: &Name, suffix: &str) -> Name {
    Name::new([name.as_bytes(), suffix.as_bytes()].concat())
}
