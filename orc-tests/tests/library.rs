//! The facade as a library: handles, removal, failures and the process around it.

use std::ffi::c_void;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use orc_jit::{Address, Error, FunctionError, Input, Jit, Module, Object, Tracker};
use orc_tests::Fixture;

type Nullary = extern "C" fn() -> i64;

/// Arenas are shared by the process, so a test that looks at addresses needs it to itself.
fn alone() -> MutexGuard<'static, ()> {
    static PROCESS: Mutex<()> = Mutex::new(());
    PROCESS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn compile(sources: &str) -> Fixture {
    Fixture::new(sources).build("for file in *.c*; do $CC -c $file; done")
}

fn add(jit: &Jit, fixture: &Fixture, name: &str) -> Tracker {
    // SAFETY: the fixtures are harmless.
    unsafe { jit.add_object(Object::new(name, fixture.read(name))) }.unwrap()
}

fn add_ir(jit: &Jit, name: &str, text: &str) -> Result<Tracker, Error> {
    // SAFETY: as are the modules.
    unsafe { jit.add_module(Module::from_bytes(name, text.to_owned())?) }
}

fn call(jit: &Jit, name: &str) -> Result<i64, Error> {
    // SAFETY: the tests ask only for functions of this type.
    Ok(unsafe { jit.function::<Nullary>(name) }?.call())
}

fn address(jit: &Jit, name: &str) -> Address {
    jit.lookup(name).unwrap().address().unwrap()
}

/// The permissions of the mapping that holds `address`.
fn permissions(address: Address) -> String {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let found = maps.lines().find_map(|line| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        (start..end).contains(&address.get()).then(|| rest[..3].to_owned())
    });
    found.unwrap()
}

/// Events that compiled code reports, as the digits of one number.
static LOG: AtomicI64 = AtomicI64::new(0);

extern "C" fn record(digit: i64) {
    LOG.store(LOG.load(SeqCst) * 10 + digit, SeqCst);
}

fn recording_jit() -> Jit {
    LOG.store(0, SeqCst);
    let jit = Jit::new().unwrap();
    jit.define_function("record", record as extern "C" fn(i64)).unwrap();
    jit
}

const CYCLE: &str = "
//- even.c
void record(long); long odd(long);
long even(long n) { return n ? odd(n - 1) : 1; }
long answer(void) { return 41 + even(10); }
__attribute__((constructor)) static void up(void) { record(1); }
__attribute__((destructor)) static void down(void) { record(8 + odd(1)); }
//- odd.c
void record(long); long even(long);
long odd(long n) { return n ? even(n - 1) : 0; }
__attribute__((constructor)) static void up(void) { record(2); }
__attribute__((destructor)) static void down(void) { record(7 + even(2)); }";

#[test]
fn a_handle_outlives_removal_and_the_jit_and_takes_the_memory_with_it() {
    let (_alone, fixture) = (alone(), compile(CYCLE));
    let load = || {
        let jit = recording_jit();
        let trackers = ["even.o", "odd.o"].map(|name| add(&jit, &fixture, name));
        // SAFETY: that is its type.
        let answer = unsafe { jit.function::<Nullary>("answer") }.unwrap();
        trackers.into_iter().for_each(Tracker::remove);
        assert!(matches!(jit.lookup("answer"), Err(Error::Missing { .. })));
        answer
    };
    let first = load();
    let place = first.symbol().address();
    assert_ne!(load().symbol().address(), place, "the memory is still in use");

    LOG.store(0, SeqCst);
    assert_eq!(std::thread::spawn(move || first.call()).join().unwrap(), 42);
    assert_eq!(LOG.load(SeqCst), 89, "each destructor ran once, while all the cycle was there");
    assert_eq!(load().symbol().address(), place, "the memory was given back");
}

