use std::collections::HashSet;
use std::ffi::CStr;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use orc_jit::orc_layers::llvm_sys::core::*;
use orc_jit::orc_layers::{Pool, PoolOptions, PoolOrder, Pooled};
use orc_jit::{Context, Jit};

use crate::support::*;

fn pool<T>(limit: usize, order: PoolOrder) -> Pool<T> {
    let mut options = PoolOptions::default();
    (options.limit, options.order, options.max_idle) = (NonZeroUsize::new(limit), order, 3);
    Pool::new(options)
}

#[test]
fn resources_come_back_in_either_order_and_the_surplus_goes() {
    for (order, expected) in [(PoolOrder::LastIn, [4, 3, 2, 0]), (PoolOrder::FirstIn, [2, 3, 4, 0])]
    {
        let pool = pool(0, order);
        drop([1, 2, 3, 4].map(|number| pool.get(|| number)));
        assert_eq!([(); 4].map(|()| pool.get(|| 0)).map(Pooled::into_inner), expected);
        assert_eq!(pool.idle(), 0);
    }
}

#[test]
fn a_bounded_pool_never_has_more_than_its_limit() {
    let (pool, made) = (pool(2, PoolOrder::LastIn), AtomicUsize::new(0));
    let make = || made.fetch_add(1, SeqCst);
    let held = [pool.get(make), pool.get(make)];
    assert!(pool.try_get(make).is_none());
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..1000).for_each(|_| assert!(*pool.get(make) < 2)));
        }
        drop(held);
    });
    assert_eq!((made.load(SeqCst), pool.idle()), (2, 2));
    let other = pool.get_matching(|&it| it == 7, || Ok::<_, ()>(7)).unwrap();
    assert_eq!((*other, pool.idle()), (7, 1));
}

#[test]
fn a_failure_a_panic_or_retirement_frees_the_place_and_returns_nothing() {
    let pool = pool(1, PoolOrder::LastIn);
    assert_eq!(pool.get_matching(|_| true, || Err("none")).unwrap_err(), "none");
    let panics = || {
        let _held = pool.get(|| 1);
        std::panic::resume_unwind(Box::new(()));
    };
    assert!(thread::scope(|scope| scope.spawn(panics).join()).is_err());
    let mut held = pool.try_get(|| 2).unwrap();
    assert_eq!((*held, Pooled::uses(&held)), (2, 1));
    Pooled::retire(&mut held);
    drop(held);
    assert_eq!(*pool.try_get(|| 3).unwrap(), 3);
}

/// Whether the context has a structure called `mark`, which it does afterwards.
fn was_marked(context: &Context) -> bool {
    // SAFETY: the context is locked.
    let mark = |raw| unsafe {
        let was_marked = !LLVMGetTypeByName2(raw, c"mark".as_ptr()).is_null();
        LLVMStructCreateNamed(raw, c"mark".as_ptr());
        was_marked
    };
    context.with_raw(mark).unwrap()
}

#[test]
fn contexts_are_reused_and_then_retired() {
    let pool = pool(1, PoolOrder::LastIn);
    let fresh: HashSet<_> = (0..200).filter(|_| !was_marked(&Context::from_pool(&pool))).collect();
    assert_eq!(fresh, [0, 64, 128, 192].into());
}

#[test]
fn a_context_stays_out_of_its_pool_while_a_module_is_in_it() {
    let (pool, jit) = (pool(0, PoolOrder::LastIn), Jit::new().unwrap());
    let module = jit.target().create_module(&Context::from_pool(&pool), "held").unwrap();
    assert_eq!(pool.idle(), 0);
    drop(module);
    assert_eq!(pool.idle(), 1);
}

#[test]
fn a_new_module_has_its_triple_and_layout() {
    in_every_mode(|builder, _| {
        let jit = builder.build().unwrap();
        let mut module = jit.create_module("made").unwrap();
        assert_eq!(module.triple().unwrap(), jit.target().triple());
        // SAFETY: the module is locked, and the text is copied at once.
        let layout =
            module.with_raw(|raw| unsafe { CStr::from_ptr(LLVMGetDataLayoutStr(raw)).to_owned() });
        assert_eq!(layout.unwrap().to_str().unwrap(), jit.target().data_layout().unwrap());
        crate::endurance::define_round(&mut module, 41);
        add_module(&jit, module);
        assert_eq!(unary(&jit, "round41").call(1), 42);
    });
}
