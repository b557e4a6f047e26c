//! Finding the private variables in which LLVM keeps its handlers.
//!
//! LLVM can set a handler but cannot tell which one is set. To learn what ours displaces, we
//! compare LLVM's zero-initialised data before and after installing it. This only ever reads.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const WORD: usize = size_of::<usize>();

/// LLVM has under a megabyte. More is a program that it was linked into, too slow to search.
const MAX_BYTES: usize = 16 << 20;

/// An aligned word of LLVM's data.
#[derive(Clone, Copy)]
pub(super) struct Variable(usize);

impl Variable {
    pub(super) fn read(self) -> usize {
        // SAFETY: the word is aligned, and mapped for as long as LLVM is. Other users of LLVM may
        // write it meanwhile, with plain stores that Rust's compiler never sees. On every processor
        // that we run on, this load then gives the old value or the new.
        unsafe { AtomicUsize::from_ptr(std::ptr::with_exposed_provenance_mut(self.0)) }
            .load(Relaxed)
    }
}

/// LLVM's zero-initialised data at one moment.
pub(super) struct Snapshot {
    range: Range<usize>,
    /// The addresses and values of the words that were not zero, in order.
    words: Vec<(usize, usize)>,
}

impl Snapshot {
    pub(super) fn of_llvm() -> Self {
        let range = zero_initialised_data().filter(|range| range.len() <= MAX_BYTES);
        let range = range.unwrap_or_default();
        let words = read(&range).filter(|&(_, value)| value != 0).collect();
        Self { range, words }
    }

    /// The variable that has come to hold `value`, and what it held before.
    pub(super) fn changed_to(&self, value: usize) -> Option<(Variable, usize)> {
        read(&self.range).filter(|&(_, now)| now == value).find_map(|(address, _)| {
            let index = self.words.binary_search_by_key(&address, |&(address, _)| address);
            let before = index.map_or(0, |index| self.words[index].1);
            (before != value).then_some((Variable(address), before))
        })
    }
}

fn read(range: &Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    range.clone().step_by(WORD).map(|address| (address, Variable(address).read()))
}

/// The `.bss` of the library or program that holds LLVM's code.
#[cfg(target_os = "linux")]
fn zero_initialised_data() -> Option<Range<usize>> {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" fn visit(file: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded file, and `out` is the variable below.
        let (file, out) = unsafe { (&*file, &mut *out.cast::<Option<Range<usize>>>()) };
        // SAFETY: the file has that many headers.
        let headers = unsafe { std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()) };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let segments = segments.map(|header| {
            let start = file.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            (start, start + header.p_filesz as usize, start + header.p_memsz as usize)
        });
        let code = llvm_sys::error_handling::LLVMResetFatalErrorHandler as *const () as usize;
        let is_llvm = segments.clone().any(|(start, _, end)| (start..end).contains(&code));
        if is_llvm {
            let zeroed =
                segments.map(|(_, zeroed, end)| zeroed.next_multiple_of(WORD)..end & !(WORD - 1));
            *out = zeroed.max_by_key(Range::len);
        }
        is_llvm.into()
    }

    let mut found = None::<Range<usize>>;
    // SAFETY: `visit` is given the type of variable that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

#[cfg(not(target_os = "linux"))]
fn zero_initialised_data() -> Option<Range<usize>> {
    None
}
