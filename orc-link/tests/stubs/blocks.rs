//! Blocks of stubs, as an executor hands them out.

use std::backtrace::Backtrace;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use orc_core::{Address, Error, Executor, FailureHandler, Lookup, Result, Stubs};
use orc_link::InProcess;

use crate::support::{Jit, NOTE, c, call, call_at, compile};

extern "C" fn double(x: i64) -> i64 {
    2 * x
}

extern "C" fn negate(x: i64) -> i64 {
    -x
}

fn address(function: extern "C" fn(i64) -> i64) -> Address {
    Address::from_ptr(function as *const ())
}

fn block(
    count: usize,
    first_call: impl Fn(usize) -> Result<Address> + Send + Sync + 'static,
) -> Box<dyn Stubs> {
    InProcess::new().create_stubs(count, Arc::new(first_call), FailureHandler::default()).unwrap()
}

#[test]
fn each_stub_of_a_large_block_reports_its_index_once() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let stubs = block(100_000, move |index| {
        log.lock().unwrap().push(index);
        Ok(address(if index % 2 == 0 { double } else { negate }))
    });
    let indices = [0, 1, 511, 512, 65_535, 65_536, 99_999];
    for _ in 0..2 {
        let results = indices.map(|index| call_at(stubs.address(index), 7));
        assert_eq!(results, [14, -7, -7, 14, -7, 14, -7]);
    }
    assert_eq!(*asked.lock().unwrap(), indices);
    drop(stubs);
    assert_eq!(Arc::strong_count(&asked), 1);
}

#[test]
fn code_can_call_through_the_slots() {
    let stubs = block(3, |index| Ok(address(if index == 2 { negate } else { double })));
    let jit = Jit::new();
    jit.add(&c("long through(long (**slots)(long)) { return slots[2](slots[1](5)); }"));
    assert_eq!(call(&jit.lookup("through"), stubs.slot(0).get() as i64), -10);
    // SAFETY: the slot is a pointer, which nothing is changing.
    assert_eq!(unsafe { *stubs.slot(2).as_ptr::<u64>() }, address(negate).get());
}

#[test]
fn a_redirection_wins_over_a_first_call_that_is_under_way() {
    static STUBS: OnceLock<Box<dyn Stubs>> = OnceLock::new();
    let first_call = |index| {
        // SAFETY: the function fits the caller.
        unsafe { STUBS.wait().redirect(index, address(negate)) }.unwrap();
        Ok(address(double))
    };
    let stub = STUBS.get_or_init(|| block(1, first_call)).address(0);
    assert_eq!([call_at(stub, 1), call_at(stub, 2)], [-1, -2]);
}

#[test]
fn impossible_requests_are_errors() {
    // SAFETY: nothing calls it.
    let error = unsafe { block(0, |_| unreachable!()).redirect(0, Address::NULL) }.unwrap_err();
    assert_eq!(error.to_string(), "there is no stub 0 in a block of 0");
    let first_call = Arc::new(|_| unreachable!());
    let huge = InProcess::new().create_stubs(usize::MAX, first_call, FailureHandler::default());
    assert!(huge.err().unwrap().to_string().starts_with("a block holds at most"));
}

#[test]
fn a_backtrace_leads_from_the_first_call_to_its_caller() {
    #[inline(never)]
    fn well_known_caller(stub: Address) -> i64 {
        1 + call_at(stub, 1)
    }
    let trace = Arc::new(OnceLock::new());
    let record = trace.clone();
    let stubs = block(1, move |_| {
        record.get_or_init(Backtrace::force_capture);
        Ok(address(double))
    });
    assert_eq!(well_known_caller(stubs.address(0)), 3);
    assert!(trace.wait().to_string().contains("well_known_caller"), "{}", trace.wait());
}

#[test]
fn a_handlers_panic_unwinds_through_the_callers() {
    let mut jit = Jit::new();
    let notes = jit.notes();
    let handle = |error: &Error| std::panic::resume_unwind(Box::new(error.clone()));
    // SAFETY: the callers allow unwinding.
    jit.on_failure = unsafe { FailureHandler::new(handle) };
    jit.add_lazy_importing(
        &c("long lost(void); long broken(void) { return lost(); }"),
        Lookup::new(),
    );
    let caller = format!(
        "{NOTE} long broken(void);
         static void clean(long *x) {{ note(*x); }}
         long caller(long x) {{ long y __attribute__((cleanup(clean))) = x; return broken(); }}"
    );
    jit.add(&compile("c", &caller, &["-fexceptions"]));
    for attempt in [1, 2] {
        let panic = catch_unwind(AssertUnwindSafe(|| call(&jit.lookup("caller"), attempt)));
        assert!(matches!(panic.unwrap_err().downcast_ref(), Some(Error::Missing { .. })));
        assert_eq!(notes.take(), [attempt]);
    }
}
