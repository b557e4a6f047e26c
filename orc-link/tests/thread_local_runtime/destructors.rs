//! Destructors of thread-local objects.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use orc_core::{
    Address, Code, Executor, ExitScope, Extent, Memory, MemoryRequest, Resource, Segment, Segments,
    ThreadLocalBlock, WeakCode, Write,
};

use crate::access::{Destructor, Variable, block, executor, thread_atexit};
use crate::support::{Worker, alone, in_child, in_key_destructors, on_new_thread};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, event: &str) {
        self.0.lock().unwrap().push(event.into());
    }

    fn noting(&self, event: &'static str) -> impl FnOnce() + Send + use<> {
        let log = self.clone();
        move || log.note(event)
    }

    fn events(&self) -> String {
        self.0.lock().unwrap().join(", ")
    }
}

type Action = Box<dyn FnOnce() + Send + Sync>;

/// Stands for a linked object.
struct Object {
    scope: Box<dyn ExitScope>,
    _variables: Box<dyn ThreadLocalBlock>,
    _memory: Box<u64>,
    log: Log,
    static_destructor: Option<Action>,
}

impl Resource for Object {
    fn adopted(&self, owner: &WeakCode) {
        self.scope.belongs_to(owner.clone());
    }

    fn finalize(&mut self) {
        if let Some(destructor) = self.static_destructor.take() {
            destructor();
        }
        self.log.note("freed");
    }
}

/// An object, its `__dso_handle` and its variable.
fn object_with(
    log: &Log,
    static_destructor: impl FnOnce(u64) -> Option<Action>,
) -> (Code, u64, Variable) {
    let memory = Box::new(0);
    let handle = Address::from_ptr(&raw const *memory);
    // SAFETY: the scope is dropped before the memory.
    let scope = unsafe { executor().exit_scope(handle) }.unwrap();
    let variables = block(8, 8, 1);
    let variable = Variable::first_of(&*variables);
    let object = Object {
        scope,
        _variables: variables,
        _memory: memory,
        log: log.clone(),
        static_destructor: static_destructor(handle.get()),
    };
    (Code::new(object), handle.get(), variable)
}

fn object(log: &Log) -> (Code, u64, Variable) {
    object_with(log, |_| None)
}

fn register_as(name: &str, handle: u64, destructor: impl FnOnce() + 'static) -> c_int {
    extern "C" fn call(closure: *mut c_void) {
        // SAFETY: boxed below, and run once.
        unsafe { Box::from_raw(closure.cast::<Box<dyn FnOnce()>>())() };
    }
    let closure = Box::into_raw(Box::new(Box::new(destructor) as Box<dyn FnOnce()>));
    // SAFETY: `call` gets the closure that it expects.
    unsafe { thread_atexit(name)(call, closure.cast(), handle) }
}

fn register(handle: u64, destructor: impl FnOnce() + 'static) -> c_int {
    register_as("__cxa_thread_atexit", handle, destructor)
}

#[test]
fn they_run_newest_first_among_the_hosts() {
    struct Native(Log);
    impl Drop for Native {
        fn drop(&mut self) {
            self.0.note("host");
        }
    }
    thread_local!(static NATIVE: std::cell::OnceCell<Native> = const { std::cell::OnceCell::new() });

    let log = Log::default();
    let (_code, handle, _) = object(&log);
    on_new_thread(|| {
        assert_eq!(register(handle, log.noting("oldest")), 0);
        NATIVE.with(|native| assert!(native.set(Native(log.clone())).is_ok()));
        let log = log.clone();
        register(handle, move || {
            register(handle, log.noting("nested"));
            log.note("newest");
        });
    });
    assert_eq!(log.events(), "newest, nested, host, oldest");
}

