//! Thread-local storage for Mach-O code.
//!
//! Code calls the [`thunk`] in a descriptor, whose second word the linker points at the two words of
//! [`descriptor`]. dyld's own thunk and its packing are private, so ours uses only `pthread` keys.
//! A thread owns its copies. That of a dropped block goes at the thread's next first access, or end.

use std::alloc::Layout;
use std::arch::naked_asm;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use foldhash::HashMap;
use orc_core::fork::Lock;
use orc_core::{Address, Code, ExecutorError, Extent, ThreadLocal, ThreadLocalBlock};

use crate::process::errno;
use crate::process::thread_locals::{self, HeapCopy, Invalid};

/// `PTHREAD_DESTRUCTOR_ITERATIONS`: how often the keys of an ending thread are gone through.
const ROUNDS: u32 = 4;

/// No key has the number 0, which holds the thread itself.
const NO_KEY: libc::pthread_key_t = 0;

/// The key of each thread's [`Copies`]. Set while [`BLOCKS`] is locked.
static KEY: AtomicU64 = AtomicU64::new(NO_KEY);

/// Numbers are never reused, because a thread may still have a copy under an old one.
struct Blocks {
    last_id: u32,
    by_id: BTreeMap<u32, Block>,
    /// The numbers of the host's variables, each of which counts as a block.
    by_descriptor: BTreeMap<Address, u32>,
}

static BLOCKS: Lock<Blocks> =
    Lock::new(Blocks { last_id: 0, by_id: BTreeMap::new(), by_descriptor: BTreeMap::new() });

enum Block {
    Jit { layout: Layout, image: Box<[u8]> },
    Host { descriptor: Address },
}

impl Blocks {
    fn insert(&mut self, block: Block) -> u32 {
        self.last_id = self.last_id.wrapping_add(1);
        self.by_id.insert(self.last_id, block);
        self.last_id
    }
}

struct JitBlock(u32);

pub(in crate::process) fn create_block(
    extent: Extent,
) -> Result<Box<dyn ThreadLocalBlock>, ExecutorError> {
    let layout = thread_locals::layout_of(extent)?;
    let mut blocks = BLOCKS.lock();
    if KEY.load(Acquire) == NO_KEY {
        let mut key = NO_KEY;
        // SAFETY: only `first_access` gives the key values.
        match unsafe { libc::pthread_key_create(&mut key, Some(thread_ends)) } {
            0 => KEY.store(key, Release),
            code => {
                let cause = io::Error::from_raw_os_error(code);
                return Err(ExecutorError::System { action: "make a key for threads", cause });
            }
        }
    }
    Ok(Box::new(JitBlock(blocks.insert(Block::Jit { layout, image: Box::default() }))))
}

impl ThreadLocalBlock for JitBlock {
    fn id(&self) -> u32 {
        self.0
    }

    fn set_image(&mut self, values: &[u8]) -> Result<(), ExecutorError> {
        let mut blocks = BLOCKS.lock();
        let Some(Block::Jit { layout, image }) = blocks.by_id.get_mut(&self.0) else {
            return Err(Invalid::Block(self.0).into());
        };
        if values.len() > layout.size() {
            return Err(Invalid::Image { image: values.len(), block: layout.size() }.into());
        }
        *image = values.into();
        Ok(())
    }
}

impl Drop for JitBlock {
    fn drop(&mut self) {
        BLOCKS.lock().by_id.remove(&self.0);
    }
}

/// The variable of a loaded image that has this descriptor.
pub(super) fn host_variable(descriptor: Address) -> ThreadLocal {
    let mut blocks = BLOCKS.lock();
    let known = blocks.by_descriptor.get(&descriptor).copied();
    let block = known.unwrap_or_else(|| blocks.insert(Block::Host { descriptor }));
    blocks.by_descriptor.insert(descriptor, block);
    ThreadLocal { block, offset: 0 }
}

/// The address of a host variable's descriptor and 0, or else 0 and a block with an offset.
pub(in crate::process) fn descriptor(variable: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
    match BLOCKS.lock().by_id.get(&variable.block).ok_or(Invalid::Block(variable.block))? {
        Block::Host { descriptor } => Ok([descriptor.get(), 0]),
        Block::Jit { .. } => Ok([0, u64::from(variable.offset) << 32 | u64::from(variable.block)]),
    }
}

fn only_mach_o() -> ExecutorError {
    let action = "give thread-local variables to ELF code on macOS";
    ExecutorError::System { action, cause: io::ErrorKind::Unsupported.into() }
}

pub(in crate::process) fn index(_: ThreadLocal) -> Result<[u64; 2], ExecutorError> {
    Err(only_mach_o())
}

pub(in crate::process) fn thread_pointer_offset(_: ThreadLocal) -> Result<i64, ExecutorError> {
    Err(only_mach_o())
}

#[derive(Default)]
struct Copies {
    by_block: HashMap<u32, HeapCopy>,
    /// How many there may be before those of dropped blocks are looked for.
    sweep_at: usize,
    rounds_survived: u32,
}

