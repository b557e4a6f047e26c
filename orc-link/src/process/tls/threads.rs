//! Each thread's table of copies, and when it is freed.
//!
//! Code may use its variables until the thread's last instruction, from the destructor of any key.
//! So a thread cannot free its own copies. It says that it is ending, and they are freed once the
//! kernel no longer knows it: when another thread arrives or ends, or a block is dropped.

use std::alloc::Layout;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicPtr, AtomicUsize};

use foldhash::HashMap;
use orc_core::fork;

use super::arch;
use super::modules::Module;
use super::surplus::Surplus;
use crate::process::thread_locals::HeapCopy;

/// Where the entry points find this thread's table. Only the thread itself touches it.
#[repr(C)]
pub(super) struct Slot {
    pub(super) length: AtomicUsize,
    pub(super) copies: AtomicPtr<AtomicPtr<u8>>,
}

/// The distance from the thread pointer to the [`Slot`]. If there is no static storage to be had
/// it stays zero, and every access takes the slow path.
pub(super) static SLOT_OFFSET: AtomicI64 = AtomicI64::new(0);

thread_local! {
    static SLOT: Slot =
        const { Slot { length: AtomicUsize::new(0), copies: AtomicPtr::new(ptr::null_mut()) } };
    /// This thread's key in [`Threads`]. Unlike the system's names for it, it is never reused.
    static SERIAL: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Gives the [`Slot`] a fixed offset. No lock of ours may be held.
pub(super) fn place_slot() {
    let own = Module::with_thread_local(SLOT.with(|slot| ptr::from_ref(slot).expose_provenance()));
    let offset = own
        .and_then(|(module, start)| Some(module.fixed_offset? + start as i64))
        .or_else(|| Some(Surplus::take(Layout::new::<Slot>()).ok()?.offset));
    // The first answer stands, since threads may be using it.
    let _ = SLOT_OFFSET.compare_exchange(0, offset.unwrap_or(0), Relaxed, Relaxed);
}

/// The kernel's name for a thread, which a `fork` changes.
#[derive(Clone, Copy)]
struct Task {
    process: (u32, u64),
    thread: libc::pid_t,
}

impl Task {
    fn current() -> Self {
        let thread = rustix::thread::gettid().as_raw_pid();
        Self { process: (std::process::id(), fork::generation()), thread }
    }

    /// Threads from before a `fork` are never gone: one of them lives on under a new name.
    fn is_gone(self, asker: Self) -> bool {
        self.process == asker.process
            // SAFETY: signal 0 only asks whether the thread exists.
            && unsafe { libc::syscall(libc::SYS_tgkill, self.process.0, self.thread, 0) } != 0
            && std::io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
    }
}

/// What one thread has touched.
pub(super) struct Thread {
    task: Task,
    /// The start of its copy of each block, or null. The thread reads this without a lock.
    table: Vec<AtomicPtr<u8>>,
    owned: HashMap<u32, HeapCopy>,
}

impl Thread {
    pub(super) fn copy(&self, block: u32) -> Option<NonNull<u8>> {
        NonNull::new(self.table.get(block as usize)?.load(Relaxed))
    }

    /// Enters a copy that lives as long as the thread or the block.
    pub(super) fn own(&mut self, block: u32, copy: HeapCopy) -> NonNull<u8> {
        let start = copy.start();
        self.owned.insert(block, copy);
        self.enter(block, start)
    }

    /// Enters a copy that belongs to the C library.
    pub(super) fn enter(&mut self, block: u32, copy: NonNull<u8>) -> NonNull<u8> {
        let block = block as usize;
        if block >= self.table.len() {
            self.grow((block + 1).next_power_of_two().max(16));
        }
        self.table[block].store(copy.as_ptr(), Release);
        copy
    }

    /// The slot describes a live table at every step, since a signal handler may read it.
    fn grow(&mut self, length: usize) {
        let entry = |block| self.copy(block as u32).map_or(ptr::null_mut(), NonNull::as_ptr);
        let table: Vec<_> = (0..length).map(entry).map(AtomicPtr::new).collect();
        let offset = SLOT_OFFSET.load(Relaxed);
        if offset != 0 {
            let slot = arch::thread_pointer().wrapping_add_signed(offset as isize);
            // SAFETY: every thread has a slot at this offset.
            let slot = unsafe { &*ptr::with_exposed_provenance::<Slot>(slot) };
            slot.copies.store(table.as_ptr().cast_mut(), Release);
            slot.length.store(length, Release);
        }
        self.table = table;
    }
}

/// The threads that have touched a block.
pub(super) struct Threads {
    all: BTreeMap<u64, Thread>,
    /// Those that have said that they are ending.
    ending: Vec<u64>,
    next_serial: u64,
    /// How many there may be before all are checked. A thread whose first access comes from its
    /// very last destructor ends without saying so.
    check_all_at: usize,
}

impl Threads {
    pub(super) const fn new() -> Self {
        Self { all: BTreeMap::new(), ending: Vec::new(), next_serial: 0, check_all_at: 0 }
    }

    /// Whether this thread has a record.
    pub(super) fn knows_current() -> bool {
        SERIAL.get().is_some()
    }

    /// This thread's record, which is made on first use.
    pub(super) fn current(&mut self) -> &mut Thread {
        let serial = SERIAL.get().unwrap_or_else(|| {
            self.free_ended();
            self.free_silently_ended();
            self.next_serial += 1;
            SERIAL.set(Some(self.next_serial));
            self.next_serial
        });
        self.all.entry(serial).or_insert_with(|| Thread {
            task: Task::current(),
            table: Vec::new(),
            owned: HashMap::default(),
        })
    }

    /// Notes that this thread will soon be gone.
    pub(super) fn current_ends(&mut self) {
        self.free_ended();
        if let Some(serial) = SERIAL.get() {
            self.current().task = Task::current();
            self.ending.push(serial);
        }
    }

    /// Removes a block from every table, and frees the copies that are ours.
    pub(super) fn forget(&mut self, block: u32) {
        self.free_ended();
        for thread in self.all.values_mut().filter(|thread| thread.copy(block).is_some()) {
            thread.table[block as usize].store(ptr::null_mut(), Relaxed);
            thread.owned.remove(&block);
        }
    }

    fn free_ended(&mut self) {
        if self.ending.is_empty() {
            return;
        }
        let asker = Task::current();
        self.ending.retain(|serial| {
            let Some(thread) = self.all.get(serial) else { return false };
            let is_ours = thread.task.process == asker.process;
            is_ours && !(thread.task.is_gone(asker) && self.all.remove(serial).is_some())
        });
    }

    fn free_silently_ended(&mut self) {
        if self.all.len() >= self.check_all_at {
            let asker = Task::current();
            self.all.retain(|_, thread| !thread.task.is_gone(asker));
            self.check_all_at = 2 * self.all.len() + 8;
        }
    }
}
