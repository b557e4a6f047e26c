//! Code that runs in another process. The cases and the real programs run there too.

mod command;
mod library;
