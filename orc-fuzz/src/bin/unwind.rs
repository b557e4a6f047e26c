//! Objects in which only the unwind data changes, so that nearly every input gets as far as that.

#![no_main]

use std::ops::Range;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use object::{File, Object, ObjectSection};

fuzz_target!(|bytes: &[u8]| orc_fuzz::link_file(bytes));

fuzz_mutator!(|buffer: &mut [u8], size: usize, limit: usize, choice: u32| {
    let sections = unwind_sections(&buffer[..size]);
    if !sections.is_empty() {
        let section = &mut buffer[sections[choice as usize % sections.len()].clone()];
        fuzzer_mutate(section, section.len(), section.len());
    }
    size.min(limit)
});

/// Where the records are in `bytes` and, in ELF, their relocations.
fn unwind_sections(bytes: &[u8]) -> Vec<Range<usize>> {
    let Ok(file) = File::parse(bytes) else { return Vec::new() };
    let is_unwind = |name: &str| name.ends_with("eh_frame") || name == "__compact_unwind";
    let sections = file.sections().filter(|section| section.name().is_ok_and(is_unwind));
    let ranges = sections.filter_map(|section| section.file_range());
    let ranges = ranges.map(|(start, size)| start as usize..start.saturating_add(size) as usize);
    ranges.filter(|range| !range.is_empty() && range.end <= bytes.len()).collect()
}