#[test]
fn constructors_run_dependencies_first_and_destructors_last() {
    let _alone = alone();
    let fixture = compile(
        "//- user.c
        void record(long); long base(void);
        long user(void) { return base(); }
        __attribute__((constructor)) static void up(void) { record(1); }
        __attribute__((destructor)) static void down(void) { record(4); }
        //- base.c
        void record(long);
        long base(void) { return 7; }
        __attribute__((constructor)) static void up(void) { record(2); }
        __attribute__((destructor)) static void down(void) { record(5); }
        //- unused.c
        void record(long);
        __attribute__((constructor)) static void up(void) { record(3); }",
    );
    let jit = recording_jit();
    let [user, base, _unused] =
        ["user.o", "base.o", "unused.o"].map(|name| add(&jit, &fixture, name));
    assert_eq!(LOG.load(SeqCst), 0);
    assert_eq!((call(&jit, "user").unwrap(), LOG.load(SeqCst)), (7, 213));
    base.remove();
    assert_eq!((call(&jit, "user").unwrap(), LOG.load(SeqCst)), (7, 213));
    user.remove();
    assert_eq!(LOG.load(SeqCst), 21345);
}

#[test]
fn a_backtrace_crosses_an_object_in_the_hole_of_a_removed_one() {
    let _alone = alone();
    let relay = |name: &str, padding: u32| {
        format!(
            "//- {name}.c\nlong {name}(long (*next)(void)) {{
                volatile char frame[{padding}]; frame[0] = 1; return next() + frame[0] - 1; }}\n"
        )
    };
    let names = [("before", 8), ("removed", 24), ("after", 40), ("newcomer", 104)];
    let fixture = compile(&names.map(|(name, padding)| relay(name, padding)).concat());
    let jit = Jit::new().unwrap();
    let [_, (removed, hole), _] = ["before", "removed", "after"]
        .map(|name| (add(&jit, &fixture, &format!("{name}.o")), address(&jit, name)));
    let depth = |name| {
        extern "C" fn frames() -> i64 {
            let mut buffer = [std::ptr::null_mut::<c_void>(); 128];
            // SAFETY: that is the length of the buffer.
            unsafe { libc::backtrace(buffer.as_mut_ptr(), 128) }.into()
        }
        // SAFETY: that is the type of every relay.
        let relay = unsafe { jit.function::<extern "C" fn(Nullary) -> i64>(name) }.unwrap();
        relay.call(frames) - frames()
    };
    let expected = depth("removed");
    assert!(expected > 0, "the backtrace went through to the test's own callers");

    removed.remove();
    add(&jit, &fixture, "newcomer.o");
    assert_eq!(address(&jit, "newcomer"), hole);
    assert_eq!(["before", "newcomer", "after"].map(depth), [expected; 3]);
}

#[test]
fn code_and_constants_are_not_writable_and_data_is_not_executable() {
    let _alone = alone();
    let fixture = compile(
        "//- small.c
        long variable = 1; const long constant = 2; long *const pointer = &variable;
        long function(void) { return 3; }
        //- large.c
        const char table[100000] = {1};",
    );
    let jit = Jit::new().unwrap();
    let _trackers = ["small.o", "large.o"].map(|name| add(&jit, &fixture, name));
    let found = ["function", "constant", "pointer", "table", "variable"];
    let found = found.map(|name| permissions(address(&jit, name)));
    assert_eq!(found, ["r-x", "r-x", "r-x", "r--", "rw-"]);
}

