//! What to try when symbols are undefined.

use std::path::Path;
use std::sync::OnceLock;

use orc_jit::orc_core::Executor;
use orc_jit::orc_link::InProcess;
use orc_jit::{Dylib, Error, Jit, Name};

/// The libraries that compilers' drivers add unasked, as `-l` and as the loader know them.
const LIBRARIES: &[(&str, &str)] = if cfg!(target_os = "macos") {
    &[("c++", "libc++.1.dylib")]
} else {
    &[
        ("m", "libm.so.6"),
        ("atomic", "libatomic.so.1"),
        ("stdc++", "libstdc++.so.6"),
        ("c++", "libc++.so.1"),
    ]
};

/// Each search reads every name of the program.
const MAX_SEARCHES: usize = 5;

static PROGRAM: OnceLock<Dylib> = OnceLock::new();

/// Lets advice draw on the names that `jit` comes to define.
pub(crate) fn consult(jit: &Jit) {
    PROGRAM.get_or_init(|| jit.dylib().clone());
}

/// A line for each likely fix.
pub(crate) fn for_error(error: &anyhow::Error) -> Vec<String> {
    let Some(Error::Missing { names, .. }) = error.downcast_ref() else { return Vec::new() };
    let mut unexplained = names.to_vec();
    let mut advice = Vec::new();
    for (option, file) in LIBRARIES {
        if let Some(name) = take_defined(file, &mut unexplained) {
            advice.push(format!("add `-l {option}`, which defines `{name}`"));
        }
    }
    let defined = PROGRAM.get().map(Dylib::names).unwrap_or_default();
    let defined: Vec<_> = defined.iter().map(ToString::to_string).collect();
    let missing = unexplained.iter().take(MAX_SEARCHES).map(ToString::to_string);
    advice.extend(missing.filter_map(|missing| near_name(&missing, &defined)));
    advice
}

/// Takes out of `names` those that a system library defines, and returns the first.
fn take_defined(file: &str, names: &mut Vec<Name>) -> Option<Name> {
    names.first()?;
    // SAFETY: loading one of the system's own libraries is harmless.
    let library = unsafe { InProcess::new().open_library(Path::new(file)) }.ok()?;
    let mut found = library.find(names).ok()?.into_iter();
    names.extract_if(.., |_| found.next().flatten().is_some()).reduce(|first, _| first)
}

fn near_name(missing: &str, defined: &[String]) -> Option<String> {
    let stem = |name: &str| name.split('(').next().unwrap_or(name).to_lowercase();
    let wanted = stem(missing);
    let tolerance = (wanted.len() / 3).min(3);
    let (distance, near) = (defined.iter().map(|name| (stem(name), name)))
        .filter(|(stem, name)| stem.len().abs_diff(wanted.len()) <= tolerance && *name != missing)
        .map(|(stem, name)| (strsim::osa_distance(&stem, &wanted), name))
        .filter(|(distance, _)| *distance <= tolerance)
        .min()?;
    Some(if distance == 0 && missing.contains('(') != near.contains('(') {
        format!("`{near}` is defined: is `extern \"C\"` missing on the C++ side?")
    } else {
        format!("did you mean `{near}` for `{missing}`?")
    })
}
