//! Finding address space for an arena.

use std::io;
use std::ops::Range;

use rustix::process::{Resource, getrlimit};

use super::layout::Layout;
use super::pages::{self, Mapping};
use crate::process::unwind::Image;

/// Addresses below this stay unmapped, so that null pointers with an offset go on faulting.
const FLOOR: usize = 16 << 20;

/// At how many evenly spaced addresses a window is probed.
const PROBES: usize = 64;

/// How often to load an image before concluding that the loader ignores where it asks to be.
/// Once is not enough, because another thread may take the gap first.
const LOADS: usize = 3;

/// The address space of an arena, given back when dropped.
pub(super) enum Reservation {
    /// Known to the dynamic loader, and through it to every unwinder.
    Loaded(Image),
    Plain(Mapping),
}

impl Reservation {
    /// Reserves room for `layout` inside `window`, if there is a gap for it.
    pub(super) fn new(layout: &Layout, window: &Range<usize>) -> io::Result<Option<Self>> {
        let fits = |start: usize| window.start <= start && start + layout.size <= window.end;
        // The kernel's own choice, asked for with zero, lies next to the host's libraries.
        for hint in std::iter::once(0).chain(hints(layout.size, window)) {
            let suits = |start| if hint == 0 { fits(start) } else { start == hint };
            let plain =
                || Mapping::new(hint, layout.size).map(|it| suits(it.range().start).then_some(it));
            if plain()?.is_none() {
                continue;
            }
            let mut images = (0..LOADS).map_while(|_| {
                Image::load(layout, hint)
                    .inspect_err(|cause| tracing::debug!(%cause, "an arena has no search table"))
                    .ok()
            });
            if let Some(image) = images.find(|image| suits(image.start())) {
                return Ok(Some(Self::Loaded(image)));
            }
            if let Some(mapping) = plain()? {
                return Ok(Some(Self::Plain(mapping)));
            }
        }
        Ok(None)
    }

    pub(super) fn start(&self) -> usize {
        match self {
            Self::Loaded(image) => image.start(),
            Self::Plain(mapping) => mapping.range().start,
        }
    }
}

/// Starts for `size` bytes in `window`. Its middle is usually what must be reached, so they go
/// down from there, and only then up, where they might block the growth of the heap.
fn hints(size: usize, window: &Range<usize>) -> impl Iterator<Item = usize> {
    let end = window.end.min(below_main_stack());
    let lowest =
        pages::up(if end > 2 * FLOOR { window.start.max(FLOOR) } else { window.start }.min(end));
    let highest = pages::down(end.saturating_sub(size));
    let probes = if lowest <= highest { PROBES + 1 } else { 0 };
    let steps = (0..=PROBES / 2).rev().chain((PROBES / 2 + 1..=PROBES).rev());
    steps.take(probes).map(move |step| pages::down(lowest + (highest - lowest) * step / PROBES))
}

/// An address that the main thread's stack will not grow down to.
fn below_main_stack() -> usize {
    // SAFETY: `getauxval` has no preconditions. This entry points into the main stack.
    let stack = unsafe { libc::getauxval(libc::AT_RANDOM) };
    let room = getrlimit(Resource::Stack).current.unwrap_or(u64::MAX).clamp(128 << 20, 1 << 30);
    stack.saturating_sub(room) as usize
}
