//! What is tested.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use orc_core::{Address, BoxError, Error, Interface, Object, Resource, Tracker};
use orc_layers::Module;

use super::Capability::{self, *};
use super::rig::Rig;

type Outcome = Result<(), BoxError>;

pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) needs: Option<Capability>,
    body: Body,
}

enum Body {
    /// Modules with a line of `; ---` between them, whose function `check` returns 42.
    Program(&'static str),
    Steps(fn(Rig) -> Outcome),
}

macro_rules! program {
    ($file:literal, $name:literal) => {
        Case { name: $name, needs: None, body: Body::Program(include_str!($file)) }
    };
}

pub(super) const ALL: &[Case] = &[
    program!("programs/code.ll", "jump tables, constant pools and library calls work"),
    program!("programs/data.ll", "variables have their values and alignment"),
    program!("programs/host.ll", "the host's functions and variables are reached"),
    program!("programs/modules.ll", "modules share globals and keep their locals apart"),
    program!("programs/cycle.ll", "modules can need each other"),
    program!("programs/weak.ll", "a weak definition gives way, in its own module too"),
    program!("programs/absent.ll", "a weak reference to nothing is null"),
    program!("programs/common.ll", "common symbols are merged").needing(CommonSymbols),
    program!("programs/constructors.ll", "constructors run by priority").needing(Constructors),
    #[cfg(target_os = "linux")]
    program!("programs/indirect.ll", "a resolver chooses a function").needing(IndirectFunctions),
    program!("programs/thread_locals.ll", "each thread has its own copy").needing(ThreadLocals),
    program!("programs/unwinding.ll", "backtraces and exceptions pass").needing(Unwinding),
    steps(interfaces_agree, "an object's interface is its module's"),
    steps(missing_symbol, "a missing symbol is an error that names it"),
    steps(broken_promise, "a symbol that is promised and not defined is an error"),
    steps(bad_object, "a damaged object is an error"),
    steps(bad_module, "a module that cannot be compiled is an error"),
    steps(redefinition, "a removed name can be defined again"),
    steps(lifetime, "a handle keeps what its code uses, and then lets go"),
    steps(freed_cycle, "modules that need each other are freed"),
    steps(destructors, "destructors run when the code is freed").needing(Constructors),
    steps(threads, "threads can add and call at once"),
];

const fn steps(steps: fn(Rig) -> Outcome, name: &'static str) -> Case {
    Case { name, needs: None, body: Body::Steps(steps) }
}

impl Case {
    const fn needing(self, capability: Capability) -> Self {
        Self { needs: Some(capability), ..self }
    }

