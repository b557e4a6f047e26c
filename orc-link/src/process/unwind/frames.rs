//! Registering frames with the unwinders themselves, for code that no search table covers.
//!
//! This is the slow way: libgcc before version 13 and LLVM's libunwind keep plain lists.

use std::ffi::{CStr, c_void};

use orc_core::{Address, UnwindTable};

use crate::process::loader::{self, Scope, SharedObject};

type Entry = unsafe extern "C" fn(*const c_void);

unsafe extern "C" {
    fn __register_frame(frames: *const c_void);
    fn __deregister_frame(frames: *const c_void);
}

/// One object's frames, withdrawn when dropped.
#[derive(Default)]
pub(super) struct Frames {
    /// The calls that undo the registration.
    undo: Vec<(Entry, Address)>,
    libgcc: Option<SharedObject>,
}

impl Frames {
    /// # Safety
    ///
    /// `table` must describe well-formed frames that outlive the result.
    pub(super) unsafe fn register(table: &UnwindTable<'_>) -> Self {
        let mut frames = Self::default();
        // LLVM's libunwind takes one description at a time, and libgcc the whole section. With
        // both in the process, `__register_frame` could be either, so each is asked for by name.
        let llvm = entries(Scope::GLOBAL, c"__unw_add_dynamic_fde", c"__unw_remove_dynamic_fde");
        let libgcc = if llvm.is_some() {
            frames.libgcc = SharedObject::already_loaded(loader::LIBGCC);
            let scope = frames.libgcc.as_ref().map(SharedObject::scope);
            scope.and_then(|scope| entries(scope, c"__register_frame", c"__deregister_frame"))
        } else {
            Some([__register_frame as Entry, __deregister_frame])
        };
        let descriptions = table.functions.iter().map(|function| (llvm, function.description));
        for (entries, argument) in descriptions.chain([(libgcc, table.frames.start)]) {
            if let Some([add, remove]) = entries {
                // SAFETY: each unwinder gets what it expects, and the caller vouches for that.
                unsafe { add(argument.as_ptr()) };
                frames.undo.push((remove, argument));
            }
        }
        frames
    }
}

fn entries(scope: Scope<'_>, add: &CStr, remove: &CStr) -> Option<[Entry; 2]> {
    let found = [scope.find(add, None)?, scope.find(remove, None)?];
    // SAFETY: the functions that this file asks for all take one address.
    Some(found.map(|address| unsafe { std::mem::transmute::<*mut (), Entry>(address.as_ptr()) }))
}

impl Drop for Frames {
    fn drop(&mut self) {
        for (remove, argument) in self.undo.drain(..).rev() {
            // SAFETY: this was registered, and its memory is still there.
            unsafe { remove(argument.as_ptr()) };
        }
    }
}
