//! Tests of what the JIT expects from a [`Linker`] or a [`Compiler`], for whoever writes one.
//!
//! ```
//! use std::sync::Arc;
//!
//! use orc_jit::conformance::Suite;
//! use orc_jit::orc_link::ObjectLinker;
//!
//! // SAFETY: we trust the linker with the suite's programs.
//! let report = unsafe { Suite::for_linker(Arc::new(ObjectLinker::new())).run() };
//! assert!(report.is_success(), "{report}");
//! ```
//!
//! The cases are small modules of IR, which the compiler turns into objects for this process. Each
//! runs by every [`Route`], in a JIT of its own.

mod cases;
mod rig;

use std::fmt;
use std::sync::Arc;

use orc_core::{BoxError, Linker};
use orc_layers::{Compiler, Level, LlvmCompiler, Target};
use orc_link::ObjectLinker;

use self::rig::Rig;

/// The cases, and the linker and compiler to run them on.
#[derive(Clone)]
#[must_use]
pub struct Suite {
    linker: Arc<dyn Linker>,
    compiler: Arc<dyn Compiler>,
    lacking: Vec<Capability>,
}

/// What some programs need, and a linker or compiler can be useful without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Capability {
    /// C's tentative definitions.
    CommonSymbols,
    /// Constructors and destructors.
    Constructors,
    /// Functions whose implementation a resolver chooses. Only ELF has them.
    IndirectFunctions,
    /// Thread-local variables.
    ThreadLocals,
    /// Backtraces and C++ exceptions.
    Unwinding,
}

/// How the modules of a case are added to the JIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// As objects, which were compiled beforehand.
    Object,
    /// As objects that are linked on their first call.
    LazyObject,
    /// As modules, each compiled whole when it is needed.
    Module,
    /// As modules, each function of which is compiled on its first call.
    LazyModule,
}

impl Suite {
    /// Tests `linker`, which must link for this process, on the objects of [`LlvmCompiler`].
    pub fn for_linker(linker: Arc<dyn Linker>) -> Self {
        Self::new(linker, LlvmCompiler::new(Target::host(), Level::O2))
    }

    /// Tests `compiler`, which must compile for this process, over an [`ObjectLinker`].
    pub fn for_compiler(compiler: impl Compiler) -> Self {
        Self::new(Arc::new(ObjectLinker::new()), compiler)
    }

    /// Tests the two together.
    pub fn new(linker: Arc<dyn Linker>, compiler: impl Compiler) -> Self {
        Self { linker, compiler: Arc::new(compiler), lacking: Vec::new() }
    }

    /// Skips the cases that need `capability`.
    pub fn without(mut self, capability: Capability) -> Self {
        self.lacking.push(capability);
        self
    }

    /// Runs every case, whatever becomes of the others.
    ///
    /// Each is in a `tracing` span named `conformance`, which tells where a crash or a hang was.
    ///
    /// # Safety
    ///
    /// The code that the compiler and the linker produce is run in this process.
    pub unsafe fn run(&self) -> Report {
        let mut report = Report::default();
        for case in cases::ALL {
            if case.needs.is_some_and(|capability| self.lacking.contains(&capability)) {
                report.skipped.push(case.name);
                continue;
            }
            let failures_before = report.failures.len();
            for route in [Route::Object, Route::LazyObject, Route::Module, Route::LazyModule] {
                let _span = tracing::info_span!("conformance", case = case.name, ?route).entered();
                // SAFETY: the caller's promise.
                let rig = unsafe { Rig::new(self, route) };
                if let Err(cause) = rig.and_then(|rig| case.run(rig)) {
                    report.failures.push(Failure { case: case.name, route, cause });
                }
            }
            if report.failures.len() == failures_before {
                report.passed.push(case.name);
            }
        }
        report
    }
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite").field("lacking", &self.lacking).finish_non_exhaustive()
    }
}

/// What became of each case. It displays as a summary, and a line for each failure.
#[derive(Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct Report {
    /// The cases that passed by every route.
    pub passed: Vec<&'static str>,
    /// Those that need a [`Capability`] that was left out.
    pub skipped: Vec<&'static str>,
    /// The rest, once for each route that failed.
    pub failures: Vec<Failure>,
}

impl Report {
    /// Whether nothing failed.
    pub fn is_success(&self) -> bool {
        self.failures.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (passed, skipped) = (self.passed.len(), self.skipped.len());
        let failed = self.failures.chunk_by(|a, b| a.case == b.case).count();
        write!(f, "{passed} passed, {skipped} skipped, {failed} failed")?;
        self.failures.iter().try_for_each(|failure| write!(f, "\n{failure}"))
    }
}

/// A case that failed by one route.
#[derive(Debug, thiserror::Error)]
#[error("{case} ({route:?}): {cause}")]
#[non_exhaustive]
pub struct Failure {
    /// The case's name, which says what should be so.
    pub case: &'static str,
    /// The route.
    pub route: Route,
    /// What happened instead.
    pub cause: BoxError,
}
