//! The options that say what a program is made of.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgMatches, Args};
use orc_jit::orc_link::find_library;
use orc_jit::{Builder, Input, Jit};
#[cfg(feature = "llvm")]
use orc_jit::{Level, Passes};

#[derive(Args)]
pub(crate) struct Inputs {
    /// LLVM IR text, bitcode, objects, archives or shared libraries, told apart by content.
    /// @FILE reads further arguments, one a line
    #[arg(value_name = "INPUT", required = true)]
    pub(crate) files: Vec<PathBuf>,

    /// Link with a library, as for a C compiler
    #[arg(short = 'l', value_name = "NAME")]
    libraries: Vec<String>,

    /// Search DIR for libraries first
    #[arg(short = 'L', value_name = "DIR")]
    directories: Vec<PathBuf>,

    /// Load every member of every archive, and not only those that are needed
    #[arg(long)]
    whole_archive: bool,

    /// The function that the program starts at
    #[arg(long, value_name = "NAME", default_value = "main")]
    pub(crate) entry: String,

    /// How many threads compile [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// The level of the IR pipeline and the code generator, 0 to 3
    #[cfg(feature = "llvm")]
    #[arg(short = 'O', value_name = "LEVEL", default_value = "2", value_parser = level)]
    level: Level,

    /// Replace the IR pipeline with one as `opt -passes` takes it; `none` leaves the IR as it is
    #[cfg(feature = "llvm")]
    #[arg(long, value_name = "PIPELINE")]
    passes: Option<Passes>,

    /// The CPU to compile for [default: the one that the IR names, or else this machine's]
    #[cfg(feature = "llvm")]
    #[arg(long, value_name = "NAME")]
    cpu: Option<String>,

    /// Features of the CPU to turn on or off, such as +avx2,-fma
    #[cfg(feature = "llvm")]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    features: Option<String>,
}

#[cfg(feature = "llvm")]
fn level(text: &str) -> Result<Level, &'static str> {
    text.parse().ok().and_then(Level::from_number).ok_or("the levels are 0, 1, 2 and 3")
}

impl Inputs {
    pub(crate) fn builder(&self) -> Builder {
        let builder = self.jobs.into_iter().fold(Jit::builder(), Builder::jobs);
        #[cfg(feature = "llvm")]
        let builder = self.passes.iter().cloned().fold(builder.level(self.level), Builder::passes);
        #[cfg(feature = "llvm")]
        let builder = self.cpu.iter().fold(builder, Builder::cpu);
        #[cfg(feature = "llvm")]
        let builder = self.features.iter().fold(builder, Builder::features);
        builder
    }

    /// Searches the libraries of the target `triple` after those of `-L`, if it is a foreign one.
    pub(crate) fn search_for(&mut self, triple: &str) {
        self.directories.extend(orc_jit::orc_link::cross_directories(triple));
    }

    /// Opens the files and libraries, in the order in which they were given.
    pub(crate) fn open(&self, matches: &ArgMatches) -> Result<Vec<Input>> {
        self.with_libraries(self.open_files(), matches, true)
    }

    pub(crate) fn open_files(&self) -> Vec<orc_jit::Result<Vec<Input>>> {
        self.files.iter().map(|path| Input::open_all(path, &self.directories)).collect()
    }

    /// Puts the libraries in their places among `files`. This system's are of no use unless the
    /// program `is_native`, so those that `-L` does not lead to are then left out.
    pub(crate) fn with_libraries(
        &self,
        files: Vec<orc_jit::Result<Vec<Input>>>,
        matches: &ArgMatches,
        is_native: bool,
    ) -> Result<Vec<Input>> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let is_given = |path: &PathBuf| self.directories.iter().any(|it| path.starts_with(it));
        let is_wanted = |name| {
            is_native
                || find_library(name, &self.directories).is_ok_and(|it| it.iter().any(is_given))
        };
        let libraries = self.libraries.iter().map(|name| {
            if is_wanted(name) { Input::library(name, &self.directories) } else { Ok(Vec::new()) }
        });
        let mut opened: Vec<_> =
            positions("files").zip(files).chain(positions("libraries").zip(libraries)).collect();
        opened.sort_by_key(|(position, _)| *position);
        let mut inputs = Vec::new();
        for (_, group) in opened {
            inputs
                .extend(group?.into_iter().map(|i| if self.whole_archive { i.whole() } else { i }));
        }
        Ok(inputs)
    }
}
