//! Linker scripts. They are parsed and not expanded, which would open any file that they name.

#![no_main]

#[path = "../../../orc-link/src/library_search/script.rs"]
mod script;

use script::Item;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let is_script = script::is_script(text);
    let items = script::parse(text).unwrap_or_default();
    // What starts with a semicolon is taken for LLVM's IR.
    assert!(items.is_empty() || is_script || text.starts_with(b";"));
    let length = |(Item::File(name) | Item::Library(name) | Item::Directory(name))| name.len();
    assert!(items.into_iter().map(length).sum::<usize>() <= text.len());
});
