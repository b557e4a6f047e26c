use crate::{Address, Code, Flags, Signature, Value, WeakCode};

/// How far a symbol has got. A lookup waits for one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SymbolState {
    /// It has a definition. Looking for this materializes nothing, and is the way to read flags.
    Declared,
    /// Its unit has been started. Looking for this waits for no unit.
    Materializing,
    /// Its value is known, but must not be used yet: the code may not be there.
    Resolved,
    /// It and all that it depends on have been emitted, and their initializers have run.
    Ready,
}

impl std::fmt::Display for SymbolState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Declared => "declared",
            Self::Materializing => "materializing",
            Self::Resolved => "resolved",
            Self::Ready => "ready",
        })
    }
}

/// What a lookup found. If the symbol was ready, this keeps its code alive.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub(crate) flags: Flags,
    pub(crate) value: Option<Value>,
    pub(crate) signature: Option<Signature>,
    pub(crate) code: Option<Code>,
}

impl Symbol {
    /// The flags.
    pub fn flags(&self) -> Flags {
        self.flags
    }

    /// The value, unless the symbol was not yet resolved or has side effects only.
    pub fn value(&self) -> Option<Value> {
        self.value
    }

    /// The value, if it is a plain address.
    pub fn address(&self) -> Option<Address> {
        self.value?.address()
    }

    /// The function's type, if its definition declared it.
    pub fn signature(&self) -> Option<&Signature> {
        self.signature.as_ref()
    }

    /// What keeps the value valid, if the symbol was ready and needs anything kept.
    pub fn code(&self) -> Option<&Code> {
        self.code.as_ref()
    }

    /// The same, without keeping its code alive.
    pub fn downgrade(&self) -> WeakSymbol {
        let bare = Self { code: None, signature: self.signature.clone(), ..*self };
        WeakSymbol { bare, code: self.code.as_ref().map(Code::downgrade) }
    }
}

/// A [`Symbol`] whose code may have been freed.
#[derive(Clone, Debug)]
pub struct WeakSymbol {
    bare: Symbol,
    code: Option<WeakCode>,
}

impl WeakSymbol {
    /// The symbol, if its code is still alive.
    pub fn upgrade(&self) -> Option<Symbol> {
        let code = self.code.as_ref().map_or(Some(None), |code| code.upgrade().map(Some))?;
        Some(Symbol { code, ..self.bare.clone() })
    }
}
