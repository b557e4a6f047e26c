//! A JIT linker: from object files to running code.
