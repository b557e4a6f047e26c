use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use orc_core::{Address, Allocation, Executor, ExitScope, Memory, Segment};
use orc_link::InProcess;

use crate::support::*;

type Handler = extern "C-unwind" fn(usize);
type AtExit = extern "C" fn(Handler, usize, u64) -> c_int;

/// More handlers than the executor hands to the C library.
const MANY: usize = 10_000;

struct Object {
    scope: Box<dyn ExitScope>,
    memory: Box<dyn Allocation>,
}

impl Object {
    fn new() -> Self {
        let executor = InProcess::new();
        let memory = executor.allocate(&request(0, 0, 8)).unwrap();
        // SAFETY: the scope is dropped first.
        let scope = unsafe { executor.exit_scope(memory.address(Segment::Data)) }.unwrap();
        Self { scope, memory }
    }

    fn handle(&self) -> u64 {
        self.memory.address(Segment::Data).get()
    }

    fn at_exit(&self, handler: Handler, argument: usize) {
        at_exit(handler, argument, self.handle());
    }
}

/// # Safety
///
/// `F` must be the function's type.
unsafe fn from_process<F>(name: &str) -> F {
    // SAFETY: as the caller promises.
    unsafe { function(address_of(&*InProcess::new().process(), name)) }
}

fn at_exit(handler: Handler, argument: usize, handle: u64) {
    // SAFETY: that is its type.
    static AT_EXIT: std::sync::LazyLock<AtExit> =
        std::sync::LazyLock::new(|| unsafe { from_process("__cxa_atexit") });
    assert_eq!(AT_EXIT(handler, argument, handle), 0);
}

thread_local! {
    static LOG: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

extern "C-unwind" fn log(value: usize) {
    LOG.with_borrow_mut(|log| log.push(value));
}

extern "C-unwind" fn print(value: usize) {
    print!("<{value}>");
    std::io::Write::flush(&mut std::io::stdout()).unwrap();
}

extern "C-unwind" fn ignore(_: usize) {}

/// What the test's own process prints through [`print`], up to its exit.
fn printed(body: impl FnOnce()) -> Option<Vec<usize>> {
    let output = launch(&[], body)?;
    assert!(output.status.success(), "{}", text_of(&output));
    let text = text_of(&output);
    Some(text.split('<').filter_map(|part| part.split_once('>')?.0.parse().ok()).collect())
}

#[test]
fn a_scope_runs_its_own_handlers_newest_first() {
    extern "C" fn destructor() {
        log(0);
    }
    for count in [3, MANY] {
        let (first, second) = (Object::new(), Object::new());
        // SAFETY: the function is harmless.
        unsafe { first.scope.defer(Address::from_ptr(destructor as *const ())) }.unwrap();
        first.scope.confirm().unwrap();
        for value in 1..count {
            first.at_exit(log, value);
            second.at_exit(log, count + value);
        }
        drop(first);
        assert!(LOG.take().into_iter().eq((0..count).rev()));
        drop(second);
        assert!(LOG.take().into_iter().eq((count + 1..2 * count).rev()));
    }
}

#[test]
fn a_handler_may_add_another_or_panic() {
    extern "C-unwind" fn add_and_panic(handle: usize) {
        at_exit(log, 2, handle as u64);
        std::panic::resume_unwind(Box::new(()));
    }
    for earlier in [0, MANY] {
        let object = Object::new();
        (0..earlier).for_each(|_| object.at_exit(ignore, 0));
        object.at_exit(log, 1);
        object.at_exit(add_and_panic, object.handle() as usize);
        drop(object);
        assert_eq!(LOG.take(), [2, 1]);
    }
}

#[test]
fn at_exit_handlers_run_once_in_order_among_the_hosts() {
    extern "C-unwind" fn drop_object(object: usize) {
        // SAFETY: this is the box below.
        drop(unsafe { Box::from_raw(Address::new(object as u64).as_ptr::<Object>()) });
    }
    let order = printed(|| {
        let (kept, gone) = (Box::leak(Box::new(Object::new())), Object::new());
        at_exit(drop_object, (&raw mut *kept).expose_provenance(), 0);
        kept.at_exit(print, 1);
        at_exit(print, 2, 0);
        gone.at_exit(print, 3);
        kept.at_exit(print, 4);
        drop(gone);
        (0..MANY).for_each(|_| kept.at_exit(ignore, 0));
        at_exit(print, 5, 0);
        kept.at_exit(print, 6);
        kept.at_exit(print, 7);
        at_exit(print, 8, 0);
    });
    assert!(order.as_ref().is_none_or(|order| order == &[3, 8, 7, 6, 5, 4, 2, 1]), "{order:?}");
}

#[test]
fn quick_exit_and_fork_handlers_go_with_their_scope() {
    extern "C" fn one() {
        print(1);
    }
    extern "C" fn two() {
        print(2);
    }
    let order = printed(|| {
        let (gone, kept) = (Object::new(), Object::new());
        // SAFETY: these are the functions' types.
        unsafe {
            type Plain = extern "C" fn();
            let quick = from_process::<extern "C" fn(Plain, u64) -> c_int>("__cxa_at_quick_exit");
            let fork = from_process::<extern "C" fn(Plain, usize, usize, u64) -> c_int>(
                "__register_atfork",
            );
            for (handler, object) in [(one as Plain, &gone), (two, &kept)] {
                assert_eq!(
                    (quick(handler, object.handle()), fork(handler, 0, 0, object.handle())),
                    (0, 0)
                );
            }
            drop(gone);
            in_child(|| ());
            from_process::<extern "C" fn(c_int)>("quick_exit")(0);
        }
    });
    assert!(order.as_ref().is_none_or(|order| order == &[2, 2]), "{order:?}");
}

#[test]
fn memory_stays_flat_while_new_scopes_overlap_old_ones() {
    alone(|| {
        let mut window = VecDeque::new();
        let mut run = |rounds| {
            for _ in 0..rounds {
                window.push_back(Object::new());
                window[window.len() - 1].at_exit(ignore, 0);
                window.drain(..window.len().saturating_sub(10));
            }
            resident_bytes()
        };
        let warm = run(MANY);
        // A C library that kept every entry would have grown by 1.2 MiB.
        assert!(run(4 * MANY) < warm + MIB / 4);
    });
}

#[test]
fn a_child_can_use_scopes_whatever_other_threads_were_doing() {
    alone(|| {
        let done = std::sync::atomic::AtomicBool::new(false);
        let use_scope = || Object::new().at_exit(ignore, 0);
        use_scope();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Relaxed) {
                    use_scope();
                }
            });
            let child = || {
                // SAFETY: this only ends a child that hangs.
                unsafe { libc::alarm(20) };
                use_scope();
            };
            let outcome = std::panic::catch_unwind(|| (0..200).for_each(|_| in_child(child)));
            done.store(true, Relaxed);
            outcome.unwrap();
        });
    });
}
