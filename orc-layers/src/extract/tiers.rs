//! The changes to a piece that is called through stubs: counting its runs, and skipping the stubs.
//!
//! Globals are known by their names in the IR. Those that are declared here must be new to it.

use orc_core::{Name, Result};

use crate::Module;

/// Another way for a call to reach its callee.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Via {
    /// The function of this name, which is declared with the callee's type.
    Function(Name),
    /// The pointer in the variable of this name, which another thread may change at any time.
    Slot(Name),
}

/// Has the calls to each of these functions go another way. Other uses keep its address, and a
/// function that the piece lacks is passed over.
///
/// # Errors
///
/// Those of [`Module::with_raw`].
pub fn reroute_calls(piece: &mut Module, callees: &[(Name, Via)]) -> Result<()> {
    piece.edit(|ir| {
        for (callee, via) in callees {
            ir.find_function(callee).inspect(|callee| callee.reroute_calls(via));
        }
    })
}

/// Has `function`, if the piece defines it, call `tick(&counter)` on entry and in each iteration of
/// a loop. One call is the least that can be added to the code generator's work.
///
/// # Errors
///
/// Those of [`Module::with_raw`].
pub fn count_runs(piece: &mut Module, function: &Name, tick: &Name, counter: &Name) -> Result<()> {
    piece.edit(|ir| {
        if let Some(function) = ir.find_function(function).filter(|it| it.has_body()) {
            ir.count_runs(function, tick, counter);
        }
    })
}
