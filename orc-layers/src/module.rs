//! Modules: live IR, or bitcode or text that has yet to be parsed.

mod inspect;
mod unparsed;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use llvm_sys::prelude::{LLVMContextRef, LLVMModuleRef};
use orc_core::{Bytes, Name, Result};
pub(crate) use unparsed::Unparsed;

use crate::bitcode::{Bitcode, is_bitcode};
use crate::extract::Meter;
use crate::llvm::{Ir, OwnedModule};
use crate::text::Text;
use crate::{Context, Error, Level, prepare, text};

/// What errors call a module that was given no name.
const UNNAMED: &str = "<module>";

/// A module of LLVM IR, which can move between threads.
///
/// Bitcode stays as it is, sharing its bytes, until something needs the IR. Every module is
/// verified before a pass or the code generator sees it.
pub struct Module {
    name: Name,
    body: Body,
    level: Option<Level>,
    meter: Option<Arc<Meter>>,
    /// Whether the IR is known to be valid as it stands.
    verified: bool,
    /// Whether the user vouches for it, whatever is done to it.
    trusted: bool,
    /// How long making it ready has taken so far.
    pub(crate) verify_time: Duration,
}

enum Body {
    Live(OwnedModule),
    Bitcode(Box<Bitcode>),
    Text(Box<Text>),
}

impl Module {
    /// Parses IR text into a context of its own.
    ///
    /// # Errors
    ///
    /// [`Error::Syntax`] if it is not IR.
    pub fn parse(text: impl AsRef<str>) -> Result<Self> {
        Self::from_text(UNNAMED.into(), text.as_ref().as_bytes())
    }

    /// Takes the contents of a file, which errors call `name`: bitcode, or else IR text.
    ///
    /// # Errors
    ///
    /// [`Error::Syntax`] if it is neither. Damage to bitcode is found when it is read: see
    /// [`screen`](Self::screen).
    pub fn from_bytes(name: impl Into<Name>, bytes: impl Into<Bytes>) -> Result<Self> {
        let (name, bytes) = (name.into(), bytes.into());
        if is_bitcode(&bytes) {
            Ok(Self::unparsed(name, bytes))
        } else {
            Self::from_text(name, &bytes)
        }
    }

    /// The same, but not even text is parsed until something needs the IR, which with a warm
    /// [cache](crate::cache) is never. Whatever method does so first can give [`Error::Syntax`].
    pub fn unparsed(name: impl Into<Name>, bytes: impl Into<Bytes>) -> Self {
        let body = match bytes.into() {
            bytes if is_bitcode(&bytes) => Body::Bitcode(Box::new(Bitcode::new(bytes))),
            bytes => Body::Text(Box::new(Text::new(bytes))),
        };
        Self::new(name.into(), body)
    }

    /// The bitcode or text that the module was given as, until it becomes live IR.
    pub fn unparsed_bytes(&self) -> Option<&Bytes> {
        self.as_unparsed().map(Unparsed::bytes)
    }

    pub(crate) fn as_unparsed(&self) -> Option<&Unparsed> {
        match &self.body {
            Body::Live(_) => None,
            Body::Bitcode(bitcode) => Some(&bitcode.unparsed),
            Body::Text(text) => Some(&text.unparsed),
        }
    }

    pub(crate) fn as_bitcode(&self) -> Option<&Bitcode> {
        if let Body::Bitcode(bitcode) = &self.body { Some(bitcode) } else { None }
    }

    /// Takes over a module. Errors call it by its identifier.
    ///
    /// # Safety
    ///
    /// `raw` is a module in `context` with all of its bodies loaded, and the caller gives it up.
    pub unsafe fn from_raw(context: &Context, raw: LLVMModuleRef) -> Self {
        // SAFETY: the caller makes the same promise.
        let module = unsafe { OwnedModule::from_raw(context.clone(), raw) };
        // If the context has been abandoned, the module's first use will say so.
        let name = module.enter(|ir| Ok(ir.identifier())).ok();
        let name = name.filter(|name| !name.as_bytes().is_empty());
        Self::new(name.unwrap_or_else(|| UNNAMED.into()), Body::Live(module))
    }

