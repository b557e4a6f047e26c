#![doc = include_str!("../README.md")]
#![warn(missing_debug_implementations)]
#![deny(unsafe_code)]

mod arch;
mod archive;
#[allow(unsafe_code)]
mod dry_run;
mod error;
mod format;
pub mod hooks;
mod input;
#[allow(unsafe_code)]
mod library_search;
pub mod limits;
#[allow(unsafe_code)]
mod link;
mod linker;
#[allow(unsafe_code)]
mod process;
mod relocation;
#[allow(unsafe_code)]
mod remote;
pub mod tools;
mod usage;

pub use archive::{Archive, ArchiveGenerator, MemberLoader};
pub use dry_run::{AssumedImports, DryRun};
pub use error::{LinkError, Problem, Site};
pub use format::{FileKind, universal_slice};
pub use hooks::{Hook, Stage};
pub use input::{SectionKind, SymbolKind};
pub use library_search::{
    LibrarySearchError, cross_directories, expand_linker_script, find_library, is_system_library,
};
pub use link::Link;
pub use linker::ObjectLinker;
pub use process::InProcess;
pub use remote::{Handler, Remote, RemoteError, Transport, serve};
pub use usage::{LinkListener, LinkedObject, MemoryUsage};