#[test]
fn a_pending_one_keeps_its_code_and_its_copy() {
    // Rust's `std` passes the address of a word that holds the handle.
    for (name, indirect) in [("__cxa_thread_atexit", false), ("__cxa_thread_atexit_impl", true)] {
        let (log, worker) = (Log::default(), Worker::new());
        let (code, handle, variable) = object(&log);
        let passed = if indirect { Address::from_ptr(&raw const handle).get() } else { handle };
        let seen = log.clone();
        let status = worker.run(move || {
            variable.word().replace(42);
            register_as(name, passed, move || seen.note(&variable.word().get().to_string()))
        });
        drop(code);
        assert_eq!((status, log.events().as_str()), (0, ""));
        drop(worker);
        assert_eq!(log.events(), "42, freed");
    }
}

#[test]
fn one_that_nothing_keeps_alive_is_refused() {
    let log = Log::default();
    on_new_thread(|| {
        let (never, refused) = (log.noting("never"), log.clone());
        let (code, ..) = object_with(&log, |handle| {
            Some(Box::new(move || refused.note(&register(handle, never).to_string())))
        });
        drop(code);
        let unclaimed = Box::new(0_u64);
        for handle in [0, 8, Address::from_ptr(&raw const *unclaimed).get()] {
            assert_eq!(register(handle, log.noting("never")), -1);
        }
    });
    assert_eq!(log.events(), "-1, freed");
}

#[test]
fn one_in_jit_memory_does_not_pass_for_the_hosts() {
    // `ud2` on x86-64, and `udf` on AArch64.
    const TRAP: [u8; 4] = [0x0f, 0x0b, 0, 0];
    let request = MemoryRequest::new(Segments::from_fn(|_| Extent { size: 8, align: 8 }));
    let mut memory = executor().allocate(&request).unwrap();
    memory.write(&[Write { segment: Segment::Code, offset: 0, bytes: &TRAP }]).unwrap();
    let [code, handle] = [Segment::Code, Segment::Data].map(|segment| memory.address(segment));
    // SAFETY: the destructor must be refused, and so never runs.
    let status = on_new_thread(|| unsafe {
        let destructor = std::mem::transmute::<*mut u8, Destructor>(code.as_ptr());
        thread_atexit("__cxa_thread_atexit")(destructor, std::ptr::null_mut(), handle.get())
    });
    assert_eq!(status, -1);
}

#[test]
fn the_hosts_own_are_passed_on() {
    static HANDLE: u64 = 0;
    let log = Log::default();
    on_new_thread(|| register(Address::from_ptr(&raw const HANDLE).get(), log.noting("ran")));
    assert_eq!(log.events(), "ran");
}

#[test]
fn one_that_comes_too_late_to_run_does_not_leak_its_code() {
    let log = Log::default();
    let (code, handle, _) = object(&log);
    let late = log.clone();
    on_new_thread(|| {
        in_key_destructors(move |round| {
            assert!(round > 1 || register(handle, late.noting("never")) == 0);
        });
    });
    drop(code);
    assert_eq!(log.events(), "freed");
}

#[test]
fn exit_runs_them_before_static_destructors_which_still_see_the_copy() {
    alone(|| {
        static DIGITS: AtomicI32 = AtomicI32::new(0);
        static VARIABLE: std::sync::OnceLock<Variable> = std::sync::OnceLock::new();
        extern "C" fn static_destructor() {
            let value = VARIABLE.get().unwrap().word().get() as i32;
            // SAFETY: ends the child.
            unsafe { libc::_exit(10 * DIGITS.load(Relaxed) + value) };
        }
        let status = in_child(|| {
            let (_code, handle, variable) = object(&Log::default());
            VARIABLE.get_or_init(|| variable).word().replace(2);
            register(handle, move || DIGITS.store(variable.word().replace(3) as i32, Relaxed));
            // SAFETY: the handler ends the child before any of the parent's handlers run.
            unsafe {
                libc::atexit(static_destructor);
                libc::exit(0)
            }
        });
        assert_eq!(status, 23);
    });
}