    /// Takes over the module that `build` makes while `context` is locked.
    ///
    /// # Safety
    ///
    /// What `build` returns must do for [`from_raw`](Self::from_raw).
    ///
    /// # Errors
    ///
    /// Those of [`Context::with_raw`].
    pub unsafe fn build(
        context: &Context,
        build: impl FnOnce(LLVMContextRef) -> LLVMModuleRef,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for the result of `build`.
        context.with_raw(|raw| unsafe { Self::from_raw(context, build(raw)) })
    }

    fn new(name: Name, body: Body) -> Self {
        Self {
            name,
            body,
            level: None,
            meter: None,
            verified: false,
            trusted: false,
            verify_time: Duration::ZERO,
        }
    }

    pub(crate) fn from_owned(name: Name, module: OwnedModule) -> Self {
        Self::new(name, Body::Live(module))
    }

    fn from_text(name: Name, text: &[u8]) -> Result<Self> {
        match text::parse(&name, text) {
            Ok(module) => Ok(Self::new(name, Body::Live(module))),
            Err(error) => Err(error.blame(name)),
        }
    }

    /// Changes what errors call the module.
    #[must_use]
    pub fn with_name(self, name: impl Into<Name>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Chooses the level that a [`LevelSelector`](crate::LevelSelector) compiles the module at.
    /// `None` leaves that to its rule. The IR is not changed, so bitcode stays unparsed.
    #[must_use]
    pub fn with_level(self, level: impl Into<Option<Level>>) -> Self {
        Self { level: level.into(), ..self }
    }

    /// The level that was [chosen](Self::with_level) for it. A cache's key must include this.
    pub fn level(&self) -> Option<Level> {
        self.level
    }

    /// Has the optimiser and the code generator tell `meter` what this module costs them.
    #[must_use]
    pub fn with_meter(self, meter: impl Into<Option<Arc<Meter>>>) -> Self {
        Self { meter: meter.into(), ..self }
    }

    /// The meter that it was [given](Self::with_meter).
    pub fn meter(&self) -> Option<&Arc<Meter>> {
        self.meter.as_ref()
    }

    /// Turns verification off for this module.
    ///
    /// # Safety
    ///
    /// The IR is valid, and stays so through every transform. LLVM may do anything otherwise.
    #[must_use]
    pub unsafe fn assume_valid(self) -> Self {
        Self { trusted: true, ..self }
    }

    /// What errors call the module.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The context that the IR is in, unless it is still [unparsed](Self::unparsed).
    pub fn context(&self) -> Option<&Context> {
        match &self.body {
            Body::Live(module) => Some(module.context()),
            Body::Bitcode(_) | Body::Text(_) => None,
        }
    }

    /// Parses the module if it is bitcode, and checks it unless that has been done.
    ///
    /// Definitions that passes could drop, `linkonce` ones, become `weak`.
    ///
    /// # Errors
    ///
    /// [`Error::Bitcode`] or [`Error::Invalid`].
    pub fn verify(&mut self) -> Result<()> {
        self.ready().map(drop)
    }

    /// Reads and verifies bitcode or [unparsed](Self::unparsed) text in a child process, to learn
    /// whether that is safe to do here.
    ///
    /// Bitcode has no checksum, and LLVM's reader trusts parts of it. Truncation and most other
    /// damage are errors anyway, but a changed byte can crash the reader. So can malformed metadata
    /// crash the parser of text, or the verifier. Screen a module that may have been damaged before
    /// doing anything else with it. That costs a `fork`, which waits for running compilations, and
    /// a second parse. It is no defence against crafted input, and does nothing for live IR.
    ///
    /// # Errors
    ///
    /// For bitcode, [`Error::Bitcode`]. For text, the error that parsing or verifying it gives, or
    /// [`Error::Invalid`] if the child crashed or hung. [`Error::System`] if no child can be started.
    pub fn screen(&self) -> Result<()> {
        match &self.body {
            Body::Live(_) => Ok(()),
            Body::Text(text) => text.screen().map_err(|error| error.blame(&self.name)),
            Body::Bitcode(bitcode) => bitcode.screen().map_err(|error| error.blame(&self.name)),
        }
    }

    /// Locks the module's context and calls `work` with its handle, parsing it first if need be.
    ///
    /// `work` may change the module, which is then verified again, but must not dispose of it.
    ///
    /// # Errors
    ///
    /// [`Error::Bitcode`], or those of [`Context::with_raw`].
    pub fn with_raw<R>(&mut self, work: impl FnOnce(LLVMModuleRef) -> R) -> Result<R> {
        self.edit(|ir| work(ir.raw()))
    }

    /// Lets `work` change the IR, which will then be verified again.
    pub(crate) fn edit<R>(&mut self, work: impl FnOnce(Ir<'_>) -> R) -> Result<R> {
        self.verified = false;
        let live = self.body.live(&self.name);
        let result = live.and_then(|(module, _)| module.enter(|ir| Ok(work(ir))));
        result.map_err(|error| error.blame(&self.name))
    }

    /// The IR as text.
    ///
    /// # Errors
    ///
    /// [`Error::Bitcode`] or [`Error::ContextAbandoned`].
    pub fn to_text(&mut self) -> Result<String> {
        let text =
            self.body.live(&self.name).and_then(|(module, _)| module.enter(|ir| Ok(ir.to_text())));
        text.map_err(|error| error.blame(&self.name))
    }

    /// The IR as bitcode. If it is still bitcode, these are the same bytes, shared.
    ///
    /// # Errors
    ///
    /// Live IR is verified first, since only valid IR can be written.
    pub fn to_bitcode(&mut self) -> Result<Bytes> {
        if let Body::Bitcode(bitcode) = &self.body {
            return Ok(bitcode.bytes().clone());
        }
        let bitcode = self.ready()?.enter(|ir| Ok(ir.to_bitcode().into()));
        bitcode.map_err(|error| error.blame(&self.name))
    }

    /// The IR, fit for passes to see.
    pub(crate) fn ready(&mut self) -> Result<&OwnedModule> {
        let blame = |error: Error| error.blame(&self.name);
        let began = (!self.verified).then(Instant::now);
        let (module, verified_by_reader) = self.body.live(&self.name).map_err(blame)?;
        if let Some(began) = began {
            let _span = tracing::info_span!("verify", module = %self.name).entered();
            let checked = module.enter(|ir| {
                if !self.trusted && !verified_by_reader {
                    ir.verify()?;
                }
                prepare::pin_symbols(ir);
                Ok(())
            });
            checked.map_err(blame)?;
            self.verified = true;
            self.verify_time += began.elapsed();
        }
        Ok(module)
    }

    pub(crate) fn into_ready(mut self) -> Result<OwnedModule> {
        self.verify()?;
        match self.body {
            Body::Live(module) => Ok(module),
            _ => unreachable!("verifying parses the module"),
        }
    }
}

impl Body {
    /// The IR, and whether it was parsed and verified just now.
    fn live(&mut self, name: &Name) -> Result<(&OwnedModule, bool), Error> {
        let mut verified = false;
        if let Self::Bitcode(bitcode) = self {
            let module;
            (module, verified) = bitcode.parse(name)?;
            *self = Self::Live(module);
        } else if let Self::Text(text) = self {
            *self = Self::Live(text.take_ir(name)?);
        }
        match self {
            Self::Live(module) => Ok((module, verified)),
            _ => unreachable!("it was parsed above"),
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.body {
            Body::Live(_) => "live",
            Body::Bitcode(_) => "bitcode",
            Body::Text(_) => "text",
        };
        write!(f, "Module({:?}, {state})", self.name)
    }
}