    pub(super) fn run(&self, rig: Rig) -> Outcome {
        match self.body {
            Body::Program(text) => program(&rig, text),
            Body::Steps(steps) => steps(rig),
        }
    }
}

fn require(is_so: bool, otherwise: &str) -> Outcome {
    if is_so { Ok(()) } else { Err(otherwise.into()) }
}

fn returning(name: &str, value: i64) -> String {
    format!("define i64 @{name}() {{ ret i64 {value} }}")
}

fn program(rig: &Rig, text: &str) -> Outcome {
    static VARIABLE: i64 = 30;
    extern "C" fn add(a: i64, b: i64) -> i64 {
        a + b
    }
    rig.jit.define_function("host_add", add as extern "C" fn(i64, i64) -> i64)?;
    // SAFETY: it is static, and only read.
    unsafe { rig.jit.define_data("host_variable", Address::from_ptr(&VARIABLE))? };
    text.split("; ---").try_for_each(|module| rig.add(module).map(drop))?;
    rig.function("check")?.expect(42)
}

fn interfaces_agree(rig: Rig) -> Outcome {
    const IR: &str = "
        @variable = global i64 1
        @weak_variable = weak global i64 2
        @local = internal global i64 3
        declare i64 @import(ptr)
        define i64 @function() { %result = call i64 @import(ptr @local) ret i64 %result }
        define weak i64 @weak_function() { ret i64 4 }
        define hidden i64 @hidden_function() { ret i64 5 }";
    let flags = |interface: Interface| -> BTreeMap<_, _> {
        interface.symbols().iter().map(|symbol| (symbol.name.clone(), symbol.flags)).collect()
    };
    let promised = flags(Module::parse(IR)?.interface()?);
    let defined = flags(rig.linker.interface(&rig.compile(IR)?)?);
    require(defined == promised, &format!("it is {defined:?}, not {promised:?}"))
}

fn missing_symbol(rig: Rig) -> Outcome {
    rig.add(
        "declare i64 @nowhere()
         define i64 @check() { %result = call i64 @nowhere() ret i64 %result }",
    )?;
    match rig.function("check").and_then(|check| check.call()) {
        Err(Error::Missing { names, .. }) if *names == ["nowhere".into()] => Ok(()),
        other => Err(format!("the outcome is {other:?}").into()),
    }
}

fn broken_promise(rig: Rig) -> Outcome {
    rig.add_promising("promised", rig.compile(&returning("other", 1))?)?;
    require(rig.jit.lookup("promised").is_err(), "the symbol was found")
}

fn bad_object(rig: Rig) -> Outcome {
    let whole = rig.compile(&returning("whole", 1))?.bytes().clone();
    let half = whole.slice(..whole.len() / 2);
    for (name, bytes) in [("empty", "".into()), ("text", "not an object".into()), ("half", half)] {
        let object = Object::new(name, bytes);
        require(rig.linker.interface(&object).is_err(), &format!("{name} has an interface"))?;
        rig.add_promising(name, object)?;
        match rig.jit.lookup(name) {
            Err(Error::Failed { .. }) => {}
            other => return Err(format!("linking {name} gives {other:?}").into()),
        }
    }
    Ok(())
}

fn bad_module(rig: Rig) -> Outcome {
    const IR: &str = r#"define i64 @bad() { call void asm sideeffect "nonsense", ""() ret i64 1 }"#;
    match rig.add(IR).and_then(|_| rig.function("bad")?.call()) {
        Err(Error::Failed { .. }) => {}
        other => return Err(format!("the outcome is {other:?}").into()),
    }
    // The compiler must be none the worse for it.
    Ok(rig.compile(&returning("good", 1)).map(drop)?)
}

fn redefinition(rig: Rig) -> Outcome {
    let tracker = rig.add(&returning("version", 1))?;
    let old = rig.function("version")?;
    tracker.remove();
    require(rig.jit.lookup("version").is_err(), "the name outlived its removal")?;
    rig.add(&returning("version", 2))?;
    rig.function("version")?.expect(2)?;
    old.expect(1)
}

/// A variable, which hangs up its channel when the JIT lets go of it.
struct Watched {
    _value: Arc<AtomicI64>,
    _alive: mpsc::Sender<()>,
}

impl Resource for Watched {}

/// Runs `modules`, whose `check` returns 42, after all has been removed. Returns the last value of
/// their import `watched`, which starts as 42 too.
fn outlive_removal(rig: Rig, modules: &[&str]) -> Result<i64, BoxError> {
    /// For a linker that has threads of its own to finish with the code.
    const PATIENCE: Duration = Duration::from_secs(1);
    let (value, (alive, watch)) = (Arc::new(AtomicI64::new(42)), mpsc::channel());
    let owner = Watched { _value: Arc::clone(&value), _alive: alive };
    // SAFETY: `value` outlives all the code, unless that is kept, and then `owner` is kept with it.
    let variable =
        unsafe { rig.add_variable("watched", Address::from_ptr(value.as_ptr()), owner)? };
    let trackers = modules.iter().map(|ir| rig.add(ir)).collect::<Result<Vec<_>, _>>()?;
    let check = rig.function("check")?;
    check.expect(42)?;
    trackers.into_iter().chain([variable]).for_each(Tracker::remove);
    drop(rig);
    let is_kept = watch.try_recv() == Err(mpsc::TryRecvError::Empty);
    require(is_kept, "an import was freed before the code that uses it")?;
    check.expect(42)?;
    drop(check);
    let is_freed = watch.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Disconnected);
    require(is_freed, "an import outlived the last handle")?;
    Ok(value.load(SeqCst))
}

const READER: &str = "
    @watched = external global i64
    define i64 @check() { %value = load i64, ptr @watched ret i64 %value }";

fn lifetime(rig: Rig) -> Outcome {
    outlive_removal(rig, &[READER]).map(drop)
}

fn freed_cycle(rig: Rig) -> Outcome {
    const THERE: &str = "
        @watched = external global i64
        declare i64 @back()
        define i64 @check() { %value = call i64 @back() ret i64 %value }
        define i64 @read() { %value = load i64, ptr @watched ret i64 %value }";
    const BACK: &str = "
        declare i64 @read()
        define i64 @back() { %value = call i64 @read() ret i64 %value }";
    outlive_removal(rig, &[THERE, BACK]).map(drop)
}

fn destructors(rig: Rig) -> Outcome {
    const DESTRUCTOR: &str = "
        @llvm.global_dtors = appending global [1 x { i32, ptr, ptr }]
            [{ i32, ptr, ptr } { i32 65535, ptr @finish, ptr null }]
        define internal void @finish() { atomicrmw add ptr @watched, i64 1 seq_cst ret void }";
    let runs = outlive_removal(rig, &[&format!("{READER}{DESTRUCTOR}")])? - 42;
    require(runs == 1, &format!("the destructor ran {runs} times"))
}

fn threads(rig: Rig) -> Outcome {
    rig.add(&returning("shared", 1))?;
    let add_and_call = |number: i64| {
        rig.add(&format!(
            "declare i64 @shared()
             define i64 @f{number}() {{
               %one = call i64 @shared()
               %sum = add i64 %one, {number}
               ret i64 %sum
             }}"
        ))?;
        rig.function(&format!("f{number}"))?.expect(number + 1)
    };
    thread::scope(|scope| {
        let start = |first| {
            let work = move || (first..first + 4).try_for_each(add_and_call);
            thread::Builder::new().spawn_scoped(scope, work)
        };
        let threads = [0, 10, 20, 30].map(start);
        threads.into_iter().try_for_each(|thread| thread?.join().unwrap_or(Err("a panic".into())))
    })
}
