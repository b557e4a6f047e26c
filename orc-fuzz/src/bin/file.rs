//! Objects, shared libraries and archives. The seeds decide which the fuzzer spends its time on.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| orc_fuzz::link_file(bytes));
