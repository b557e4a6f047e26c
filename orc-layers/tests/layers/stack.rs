//! The layers, stacked over a linker in a session.