#[test]
fn the_host_is_reached_from_afar_and_neighbours_directly() {
    let _alone = alone();
    static FAR: AtomicI64 = AtomicI64::new(30);
    let fixture = compile(
        "//- caller.c
        extern long far_data, near_data; void record(long); long near(void);
        long sum(void) { record(5); return far_data + near_data; }
        long jump(void) { return near(); }
        long *load(void) { return &near_data; }
        //- near.c
        long near_data = 12; long near(void) { return 1; }",
    );
    let jit = recording_jit();
    // SAFETY: it is static.
    unsafe { jit.define_data("far_data", Address::from_ptr(&FAR)) }.unwrap();
    let _trackers = ["caller.o", "near.o"].map(|name| add(&jit, &fixture, name));
    for host in [Address::from_ptr(&FAR), address(&jit, "record")] {
        assert!(address(&jit, "sum").get().abs_diff(host.get()) > 1 << 32);
    }
    assert_eq!((call(&jit, "sum").unwrap(), LOG.load(SeqCst)), (42, 5));

    if cfg!(target_arch = "x86_64") {
        let target = |function, opcode: &[u8]| {
            let end = address(&jit, function) + opcode.len() as u64 + 4;
            // SAFETY: each function starts with the instruction that is expected here.
            let code = unsafe { address(&jit, function).as_ptr::<[u8; 8]>().read() };
            let displacement = code.strip_prefix(opcode).unwrap().first_chunk().unwrap();
            end + i64::from(i32::from_le_bytes(*displacement)).cast_unsigned()
        };
        assert_eq!(target("jump", &[0xe9]), address(&jit, "near"), "no stub");
        assert_eq!(target("load", &[0x48, 0x8d, 0x05]), address(&jit, "near_data"), "no GOT");
    }
}

#[test]
fn the_jit_goes_on_after_every_kind_of_failure() {
    let _alone = alone();
    let jit = Jit::new().unwrap();
    let function = |body: &str| format!("define i64 @f() {{\n{body}\nret i64 0\n}}");
    let failures = [
        (function("%a = add i32 %b, 1\n%b = add i32 1, 1"), "dominate"),
        (function("call void asm sideeffect \"frobnicate\", \"\"()"), "frobnicate"),
        (function("call void @llvm.riscv.pause()"), "llvm.riscv.pause"),
        (format!("target triple = \"riscv64-linux-gnu\"\n{}", function("")), "riscv64"),
        (format!("declare void @absent()\n{}", function("call void @absent()")), "absent"),
    ];
    for (number, (text, cause)) in (0..).zip(failures) {
        let error = add_ir(&jit, "bad.ll", &text).and_then(|_| call(&jit, "f")).unwrap_err();
        let message = error.to_string();
        assert!(message.contains("bad.ll") && message.contains(cause), "{message}");

        // The failed definition is in nobody's way.
        let good = format!("define i64 @f() {{ ret i64 {number} }}");
        let tracker = add_ir(&jit, "good.ll", &good).unwrap();
        assert_eq!(call(&jit, "f").unwrap(), number);
        tracker.remove();
    }
}

#[test]
fn a_failed_link_leaves_no_memory_and_runs_nothing() {
    let _alone = alone();
    let fixture = compile(&format!("{CYCLE}\n//- probe.c\nlong probe(void) {{ return 1; }}"))
        .with("//- odd.s\n.globl odd\nodd: movw $even, %ax\nret")
        .build("$CC -c odd.s -o broken.o");
    let probe = || {
        let jit = Jit::new().unwrap();
        add(&jit, &fixture, "probe.o");
        address(&jit, "probe")
    };
    let jit = recording_jit();
    add(&jit, &fixture, "even.o");
    add(&jit, &fixture, "broken.o");
    let free = probe();
    let message = call(&jit, "answer").unwrap_err().to_string();
    assert!(message.contains("broken.o") && message.contains("`even`"), "{message}");
    assert_eq!((probe(), LOG.load(SeqCst)), (free, 0));
}

#[test]
fn a_handle_of_the_wrong_type_is_refused() {
    let _alone = alone();
    let jit = Jit::new().unwrap();
    add_ir(&jit, "m.ll", "@data = global i64 0\ndefine double @half(i32 %x) { ret double 0.5 }")
        .unwrap();
    let refusal = |name| call(&jit, name).unwrap_err();
    assert!(matches!(refusal("data").cause(), Some(FunctionError::NotAFunction)));
    assert_eq!(
        refusal("half").to_string(),
        "half: the function's type is fn(i32) -> f64, not fn() -> i64"
    );
    assert!(matches!(refusal("labs"), Error::Missing { .. }), "the process is not searched");
    // SAFETY: that is its type.
    assert_eq!(unsafe { jit.function::<extern "C" fn(u32) -> f64>("half") }.unwrap().call(1), 0.5);
}

