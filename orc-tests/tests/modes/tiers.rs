use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use orc_jit::orc_cod::{Alone, LazyFunction, LazyLayer, LazyOptions, MoveUp, Tiers};
use orc_jit::orc_core::Bytes;
use orc_jit::{Jit, Level, Mode, Module, Tracker};

use crate::support::{Recorder, add, add_to, changed, jit, unary};

/// `tier` is 1 once the optimiser has seen it, and 0 before.
const LOOP: &str = "
    define i64 @tier(i64 %x) {
      %slot = alloca i64  store i64 1, ptr %slot  %one = load i64, ptr %slot
      %known = call i1 @llvm.is.constant.i64(i64 %one)  %tier = zext i1 %known to i64  ret i64 %tier }
    define internal i64 @step(i64 %x) { %y = add i64 %x, 1  ret i64 %y }
    define i64 @count(i64 %n) {
    entry: br label %loop
    loop: %i = phi i64 [0, %entry], [%next, %loop]
      %next = call i64 @step(i64 %i)  %more = icmp ult i64 %next, %n
      br i1 %more, label %loop, label %done
    done: ret i64 %next }";

fn tiered(jit: &Jit, when: MoveUp) -> (Arc<LazyLayer>, Arc<Recorder>) {
    let policy = Arc::new(move |_: &LazyFunction<'_>| when);
    let tiers = Some(Tiers::new(Recorder::new(Level::O0).layer(), policy));
    let last = Recorder::new(Level::O2);
    let layer = last.lazy(changed(LazyOptions::default(), |it| {
        it.tiers = tiers;
        it.partitioner = Arc::new(Alone);
    }));
    add(jit, layer.clone(), LOOP);
    (layer, last)
}

#[test]
fn calls_are_counted_until_the_function_moves_up() {
    let jit = jit();
    let (_, last) = tiered(&jit, MoveUp::After(10));
    let tier = unary(&jit, "tier");
    assert!((0..9).all(|_| tier.call(0) == 0));
    assert_eq!(last.pieces(), "");
    tier.call(0);
    last.wait_for("tier");
    while tier.call(0) == 0 {
        std::thread::yield_now();
    }
    assert_eq!(tier.symbol().address(), jit.lookup("tier").unwrap().address());
    assert!(!last.text_of("tier").contains("tick"));
}

#[test]
fn iterations_count_too_and_callees_are_inlined() {
    let jit = jit();
    let (_, last) = tiered(&jit, MoveUp::After(100));
    assert_eq!(unary(&jit, "count").call(200), 200);
    last.wait_for("count");
    assert!(!last.text_of("count").contains("@step"), "{}", last.text_of("count"));
}

#[test]
fn a_user_can_ask_for_the_move() {
    let jit = jit();
    let (layer, last) = tiered(&jit, MoveUp::OnRequest);
    let tier = unary(&jit, "tier");
    assert!((0..100_000).all(|_| tier.call(0) == 0));
    assert_eq!(["tier", "absent"].map(|name| layer.move_up(name).unwrap()), [1, 0]);
    assert_eq!((tier.call(0), last.pieces().as_str()), (1, "tier"));
}

#[test]
fn last_tier_code_follows_a_callee_that_moves_up_later() {
    let jit = jit();
    let (layer, _) = tiered(&jit, MoveUp::OnRequest);
    let caller = "declare i64 @tier(i64)
                  define i64 @ask(i64 %x) { %y = call i64 @tier(i64 %x)  ret i64 %y }";
    add(&jit, layer.clone(), caller);
    let ask = unary(&jit, "ask");
    assert_eq!(ask.call(0), 0);
    let results = ["ask", "tier"].map(|name| (layer.move_up(name).unwrap(), ask.call(0)));
    assert_eq!(results, [(1, 0), (1, 1)]);
}

#[test]
fn a_function_can_skip_the_first_tier() {
    let jit = jit();
    tiered(&jit, MoveUp::AtOnce);
    assert_eq!(unary(&jit, "tier").call(0), 1);
}

#[test]
fn removal_frees_the_bitcode_and_every_tier() {
    static LIVE: AtomicIsize = AtomicIsize::new(0);
    struct Counted(Bytes);
    impl AsRef<[u8]> for Counted {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Counted {
        fn drop(&mut self) {
            LIVE.fetch_sub(1, SeqCst);
        }
    }
    let bitcode = Module::parse(LOOP).unwrap().to_bitcode().unwrap();
    let builder = Jit::builder().mode(Mode::Tiered).symbolizer(true);
    let jit = builder.jobs(1.try_into().unwrap()).build().unwrap();
    let empty = jit.session().dump().lines().count();
    for _ in 0..2 {
        LIVE.fetch_add(1, SeqCst);
        let bytes = Bytes::from_owner(Counted(bitcode.clone()));
        // SAFETY: the code is harmless.
        let tracker =
            unsafe { jit.add_module(Module::from_bytes("loop", bytes).unwrap()) }.unwrap();
        let tier = unary(&jit, "tier");
        assert_eq!(tier.call(0), 0);
        jit.lazy_layer().unwrap().move_up("tier").unwrap();
        tracker.remove();
        assert_eq!((tier.call(0), LIVE.load(SeqCst)), (1, 1));
        drop(tier);
        assert_eq!(LIVE.load(SeqCst), 0);
        assert_eq!(jit.session().dump().lines().count(), empty, "{}", jit.session().dump());
    }
}

#[test]
fn a_module_that_is_removed_while_it_moves_up_is_no_error() {
    static ADDED: Mutex<Option<Tracker>> = Mutex::new(None);
    // This is asked in the middle of the first compilation.
    let removing = |_: &LazyFunction<'_>| {
        let added = ADDED.lock().unwrap().take();
        added.into_iter().for_each(Tracker::remove);
        MoveUp::OnRequest
    };
    let jit = Jit::builder().mode(Mode::Tiered).tier_policy(removing).build().unwrap();
    *ADDED.lock().unwrap() = Some(add_to(&jit, LOOP));
    drop(unary(&jit, "tier"));
    assert_eq!(jit.lazy_layer().unwrap().move_up("tier").unwrap(), 1);
    assert!(jit.lookup("tier").is_err());
}
