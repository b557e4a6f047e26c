use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::Name;

/// The result of an operation on a session.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error at all, as units and generators report it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why an operation failed.
///
/// When a unit fails, everything that depends on it fails with the same value, so an error is
/// always the root cause. Its message is complete: there is no chain of sources to print.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Required symbols have no definition.
    #[error(fmt = missing)]
    Missing {
        /// Every one of them.
        names: Arc<[Name]>,
        /// The origin of the unit that refers to them, unless a user asked directly.
        needed_by: Option<Name>,
    },
    /// A name has two definitions, and neither can give way.
    #[error("duplicate symbol `{name}`: defined by {first} and again by {second}")]
    Duplicate {
        /// The name.
        name: Name,
        /// The origin of the definition that stays.
        first: Name,
        /// The origin of the one that was refused.
        second: Name,
    },
    /// A unit or a generator failed.
    #[error("{origin}: {cause}")]
    Failed {
        /// What failed.
        origin: Name,
        /// The error it gave, which [`Error::cause`] downcasts.
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// A unit, a generator or an initializer panicked.
    #[error("{origin} panicked: {message}")]
    Panicked {
        /// What panicked.
        origin: Name,
        /// The panic's message.
        message: Arc<str>,
    },
    /// A responsibility was dropped, neither emitted nor failed.
    #[error("{origin} was abandoned before it was emitted")]
    Abandoned {
        /// The unit.
        origin: Name,
    },
    /// A symbol was removed before it became ready.
    #[error("`{name}` was removed before it was ready")]
    Removed {
        /// The symbol.
        name: Name,
    },
    /// The dylib has been removed, by itself or with its session.
    #[error("dylib {dylib} has been removed")]
    DylibRemoved {
        /// Its name.
        dylib: Name,
    },
    /// A unit waits for a symbol that cannot appear until the unit goes on, as in an alias cycle.
    #[error("{origin} waits for `{name}`, which in turn waits for it")]
    Cycle {
        /// The unit.
        origin: Name,
        /// The symbol.
        name: Name,
    },
    /// A responsibility was asked to act on a symbol that it does not hold.
    #[error("{origin} is not responsible for `{name}`")]
    NotResponsible {
        /// The unit.
        origin: Name,
        /// The symbol.
        name: Name,
    },
    /// A unit gave no value for a symbol that it had promised.
    #[error("{origin} promised `{name}` but did not define it")]
    Unresolved {
        /// The unit.
        origin: Name,
        /// The symbol.
        name: Name,
    },
    /// An address was asked of a symbol that has none, or has one for each thread.
    #[error("`{name}` has no single address")]
    NoAddress {
        /// The symbol.
        name: Name,
    },
    /// Things from different sessions, or trackers of different dylibs, were used together.
    #[error("{what} belongs to another {owner}")]
    Foreign {
        /// The stranger.
        what: &'static str,
        /// What they should have shared.
        owner: &'static str,
    },
}

/// Runs users' code that has nothing to fail, so that a panic in it cannot cost others their work.
pub(crate) fn contain(callback: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(callback));
}

fn missing(names: &[Name], needed_by: &Option<Name>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str(if names.len() == 1 { "undefined symbol " } else { "undefined symbols " })?;
    for (index, name) in names.iter().enumerate() {
        write!(f, "{}`{name}`", if index == 0 { "" } else { ", " })?;
    }
    needed_by.iter().try_for_each(|origin| write!(f, ", needed by {origin}"))
}

impl Error {
    /// Blames `origin` for `cause`, unless `cause` is an [`Error`] and so names a culprit already.
    pub fn failed(origin: impl Into<Name>, cause: impl Into<BoxError>) -> Self {
        match cause.into().downcast::<Self>() {
            Ok(error) => *error,
            Err(cause) => Self::Failed { origin: origin.into(), cause: cause.into() },
        }
    }

    /// The error that a unit or generator gave, if it is an `E`.
    pub fn cause<E: std::error::Error + 'static>(&self) -> Option<&E> {
        match self {
            Self::Failed { cause, .. } => cause.downcast_ref(),
            _ => None,
        }
    }

    pub(crate) fn panicked(origin: Name, payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::Panicked { origin, message: message.into() }
    }
}
