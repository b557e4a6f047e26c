//! What a user asks of a JIT. Each request checks its results, and removes its code even if it fails.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use orc_jit::orc_layers::{Compiler, LlvmCompiler};
use orc_jit::{Builder, Error, Function, IrLibrary, Jit, Level, Module, Object, Out, Tracker};

use crate::programs;

/// No two requests with the same number may run in one JIT at once.
pub(crate) type Request = fn(&Host, i64) -> Result<()>;

pub(crate) const ALL: [(&str, Request); 9] = [
    ("module", module),
    ("state", state),
    ("throw", throw),
    ("object", object),
    ("lazy object", lazy_object),
    ("redirect", redirect),
    ("move up", move_up),
    ("specialise", specialise),
    ("packed call", packed_call),
];

/// How many constructors have run whose destructors have not.
pub(crate) static LIVE: AtomicI64 = AtomicI64::new(0);

/// A JIT with what the programs need of their host.
pub(crate) struct Host {
    pub(crate) jit: Jit,
    library: IrLibrary,
}

/// Code that is removed when this is dropped.
pub(crate) struct Added(Option<Tracker>);

impl From<Tracker> for Added {
    fn from(tracker: Tracker) -> Self {
        Self(Some(tracker))
    }
}

impl Drop for Added {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Tracker::remove);
    }
}

pub(crate) type Unary = Function<extern "C" fn(i64) -> i64>;

impl Host {
    pub(crate) fn new(builder: Builder) -> Result<Self> {
        extern "C" fn count_live(change: i64) {
            LIVE.fetch_add(change, Relaxed);
        }
        extern "C-unwind" fn panic_with(payload: i64) {
            resume_unwind(Box::new(payload));
        }
        let jit = builder.build()?;
        jit.define_function("count_live", count_live as extern "C" fn(i64))?;
        jit.define_function("panic_with", panic_with as extern "C-unwind" fn(i64))?;
        Ok(Self { jit, library: IrLibrary::new([programs::library()?])? })
    }

    pub(crate) fn add(&self, module: Module) -> Result<Added> {
        // SAFETY: the programs' constructors and destructors only count.
        Ok(Added::from(unsafe { self.jit.add_module(module) }?))
    }

    pub(crate) fn unary(&self, stem: &str, id: i64) -> orc_jit::Result<Unary> {
        // SAFETY: the programs' functions of one number take any that is small enough.
        unsafe { self.jit.function(format!("{stem}{id}")) }
    }

    /// Calls `value{id}` before and after its removal, or only after.
    fn call_and_remove(&self, added: Added, id: i64) -> Result<()> {
        let function = self.unary("value", id)?;
        if id % 2 == 0 {
            check(&function, id)?;
        }
        drop(added);
        check(&function, id)?;
        match self.unary("value", id) {
            Err(Error::Missing { .. }) => Ok(()),
            found => anyhow::bail!("found {:?} after its removal", found?),
        }
    }
}

/// Checks that `function` does what `value{id}` should.
pub(crate) fn check(function: &Unary, id: i64) -> Result<()> {
    expect(function.call(id % 100), programs::value(id, id % 100))
}

fn expect(found: i64, expected: i64) -> Result<()> {
    ensure!(found == expected, "the result is {found}, not {expected}");
    Ok(())
}

fn compile(host: &Host, module: Module) -> Result<Object> {
    Ok(LlvmCompiler::new(host.jit.target().clone(), Level::O0).compile(module)?)
}

fn module(host: &Host, id: i64) -> Result<()> {
    host.call_and_remove(host.add(programs::plain(id)?)?, id)
}

fn state(host: &Host, id: i64) -> Result<()> {
    host.call_and_remove(host.add(programs::stateful(id)?)?, id)
}

fn throw(host: &Host, id: i64) -> Result<()> {
    let added = host.add(programs::throwing(id)?)?;
    let mut mark = -1;
    // SAFETY: that is the function's type, and `mark` outlives the call.
    let outcome = unsafe {
        let guard: Function<unsafe extern "C-unwind" fn(*mut i64)> =
            host.jit.function(format!("guard{id}"))?;
        catch_unwind(AssertUnwindSafe(|| guard.call(&raw mut mark)))
    };
    let payload = outcome.err().and_then(|payload| payload.downcast_ref().copied());
    ensure!((payload, mark) == (Some(id), id), "the panic had {payload:?}, and left {mark}");
    host.call_and_remove(added, id)
}

fn object(host: &Host, id: i64) -> Result<()> {
    let object = compile(host, programs::stateful(id)?)?;
    // SAFETY: its constructor and destructor only count.
    host.call_and_remove(Added::from(unsafe { host.jit.add_object(object) }?), id)
}

fn lazy_object(host: &Host, id: i64) -> Result<()> {
    let object = compile(host, programs::throwing(id)?)?;
    // SAFETY: it has no constructors.
    host.call_and_remove(Added::from(unsafe { host.jit.add_lazy_object(object) }?), id)
}

fn redirect(host: &Host, id: i64) -> Result<()> {
    let name = format!("switch{id}");
    let (switch, tracker) = host.jit.add_redirectable(&*name)?;
    let _added = [tracker.into(), host.add(programs::forwarding(id, &name)?)?];
    let forward = host.unary("forward", id)?;
    // No other request has a negative number.
    for version in [-2 * id - 1, -2 * id - 2] {
        let target = host.add(programs::plain(version)?)?;
        // SAFETY: the target has the type that `forward` calls it by.
        unsafe { switch.redirect(host.unary("value", version)?.symbol()) }?;
        drop(target);
        check(&forward, version)?;
    }
    Ok(())
}

fn move_up(host: &Host, id: i64) -> Result<()> {
    let added = host.add(programs::plain(id)?)?;
    check(&host.unary("value", id)?, id)?;
    if let Some(layer) = host.jit.lazy_layer() {
        layer.move_up(format!("value{id}"))?;
    }
    host.call_and_remove(added, id)
}

/// Threads often ask for equal units at once, which then share their code.
fn specialise(host: &Host, id: i64) -> Result<()> {
    let (term, factor) = (id % 2, id % 3 + 1);
    let mut unit = host.library.specialize("query")?;
    unit.add_module(programs::plain(term)?)?;
    unit.clone_function("scaled", "query")?;
    unit.replace_calls("query", "term", &*format!("value{term}"))?;
    unit.fix_argument("query", 1, factor)?;
    unit.register("query")?;
    // SAFETY: the unit only computes, and that is its function's type.
    let query: Function<extern "C" fn(i64, i64) -> i64> =
        unsafe { host.jit.add_specialization(unit.finalize()?)?.function("query") }?;
    expect(query.call(id, 0), programs::value(term, id) * factor)
}

fn packed_call(host: &Host, id: i64) -> Result<()> {
    let added = host.add(programs::plain(id)?)?;
    let function = host.jit.packed(format!("value{id}"))?;
    drop(added);
    let mut result = 0_i64;
    // SAFETY: those are the function's types.
    unsafe { function.call((7_i64, Out(&mut result))) }?;
    expect(result, programs::value(id, 7))
}
