//! The arguments of a packed call.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use smallvec::SmallVec;

/// Something that stands for any number of the arguments of a [packed call](crate::PackedFunction),
/// or for its result.
///
/// Numbers and pointers are one argument each, an [`Out`] is the result, and tuples, arrays and
/// vectors are what their elements are, in order.
///
/// ```
/// use orc_jit::{Pack, Slots};
///
/// /// A pointer and a length.
/// struct Text<'a>(&'a str);
///
/// impl<'a> Pack<'a> for Text<'a> {
///     fn pack(self, slots: &mut Slots<'a>) {
///         (self.0.as_ptr(), self.0.len()).pack(slots);
///     }
/// }
/// ```
pub trait Pack<'a> {
    /// Appends its slots. What they refer to lasts for `'a`, which the call is within.
    fn pack(self, slots: &mut Slots<'a>);
}

/// Where the result of a packed call goes. It comes last.
#[derive(Debug)]
pub struct Out<'a, T: ?Sized>(pub &'a mut T);

/// The slots of one call, as they are being packed.
#[derive(Default)]
pub struct Slots<'a> {
    pub(crate) slots: SmallVec<[Slot; 8]>,
    /// The arguments, with whatever padding they have.
    bytes: SmallVec<[MaybeUninit<u8>; 128]>,
    results: PhantomData<&'a mut [u8]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub(crate) size: usize,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    /// At this offset among the bytes.
    Argument(usize),
    Result(NonNull<c_void>),
}

impl Slot {
    pub(crate) fn is_result(self) -> bool {
        matches!(self.place, Place::Result(_))
    }
}

impl<'a> Slots<'a> {
    /// Appends a copy of `value`, which is laid out as the parameter's type is.
    ///
    /// It must be `Copy`, which nothing is that another thread could change meanwhile:
    ///
    /// ```compile_fail,E0277
    /// orc_jit::Slots::default().argument(&std::sync::atomic::AtomicU64::new(0));
    /// ```
    #[inline]
    pub fn argument<T: Copy>(&mut self, value: &T) {
        self.array(std::slice::from_ref(value));
    }

    /// The same for one argument that is made of `elements`, however many they are.
    #[inline]
    pub fn array<T: Copy>(&mut self, elements: &[T]) {
        let size = size_of_val(elements);
        // SAFETY: these are the bytes of `elements`, and any may be uninitialised. A type that is
        // `Copy` has no cell, so they stay as they are.
        let bytes = unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size) };
        self.slots.push(Slot { size, place: Place::Argument(self.bytes.len()) });
        self.bytes.extend_from_slice(bytes);
    }

    /// Appends the place for the result.
    #[inline]
    pub fn result<T: ?Sized>(&mut self, place: &'a mut T) {
        let size = size_of_val(place);
        self.slots.push(Slot { size, place: Place::Result(NonNull::from(place).cast()) });
    }

    /// The array to pass, which is valid until this is moved or changed.
    #[inline]
    pub(crate) fn pointers(&mut self) -> SmallVec<[*mut c_void; 8]> {
        let bytes = self.bytes.as_mut_ptr();
        let pointer = |slot: &Slot| match slot.place {
            Place::Argument(offset) => bytes.wrapping_add(offset).cast(),
            Place::Result(place) => place.as_ptr(),
        };
        self.slots.iter().map(pointer).collect()
    }
}

impl std::fmt::Debug for Slots<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.slots.iter().map(|slot| slot.size)).finish()
    }
}

impl<'a, T: ?Sized> Pack<'a> for Out<'a, T> {
    fn pack(self, slots: &mut Slots<'a>) {
        slots.result(self.0);
    }
}

macro_rules! one_argument {
    ($([$($generics:tt)*] $type:ty),* $(,)?) => {
        $(impl<'a, $($generics)*> Pack<'a> for $type {
            #[inline]
            fn pack(self, slots: &mut Slots<'a>) {
                slots.argument(&self);
            }
        })*
    };
}

one_argument! {
    [] bool, [] f32, [] f64,
    [] i8, [] i16, [] i32, [] i64, [] i128, [] isize,
    [] u8, [] u16, [] u32, [] u64, [] u128, [] usize,
    [T] *const T, [T] *mut T, [T] NonNull<T>, [T] Option<NonNull<T>>, [T] &'a T,
}

impl<'a, T> Pack<'a> for &'a mut T {
    #[inline]
    fn pack(self, slots: &mut Slots<'a>) {
        std::ptr::from_mut(self).pack(slots);
    }
}

impl<'a, T: Pack<'a>> Pack<'a> for Vec<T> {
    fn pack(self, slots: &mut Slots<'a>) {
        self.into_iter().for_each(|element| element.pack(slots));
    }
}

impl<'a, T: Pack<'a>, const N: usize> Pack<'a> for [T; N] {
    fn pack(self, slots: &mut Slots<'a>) {
        self.into_iter().for_each(|element| element.pack(slots));
    }
}

impl<'a> Pack<'a> for () {
    fn pack(self, _: &mut Slots<'a>) {}
}

macro_rules! tuples {
    () => {};
    ($first:ident: $First:ident $(, $value:ident: $type:ident)*) => {
        impl<'a, $First: Pack<'a>, $($type: Pack<'a>),*> Pack<'a> for ($First, $($type,)*) {
            fn pack(self, slots: &mut Slots<'a>) {
                let ($first, $($value,)*) = self;
                $first.pack(slots);
                $($value.pack(slots);)*
            }
        }

        tuples!($($value: $type),*);
    };
}

tuples!(a: A, b: B, c: C, d: D, e: E, f: F, g: G, h: H, i: I, j: J, k: K, l: L, m: M);
