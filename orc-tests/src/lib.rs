//! The integration suite and benchmarks.
