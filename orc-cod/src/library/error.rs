//! What can go wrong in using a library.

use orc_core::{Error, Name};

/// Why a library cannot do as it was asked. Get it with [`Error::cause`].
///
/// A symbol that nothing defines is [`Error::Missing`], and one with two strong definitions is
/// [`Error::Duplicate`]. A change that does not suit a function is an
/// [`EditError`](crate::EditError), and IR that does not verify is [`orc_layers::Error::Invalid`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IrLibraryError {
    /// No module has such a type.
    #[error("there is no structure type `{name}`")]
    NoType {
        /// The name.
        name: Name,
    },
    /// Two modules mean different things by one name.
    #[error("the type `{name}` has other fields in {first} than in {second}")]
    AmbiguousType {
        /// The name.
        name: Name,
        /// One module.
        first: Name,
        /// The other.
        second: Name,
    },
    /// A closure that [shares](crate::Variables::Shared) variables reaches one that has no symbol.
    #[error(
        "the variable `{name}` is local to its module, so it cannot be shared with loaded code: \
         make it external or constant, or have the variables copied"
    )]
    LocalVariable {
        /// The variable.
        name: Name,
    },
    /// A specialisation was asked to change one of the library's own functions.
    #[error("`{name}` belongs to the library: change a clone of it")]
    Template {
        /// The function.
        name: Name,
    },
    /// An argument was fixed a second time.
    #[error("argument {index} of `{function}` has been fixed already")]
    AlreadyFixed {
        /// The function.
        function: Name,
        /// The number of the argument.
        index: usize,
    },
    /// There is no entry point, or no function has been registered.
    #[error("no function is wanted")]
    NothingWanted,
}

pub(crate) fn missing(name: &Name) -> Error {
    Error::Missing { names: [name.clone()].into(), needed_by: None }
}
