//! Owning LLVM modules, and reading them from text and bitcode.

use std::ffi::c_char;
use std::ptr;

use llvm_sys::core::{LLVMDisposeModule, LLVMModuleCreateWithNameInContext};
use llvm_sys::prelude::LLVMModuleRef;
use orc_core::Bytes;

use super::fill::Filling;
use super::{Context, Ir, shim};
use crate::error::excerpt;
use crate::{Error, Target};

/// A module, with the context that it is in.
pub(crate) struct OwnedModule {
    context: Context,
    /// Null once disposed of.
    raw: LLVMModuleRef,
}

// SAFETY: the module is touched only under its context's lock.
unsafe impl Send for OwnedModule {}

impl OwnedModule {
    /// # Safety
    ///
    /// `raw` is a module in `context`, and the caller gives it up.
    pub(crate) unsafe fn from_raw(context: Context, raw: LLVMModuleRef) -> Self {
        Self { context, raw }
    }

    /// An empty module in a context of its own.
    pub(crate) fn empty() -> Result<Self, Error> {
        Self::empty_in(Context::new())
    }

    pub(crate) fn empty_in(context: Context) -> Result<Self, Error> {
        // SAFETY: the context is locked.
        let raw = context
            .enter(|raw| Ok(unsafe { LLVMModuleCreateWithNameInContext(c"".as_ptr(), raw) }))?;
        Ok(Self { context, raw })
    }

    /// Parses `text`, without verifying it, into a context of its own.
    pub(crate) fn parse(text: &[u8]) -> Result<Self, Error> {
        let module = Self::empty()?;
        module.fill(text)?;
        Ok(module)
    }

    /// Parses `text` into this module, which is empty.
    pub(super) fn fill(&self, text: &[u8]) -> Result<(), Error> {
        self.enter(|ir| {
            let host = Target::host();
            let (mut line, mut column) = (0, 0);
            // SAFETY: the module is locked and empty, and the message is ours.
            let failure = unsafe {
                let triple = host.triple().into();
                shim::take_message(shim::orc_parse_text(
                    ir.raw(),
                    text.into(),
                    triple,
                    &mut line,
                    &mut column,
                ))
            };
            if let Some(message) = failure {
                let [line, column] = [line, column + 1].map(|number| number.max(1).unsigned_abs());
                return Err(Error::Syntax { line, column, message: excerpt(&message) });
            }
            if !ir.declares_current_debug_info() {
                ir.strip_debug_info();
            }
            Ok(())
        })
    }

    pub(super) fn raw(&self) -> LLVMModuleRef {
        self.raw
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// Locks the context and calls `work` inside LLVM.
    pub(crate) fn enter<R>(
        &self,
        work: impl FnOnce(Ir<'_>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        // SAFETY: the context stays locked for as long as the view can live.
        self.context.enter(|_| work(unsafe { Ir::new(self.raw) }))
    }

    /// Like [`enter`](Self::enter), but disposes of the module before anything else can happen.
    pub(crate) fn consume<R>(
        mut self,
        work: impl FnOnce(Ir<'_>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        dispose_after(&self.context, &mut self.raw, work)
    }
}

fn dispose_after<R>(
    context: &Context,
    raw: &mut LLVMModuleRef,
    work: impl FnOnce(Ir<'_>) -> Result<R, Error>,
) -> Result<R, Error> {
    // SAFETY: the context is locked, the view ends with `work`, and the handle is not used again.
    context.enter(|_| unsafe {
        let result = work(Ir::new(*raw));
        LLVMDisposeModule(std::mem::replace(raw, ptr::null_mut()));
        result
    })
}

impl Drop for OwnedModule {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // A module in an abandoned context cannot be freed.
            let _ = dispose_after(&self.context, &mut self.raw, |_| Ok(()));
        }
    }
}

/// Bitcode of which only the globals have been read, in a context of its own.
pub(crate) struct LazyModule {
    /// Goes before the bytes that it borrows.
    module: OwnedModule,
    bitcode: Bytes,
    /// The copy that LLVM reads in place of `bitcode`, if there is one.
    _hollow: Option<Bytes>,
}

impl LazyModule {
    pub(crate) fn open(bitcode: Bytes) -> Result<Self, Error> {
        let mut module = OwnedModule { context: Context::new(), raw: ptr::null_mut() };
        // SAFETY: the context is locked. The bytes never move or change, and the result keeps them.
        let opened = module.context.enter(|context| unsafe {
            check(shim::orc_open_bitcode(context, bitcode[..].into(), &mut module.raw))
        });
        opened.map_err(blame_bitcode)?;
        Ok(Self { module, bitcode, _hollow: None })
    }

    /// Opens `hollow`, a copy of `bitcode` in which poison stands for each of `arrays`, and for
    /// nothing else. `None` if that fails, or if an array is missing.
    pub(crate) fn open_hollow(
        bitcode: Bytes,
        hollow: Bytes,
        arrays: impl Iterator<Item = Option<impl AsRef<[u8]>>>,
    ) -> Option<Self> {
        let opened = Self::open(hollow).ok()?;
        let mut filling = Filling::default();
        for array in arrays {
            // Outside LLVM, so that it is freed even after a fatal error.
            let array = array?;
            opened
                .enter(|ir| {
                    filling.add(ir, array.as_ref());
                    Ok(())
                })
                .ok()?;
        }
        opened
            .enter(|ir| {
                filling.finish(ir);
                Ok(())
            })
            .ok()?;
        Some(Self { module: opened.module, bitcode, _hollow: Some(opened.bitcode) })
    }

    /// Calls `work` inside LLVM. Defined functions have no blocks yet.
    pub(crate) fn enter<R>(
        &self,
        work: impl FnOnce(Ir<'_>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.module.enter(work)
    }

    pub(crate) fn bitcode(&self) -> &[u8] {
        &self.bitcode
    }

    pub(super) fn context(&self) -> &Context {
        &self.module.context
    }

    /// Reads the rest, and tells whether that involved verifying it.
    pub(crate) fn load(self) -> Result<(OwnedModule, bool), Error> {
        let verified = self.module.enter(|ir| {
            // SAFETY: the module is locked, and its bitcode is still there.
            unsafe { check(shim::orc_load_bodies(ir.raw())) }?;
            // The reader's last step verifies a module with debug information, and prints what it
            // finds. Coming first leaves it nothing to find.
            let verify = ir.declares_current_debug_info();
            if verify {
                ir.verify()?;
            }
            // SAFETY: as above.
            unsafe { check(shim::orc_finish_loading(ir.raw())) }?;
            Ok(verify)
        });
        let verified = verified.map_err(blame_bitcode)?;
        Ok((self.module, verified))
    }
}

/// # Safety
///
/// `failure` is what one of the shim's bitcode functions returned.
pub(super) unsafe fn check(failure: *mut c_char) -> Result<(), Error> {
    // SAFETY: those functions give away their message.
    let message = unsafe { shim::take_message(failure) };
    message.map_or(Ok(()), |message| Err(Error::Bitcode { message: excerpt(&message) }))
}

/// The reader reports some kinds of damage as fatal errors.
pub(super) fn blame_bitcode(error: Error) -> Error {
    match error {
        Error::Fatal { reason: message } | Error::Diagnostic { message } => {
            Error::Bitcode { message }
        }
        other => other,
    }
}
