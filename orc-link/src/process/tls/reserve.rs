//! The static reserve: bytes at the same distance from the thread pointer in every thread.
//!
//! The reserve is a thread-local variable of ours. A block's initial values reach future threads
//! through the *template* that the C library copies for each, and existing ones by being written
//! there directly.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::{self, with_exposed_provenance_mut};

use rustix::param::page_size;

use super::NotStatic;
use super::glibc::ThreadList;
use super::modules::Module;
use super::surplus::Surplus;

/// Every thread of the host pays for these bytes, out of its stack.
const BYTES: usize = match option_env!("ORC_STATIC_TLS_BYTES") {
    None => 4096,
    Some(text) => match usize::from_str_radix(text, 10) {
        Ok(bytes) => bytes,
        Err(_) => panic!("ORC_STATIC_TLS_BYTES must be a number of bytes"),
    },
};

#[repr(C, align(256))]
struct BuiltIn(UnsafeCell<[u8; BYTES]>);

thread_local! {
    // Not zeros, which would have no template.
    static BUILT_IN: BuiltIn = const { BuiltIn(UnsafeCell::new([0xff; BYTES])) };
}

/// One contiguous part of the reserve.
pub(super) struct Area {
    /// The distance from the thread pointer.
    offset: i64,
    layout: Layout,
    template: usize,
    /// The pages of the template's module that are read-only.
    protected: Range<usize>,
    /// The start and end of each part that is in use.
    taken: BTreeMap<usize, usize>,
}

impl Area {
    /// Our own variable, unless we were loaded too late for it to have a fixed offset.
    pub(super) fn built_in() -> Option<Self> {
        let address = BUILT_IN.with(|reserve| reserve.0.get().expose_provenance());
        let (module, start) = Module::with_thread_local(address)?;
        let page_of = |address| address - address % page_size();
        (start + BYTES <= module.template.len()).then_some(Self {
            offset: module.fixed_offset? + start as i64,
            layout: Layout::from_size_align(BYTES, align_of::<BuiltIn>()).ok()?,
            template: module.template.start + start,
            protected: page_of(module.relro.start)..page_of(module.relro.end),
            taken: BTreeMap::new(),
        })
    }

    /// An area from the loader that holds `block`. No lock of ours may be held.
    pub(super) fn from_surplus(block: Layout) -> Result<Self, NotStatic> {
        // Each area costs a mapping and a descriptor, so small blocks share one.
        let layout = Layout::from_size_align(block.size().max(128), block.align().max(16));
        let layout = layout.unwrap_or(block);
        let Surplus { offset, template } = Surplus::take(layout).map_err(NotStatic::NoSurplus)?;
        Ok(Self { offset, layout, template, protected: 0..0, taken: BTreeMap::new() })
    }

    /// Takes the first gap that holds `block`.
    fn allocate(&mut self, block: Layout) -> Option<usize> {
        if block.align() > self.layout.align() {
            return None;
        }
        let gap_starts = [0].into_iter().chain(self.taken.values().copied());
        let gap_ends = self.taken.keys().copied().chain([self.layout.size()]);
        let (start, _) = gap_starts
            .map(|start| start.next_multiple_of(block.align()))
            .zip(gap_ends)
            .find(|&(start, end)| start + block.size() <= end)?;
        self.taken.insert(start, start + block.size());
        Some(start)
    }

    /// Sets the permissions of the protected pages among `bytes`.
    fn protect(&self, bytes: &Range<usize>, permissions: libc::c_int) -> io::Result<()> {
        let start = (bytes.start - bytes.start % page_size()).max(self.protected.start);
        let size = bytes.end.min(self.protected.end).saturating_sub(start);
        let start = with_exposed_provenance_mut(start);
        // SAFETY: the pages hold our own module's data, and stay readable.
        if size > 0 && unsafe { libc::mprotect(start, size, permissions) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(())
    }
}

/// One block's part of the reserve.
pub(super) struct Room {
    area: usize,
    bytes: Range<usize>,
    /// The distance from the thread pointer.
    pub(super) offset: i64,
}

/// The areas, and which parts of them are in use.
pub(super) struct Reserve {
    areas: Vec<Area>,
    pub(super) threads: ThreadList,
    /// Whether more areas may be taken from the loader, for want of the built-in one.
    pub(super) can_grow: bool,
    /// How often a template has been changed.
    pub(super) changes: u64,
    /// How many of those changes no thread that is being created can miss any more.
    pub(super) settled: u64,
}

impl Reserve {
    /// Finds the reserve. No lock of ours may be held.
    pub(super) fn find() -> Result<Self, NotStatic> {
        let threads = ThreadList::find().ok_or(NotStatic::UnknownThreads)?;
        let areas = Vec::from_iter(Area::built_in());
        Ok(Self { can_grow: areas.is_empty() && BYTES > 0, areas, threads, changes: 0, settled: 0 })
    }

    pub(super) fn add(&mut self, area: Area) {
        self.areas.push(area);
    }

    /// Finds room for `block`, which is not empty.
    pub(super) fn allocate(&mut self, block: Layout) -> Result<Room, NotStatic> {
        for (index, area) in self.areas.iter_mut().enumerate() {
            if let Some(start) = area.allocate(block) {
                let offset = area.offset + start as i64;
                return Ok(Room { area: index, bytes: start..start + block.size(), offset });
            }
        }
        if block.align() > align_of::<BuiltIn>() {
            let limit = align_of::<BuiltIn>();
            return Err(NotStatic::Alignment { needed: block.align(), limit });
        }
        let total = self.areas.iter().map(|area| area.layout.size()).sum();
        let taken = self.areas.iter().flat_map(|area| &area.taken);
        let free = taken.fold(total, |free, (start, end)| free - (end - start));
        Err(NotStatic::Full { size: block.size(), free, total })
    }

    pub(super) fn release(&mut self, room: Room) {
        self.areas[room.area].taken.remove(&room.bytes.start);
    }

    fn template(&self, room: &Room) -> *mut u8 {
        with_exposed_provenance_mut(self.areas[room.area].template + room.bytes.start)
    }

    /// Makes future threads start with `image`, and then zeros, in `room`.
    pub(super) fn set_template(&mut self, room: &Room, image: &[u8]) -> Result<(), NotStatic> {
        let mut values = image.to_vec();
        values.resize(room.bytes.len(), 0);
        let template = self.template(room);
        // SAFETY: the room lies within the template, which only we write.
        if values == unsafe { std::slice::from_raw_parts(template, values.len()) } {
            return Ok(());
        }
        self.changes += 1;
        let area = &self.areas[room.area];
        let bytes = template.addr()..template.addr() + values.len();
        area.protect(&bytes, libc::PROT_READ | libc::PROT_WRITE).map_err(NotStatic::ReadOnly)?;
        // SAFETY: as above, and it is writable now. A thread that copies half of the change is
        // put right by `spread`.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), template, values.len()) };
        area.protect(&bytes, libc::PROT_READ).map_err(NotStatic::ReadOnly)
    }

    /// Copies the room's template into every existing thread, none of which is using the room.
    pub(super) fn spread(&self, room: &Room) {
        let template = self.template(room);
        self.threads.for_each(|thread_pointer| {
            let copy = thread_pointer.wrapping_add_signed(room.offset as isize);
            // SAFETY: every thread has the reserve at this offset, and its memory stays during the
            // visit.
            unsafe {
                ptr::copy_nonoverlapping(
                    template,
                    with_exposed_provenance_mut(copy),
                    room.bytes.len(),
                );
            }
        });
    }
}
