//! What can go wrong with a store.

use std::io;
use std::path::PathBuf;

use super::Secret;

/// Why a store cannot be opened, or has failed. No message holds a URL, a password or a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CacheError {
    /// The system refused something in the directory.
    #[error("cache directory {}: {cause}", path.display())]
    Directory {
        /// The directory.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// Another user could put code in the directory.
    #[error("cache directory {} is writable by other users, who could put code in it", path.display())]
    NotPrivate {
        /// The directory.
        path: PathBuf,
    },
    /// The entry alone exceeds the limit.
    #[error("an entry is larger than the whole cache")]
    TooLarge,
    /// The secret is too easy to guess.
    #[error("the cache's key must have at least {} bytes", Secret::MIN_LENGTH)]
    ShortSecret,
    /// The text is not the URL of a server.
    #[error("invalid cache URL: {reason}")]
    Url {
        /// What is wrong with it.
        reason: String,
    },
    /// The server is gone, is too slow or has refused.
    #[error("cache server {address}: {reason}")]
    Server {
        /// Its host and port.
        address: String,
        /// What happened.
        reason: String,
    },
}