#[test]
fn an_archive_gives_up_members_as_they_are_needed() {
    let _alone = alone();
    let fixture = compile(CYCLE).build("$CC -c -emit-llvm odd.c; $AR rcS lib.a even.o odd.bc");
    let Input::Archive(archive) = Input::open(fixture.path("lib.a")).unwrap() else { panic!() };
    let jit = recording_jit();
    // SAFETY: the fixture is harmless.
    unsafe { jit.add_archive(archive) }.unwrap();
    assert!(!jit.session().dump().contains("odd"));
    assert_eq!((call(&jit, "answer").unwrap(), LOG.load(SeqCst)), (42, 12));
}

#[test]
fn both_sides_of_a_fork_go_on_compiling_with_their_workers() {
    let _alone = alone();
    let jit = Jit::new().unwrap();
    // The two callees are needed at once, so a worker takes one.
    let sum_of = |prefix: &str, value: i64| {
        for callee in ["a", "b"] {
            add_ir(&jit, callee, &format!("define i64 @{prefix}{callee}() {{ ret i64 {value} }}"))?;
        }
        let caller = format!(
            "declare i64 @{prefix}a() declare i64 @{prefix}b() define i64 @{prefix}() {{
             %a = call i64 @{prefix}a() %b = call i64 @{prefix}b() %s = add i64 %a, %b ret i64 %s }}"
        );
        add_ir(&jit, "caller", &caller).and_then(|_| call(&jit, prefix))
    };
    assert_eq!(sum_of("before", 1).unwrap(), 2);
    // SAFETY: the child uses only the JIT, and leaves without running the harness's code.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(sum_of("after", 20).map_or(1, |sum| sum as i32));
        }
        assert_eq!(sum_of("after", 3).unwrap(), 6);
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert_eq!((libc::WIFEXITED(status), libc::WEXITSTATUS(status)), (true, 40));
    }
    assert_eq!((call(&jit, "before").unwrap(), call(&jit, "after").unwrap()), (2, 6));
}

/// Looking up only until resolved links the object whole, and runs none of it.
#[test]
fn damaged_objects_are_refused_or_linked_but_never_panic() {
    use orc_jit::orc_core::{Lookup, SymbolState};
    let _alone = alone();
    let fixture = Fixture::new(
        r#"//- victim.cpp
        #include <stdexcept>
        inline thread_local int depth = 3;
        static struct Log { Log(); ~Log() { depth++; } } log; Log::Log() { depth--; }
        __attribute__((used, section("table"))) static int entry = 1;
        extern int __start_table[];
        extern "C" int f(int x) {
            try { if (x) throw std::runtime_error("x"); } catch (...) { return depth; }
            return __start_table[0];
        }"#,
    )
    .build("$CXX -c victim.cpp");
    let whole = fixture.read("victim.o");
    let mut seed = 0x2545_f491_4f6c_dd1d_u64;
    let mut random = || {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize
    };
    let mut linked = 0;
    for round in 0..3000 {
        let mut bytes = whole.clone();
        for _ in 0..=round % 3 {
            bytes[random() % whole.len()] = random() as u8;
        }
        let jit = Jit::new().unwrap();
        // SAFETY: nothing becomes ready, so nothing runs.
        let added = unsafe { jit.add_object(Object::new("victim.o", bytes)) };
        let lookup = Lookup::new().required("f").until(SymbolState::Resolved);
        let outcome = added.and_then(|_| jit.dylib().lookup_all(lookup));
        assert!(!jit.session().dump().contains("panicked"), "round {round}: {outcome:?}");
        linked += usize::from(outcome.is_ok());
    }
    assert!((500..2900).contains(&linked), "{linked} were linked");
}
