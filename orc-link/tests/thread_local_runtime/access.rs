//! The ways in which compiled code reaches a thread-local variable.

use std::ffi::{c_int, c_void};

use orc_core::{Address, Executor, Extent, Name, ThreadLocal, ThreadLocalBlock};
use orc_link::InProcess;

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
pub(crate) mod arch;

pub(crate) type Destructor = extern "C" fn(*mut c_void);
pub(crate) type ThreadAtExit = unsafe extern "C" fn(Destructor, *mut c_void, u64) -> c_int;

pub(crate) fn executor() -> InProcess {
    InProcess::new()
}

pub(crate) fn runtime_function(name: &str) -> Address {
    let found = executor().process().find(&[Name::new(name)]).unwrap();
    found[0].unwrap().value.address().unwrap()
}

pub(crate) fn thread_atexit(name: &str) -> ThreadAtExit {
    // SAFETY: both names of the function have this signature.
    unsafe { std::mem::transmute(runtime_function(name).as_ptr::<c_void>()) }
}

pub(crate) fn empty_block(size: u64, align: u64) -> Box<dyn ThreadLocalBlock> {
    executor().create_thread_locals(Extent { size, align }).unwrap()
}

/// A block that starts with the word `first`.
pub(crate) fn block(size: u64, align: u64, first: u64) -> Box<dyn ThreadLocalBlock> {
    let mut block = empty_block(size, align);
    block.set_image(&first.to_ne_bytes()).unwrap();
    block
}

pub(crate) fn at(block: &dyn ThreadLocalBlock, offset: u32) -> ThreadLocal {
    ThreadLocal { block: block.id(), offset }
}

/// This thread's copy of a word. It is used only while its block lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Word(pub(crate) u64);

impl Word {
    /// Initial and local exec.
    pub(crate) fn fixed(offset: i64) -> Self {
        Self(arch::thread_pointer().wrapping_add_signed(offset))
    }

    pub(crate) fn get(self) -> u64 {
        // SAFETY: see the type.
        unsafe { Address::new(self.0).as_ptr::<u64>().read_volatile() }
    }

    pub(crate) fn replace(self, value: u64) -> u64 {
        // SAFETY: see the type.
        unsafe { Address::new(self.0).as_ptr::<u64>().replace(value) }
    }
}

/// What a linker puts in an object for one variable.
#[derive(Clone, Copy)]
pub(crate) struct Variable {
    pub(crate) get_address: u64,
    pub(crate) index: [u64; 2],
    pub(crate) descriptor: [u64; 2],
}

impl Variable {
    pub(crate) fn new(variable: ThreadLocal) -> Self {
        static GET_ADDRESS: std::sync::OnceLock<Address> = std::sync::OnceLock::new();
        Self {
            get_address: GET_ADDRESS.get_or_init(|| runtime_function("__tls_get_addr")).get(),
            index: executor().thread_local_index(variable).unwrap(),
            descriptor: executor().thread_local_descriptor(variable).unwrap(),
        }
    }

    pub(crate) fn first_of(block: &dyn ThreadLocalBlock) -> Self {
        Self::new(at(block, 0))
    }

    /// General and local dynamic.
    pub(crate) fn by_index(&self) -> Word {
        Word(arch::call_get_address(self))
    }

    /// TLSDESC.
    pub(crate) fn by_descriptor(&self) -> Word {
        Word::fixed(arch::call_resolver(self))
    }

    /// The place on which both dynamic models agree.
    pub(crate) fn word(&self) -> Word {
        let word = self.by_descriptor();
        assert_eq!(word, self.by_index());
        word
    }
}
