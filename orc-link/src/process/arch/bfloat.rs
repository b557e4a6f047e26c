//! The conversions for `__bf16`, which libgcc has only from version 13 on.
//!
//! A 16-bit float travels in the low bits of a vector register, so these functions pass it as the
//! low bits of an `f32`.

use rustc_apfloat::ieee::{BFloat, Double, Half, Quad, Single};
use rustc_apfloat::{Float, FloatConvert};

use super::Vector;

pub(super) fn find(name: &[u8]) -> Option<*const ()> {
    Some(match name {
        b"__extendbfsf2" => bfloat_to_single as _,
        b"__truncsfbf2" => single_to_bfloat as _,
        b"__trunchfbf2" => half_to_bfloat as _,
        b"__truncdfbf2" => double_to_bfloat as _,
        b"__trunctfbf2" => quad_to_bfloat as _,
        b"__floattibf" => signed_to_bfloat as _,
        b"__floatuntibf" => unsigned_to_bfloat as _,
        _ => return None,
    })
}

fn in_register(value: BFloat) -> f32 {
    f32::from_bits(value.to_bits() as u32)
}

pub(super) fn to_bfloat<F: FloatConvert<BFloat>>(bits: u128) -> f32 {
    in_register(F::from_bits(bits).convert(&mut false).value)
}

extern "C" fn bfloat_to_single(value: f32) -> f32 {
    f32::from_bits(value.to_bits() << 16)
}

/// Follows every arithmetic operation on `__bf16`, so it rounds to even directly.
extern "C" fn single_to_bfloat(value: f32) -> f32 {
    let bits = value.to_bits();
    if value.is_nan() {
        return to_bfloat::<Single>(bits.into());
    }
    f32::from_bits((bits + 0x7fff + (bits >> 16 & 1)) >> 16)
}

extern "C" fn half_to_bfloat(value: f32) -> f32 {
    to_bfloat::<Half>((value.to_bits() as u16).into())
}

extern "C" fn double_to_bfloat(value: f64) -> f32 {
    to_bfloat::<Double>(value.to_bits().into())
}

#[expect(improper_ctypes_definitions, reason = "a 128-bit float is passed in a vector register")]
extern "C" fn quad_to_bfloat(value: Vector) -> f32 {
    // SAFETY: both types are 128 plain bits.
    to_bfloat::<Quad>(unsafe { std::mem::transmute::<Vector, u128>(value) })
}

extern "C" fn signed_to_bfloat(value: i128) -> f32 {
    in_register(BFloat::from_i128(value).value)
}

extern "C" fn unsigned_to_bfloat(value: u128) -> f32 {
    in_register(BFloat::from_u128(value).value)
}
