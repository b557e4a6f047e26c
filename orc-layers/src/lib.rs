//! LLVM modules, optimisation and code generation as JIT layers.
