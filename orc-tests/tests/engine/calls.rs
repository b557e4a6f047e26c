use std::ffi::c_void;

use orc_jit::{
    FunctionError, Jit, MemoryUsage, Module, Out, Pack, PackError, Signature, Slots, ValueType,
};
use orc_tests::Fixture;

use crate::support::*;

const FUNCTIONS: &str = "
    %pair = type { i8, double }
    define double @scale(i32 %n, double %x, ptr %bias, i1 zeroext %negate) {
        %a = sitofp i32 %n to double  %b = fmul double %a, %x
        %c = load double, ptr %bias  %d = fadd double %b, %c
        %e = fneg double %d  %y = select i1 %negate, double %e, double %d  ret double %y
    }
    define void @store(ptr %to, i64 %x) { store i64 %x, ptr %to  ret void }
    define fastcc %pair @bump(%pair %p, <4 x i32> %v) {
        %n = call i32 @llvm.vector.reduce.add(<4 x i32> %v)  %m = trunc i32 %n to i8
        %q = insertvalue %pair %p, i8 %m, 0  ret %pair %q
    }";

#[test]
fn a_typed_handle_is_checked_against_the_ir() {
    in_every_mode(|builder, _| {
        let jit = builder.build().unwrap();
        add(&jit, NEXT);
        // SAFETY: it is never called.
        let error = unsafe { jit.function::<extern "C" fn(f64) -> i64>("next") }.unwrap_err();
        assert!(matches!(error.cause(), Some(FunctionError::WrongSignature { .. })), "{error}");
    });
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Pair(u8, f64);

impl<'a> Pack<'a> for Pair {
    fn pack(self, slots: &mut Slots<'a>) {
        slots.argument(&self);
    }
}

struct Lanes([i32; 4]);

impl<'a> Pack<'a> for Lanes {
    fn pack(self, slots: &mut Slots<'a>) {
        slots.array(&self.0);
    }
}

#[test]
fn tuples_and_users_types_pack_themselves() {
    in_every_mode(|builder, _| {
        let jit = builder.build().unwrap();
        add(&jit, FUNCTIONS);
        let [scale, store, bump] = ["scale", "store", "bump"].map(|it| jit.packed(it).unwrap());
        drop(jit);
        assert_eq!((scale.argument_sizes(), scale.result_size()), (&[4, 8, 8, 1][..], Some(8)));
        let (mut scaled, mut stored, mut bumped) = (0.0, 0_i64, Pair::default());
        // SAFETY: the types are the functions'.
        unsafe {
            scale.call((-3, 0.5, &10.0, true, Out(&mut scaled))).unwrap();
            store.call((&mut stored, 7_i64)).unwrap();
            bump.call((Pair(0, 2.5), Lanes([1, 2, 3, 4]), Out(&mut bumped))).unwrap();
        }
        assert_eq!((scaled, stored, bumped), (-8.5, 7, Pair(10, 2.5)));
    });
}

#[test]
fn the_wrapper_takes_an_array_with_the_result_last_and_is_compiled_only_when_asked_for() {
    in_every_mode(|builder, _| {
        let jit = builder.build().unwrap();
        add(&jit, NEXT);
        assert_eq!(unary(&jit, "next").call(1), 2);
        let without = jit.memory_usage();
        let next = jit.packed("next").unwrap();
        assert!(jit.memory_usage().code > without.code);
        let mut words = [41_i64, 0];
        let mut array = words.each_mut().map(|word| (word as *mut i64).cast::<c_void>());
        // SAFETY: an argument and a result, each an `i64`.
        unsafe { next.wrapper().call(array.as_mut_ptr()) };
        drop(next);
        assert_eq!((words, jit.memory_usage()), ([41, 42], without));
        assert_ne!(without, MemoryUsage::default());
    });
}

#[test]
fn a_wrong_count_size_or_direction_is_an_error() {
    let jit = Jit::new().unwrap();
    add(&jit, NEXT);
    let (next, mut wide, mut narrow) = (jit.packed("next").unwrap(), 0_i64, 0_i32);
    // SAFETY: no call is made.
    let errors = unsafe {
        [
            next.call((1_i64,)),
            next.call((vec![1_i64; 2], Out(&mut wide))),
            next.call((1_i32, Out(&mut wide))),
            next.call((1_i64, Out(&mut narrow))),
            next.call([1_i64, 2]),
            next.call((Out(&mut wide), 1_i64)),
        ]
    };
    let expected = [
        PackError::Count { expected: 2, given: 1 },
        PackError::Count { expected: 2, given: 3 },
        PackError::Size { index: 0, expected: 8, given: 4 },
        PackError::Size { index: 1, expected: 8, given: 4 },
        PackError::Direction { index: 1, is_result: true },
        PackError::Direction { index: 0, is_result: false },
    ];
    assert_eq!((errors, wide, narrow), (expected.map(Err), 0, 0));
}

#[test]
fn a_function_with_no_ir_needs_its_signature() {
    extern "C" fn half(x: f32) -> f32 {
        x / 2.0
    }
    let jit = Jit::new().unwrap();
    jit.define_function("half", half as extern "C" fn(f32) -> f32).unwrap();
    add(&jit, &format!("{NEXT}\n@variable = global i8 0"));
    let signature = Signature::new([ValueType::Float(32)], ValueType::Float(32), false);
    let narrow = Signature::new([ValueType::Integer(8)], ValueType::Void, false);
    // SAFETY: the linker is the usual one.
    let packed_as = |name, signature: &Signature| unsafe { jit.packed_as(name, signature) };
    for (outcome, message) in [
        (jit.packed("half"), "half: the function's type is not known"),
        (jit.packed("variable"), "variable: not a function"),
        (packed_as("next", &signature), "fn(i64) -> i64, not fn(f32) -> f32"),
        (packed_as("half", &narrow), "needs a prototype"),
        (packed_as("half", &Signature::opaque("@x = global i8 0")), "needs a prototype"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    let mut result = 0_f32;
    // SAFETY: the types are the function's.
    unsafe { packed_as("half", &signature).unwrap().call((3_f32, Out(&mut result))) }.unwrap();
    assert_eq!(result, 1.5);
}

#[test]
fn what_clang_makes_of_narrow_integers_and_large_structures_is_called_rightly() {
    let fixture = Fixture::new(
        "//- c.c
        struct big { long words[40]; };
        int widen(signed char a, unsigned char b, short c) { return a + b + c; }
        struct big add(struct big big, long x) { big.words[39] += x; return big; }",
    )
    .build("$CC -c -emit-llvm c.c");
    in_every_mode(|builder, _| {
        // The second JIT has the prototypes from the cache.
        let builder = builder.cache(orc_jit::cache::MemoryStore::new(1 << 20));
        let [_, jit] = [builder.clone(), builder].map(|builder| {
            let jit = builder.build().unwrap();
            add_module(&jit, Module::from_bytes("c.bc", fixture.read("c.bc")).unwrap());
            jit.lookup("widen").unwrap();
            jit
        });
        let (mut sum, mut before, mut after) = (0, [5_i64; 40], [0_i64; 40]);
        // SAFETY: the types are the functions'. A structure this large is passed by its address.
        unsafe {
            jit.packed("widen").unwrap().call((-1_i8, 200_u8, -1000_i16, Out(&mut sum))).unwrap();
            jit.packed("add").unwrap().call((&mut after, &mut before, 2_i64)).unwrap();
        }
        assert_eq!((sum, after[0], after[39]), (-801, 5, 7));
    });
}