/// The address of this thread's copy of a variable. If the block is gone or memory has run out,
/// there is nobody to report to, and the answer is a null pointer, so that the access faults.
unsafe extern "C" fn locate(&[host, ours]: &[u64; 2]) -> *mut u8 {
    type Thunk = unsafe extern "C" fn(*const c_void) -> *mut u8;
    if host != 0 {
        let descriptor = Address::new(host).as_ptr::<Thunk>();
        // SAFETY: a descriptor starts with its thunk, whose convention is stricter than C's. Code
        // that uses a library's variable keeps the library loaded.
        return unsafe { (*descriptor)(descriptor.cast()) };
    }
    let (block, offset) = (ours as u32, (ours >> 32) as usize);
    // SAFETY: the key was made with the block, and its value is null or this thread's own.
    let copies = unsafe { libc::pthread_getspecific(KEY.load(Acquire)).cast::<Copies>().as_ref() };
    let known = copies.and_then(|copies| copies.by_block.get(&block)).map(HeapCopy::start);
    let start = known.or_else(|| errno::preserving(|| first_access(block)));
    start.map_or(ptr::null_mut(), |start| start.as_ptr().wrapping_add(offset))
}

#[cold]
fn first_access(block: u32) -> Option<NonNull<u8>> {
    let key = KEY.load(Acquire);
    // SAFETY: the key's value is null, or a box that only this thread touches.
    let copies = unsafe {
        if libc::pthread_getspecific(key).is_null() {
            libc::pthread_setspecific(key, Box::into_raw(Box::<Copies>::default()).cast());
        }
        libc::pthread_getspecific(key).cast::<Copies>().as_mut()?
    };
    let blocks = BLOCKS.lock();
    if copies.by_block.len() >= copies.sweep_at {
        copies.by_block.retain(|id, _| blocks.by_id.contains_key(id));
        copies.sweep_at = 2 * copies.by_block.len();
    }
    let Block::Jit { layout, image } = blocks.by_id.get(&block)? else { return None };
    Some(copies.by_block.entry(block).or_insert(HeapCopy::new(*layout, image)?).start())
}

/// Frees a thread's copies in the last round, since the destructors of other keys may use them.
unsafe extern "C" fn thread_ends(value: *mut c_void) {
    let copies = value.cast::<Copies>();
    // SAFETY: the value is this thread's box, and the key has just been cleared.
    unsafe {
        (*copies).rounds_survived += 1;
        if (*copies).rounds_survived < ROUNDS {
            libc::pthread_setspecific(KEY.load(Acquire), value);
        } else {
            drop(Box::from_raw(copies));
        }
    }
}

/// Takes a descriptor in `x0`, and returns there the address of the variable. It may change only
/// `x16`, `x17` and the flags besides.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub(super) unsafe extern "C" fn thunk() {
    naked_asm!(
        "stp x29, x30, [sp, -16]!",
        "mov x29, sp",
        "sub sp, sp, 16 * 8 + 32 * 16",
        ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "str x\\n, [sp, 8 * \\n]",
        ".endr",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "str q\\n, [sp, 16 * 8 + 16 * \\n]",
        ".endr",
        "ldr x0, [x0, 8]",
        "bl {locate}",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
        "ldr q\\n, [sp, 16 * 8 + 16 * \\n]",
        ".endr",
        ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "ldr x\\n, [sp, 8 * \\n]",
        ".endr",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        "ret",
        locate = sym locate,
    )
}

/// Takes a descriptor in `rdi`, and returns the address of the variable in `rax`. Compilers count
/// on it to keep the other integer registers, and not the vector ones.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
pub(super) unsafe extern "C" fn thunk() {
    naked_asm!(
        "push rbp",
        "mov rbp, rsp",
        "push rcx; push rdx; push rsi; push rdi; push r8; push r9; push r10; push r11",
        "and rsp, -16",
        "mov rdi, [rdi + 8]",
        "call {locate}",
        "lea rsp, [rbp - 8 * 8]",
        "pop r11; pop r10; pop r9; pop r8; pop rdi; pop rsi; pop rdx; pop rcx",
        "pop rbp",
        "ret",
        locate = sym locate,
    )
}

type Destructor = unsafe extern "C" fn(*mut c_void);

struct Pending {
    destructor: Destructor,
    object: *mut c_void,
    _code: Code,
}

/// What JIT code's calls of `_tlv_atexit` come to. The destructor goes on dyld's list for the
/// thread, and keeps its code alive. It is refused if that code is already on its way out.
pub(super) unsafe extern "C" fn thread_atexit(
    destructor: Destructor,
    object: *mut c_void,
    handle: *const c_void,
) -> c_int {
    unsafe extern "C" {
        fn _tlv_atexit(destructor: Destructor, object: *mut c_void);
    }

    unsafe extern "C" fn run(pending: *mut c_void) {
        // SAFETY: it was boxed below, dyld calls us once, and the code is still mapped.
        unsafe {
            let pending = Box::from_raw(pending.cast::<Pending>());
            (pending.destructor)(pending.object);
        }
    }

    errno::preserving(|| {
        let code = thread_locals::claimant(Address::from_ptr(handle));
        let Some(_code) = code.and_then(|code| code.upgrade()) else { return -1 };
        let pending = Box::into_raw(Box::new(Pending { destructor, object, _code }));
        // SAFETY: `run` takes a boxed `Pending`.
        unsafe { _tlv_atexit(run, pending.cast()) };
        0
    })
}
