//! Telling unwinders about JIT code.

mod frames;
mod image;
mod table;

use orc_core::{Registration, UnwindTable};

use self::frames::Frames;
pub(super) use self::image::Image;
pub(super) use self::table::SearchTable;
use super::memory::Arena;

/// # Safety
///
/// `object` must describe memory that is written, and outlives the registration.
pub(super) unsafe fn register(object: &UnwindTable<'_>) -> Registration {
    if object.functions.is_empty() {
        return Box::new(());
    }
    match Arena::all().find_map(|arena| arena.search_table()?.fill(object)) {
        Some(filled) => Box::new(filled),
        // SAFETY: as the caller promises.
        None => Box::new(unsafe { Frames::register(object) }),
    }
}
