//! What a module can tell of itself, most of it without reading a function's body.

use orc_core::{Interface, Name, Result};

use super::{Body, Module};
use crate::llvm::{Global, Kind, OwnedModule};
use crate::summary::Summary;

impl Module {
    /// Roughly how many instructions it has. For bitcode, that is a generous guess from its length.
    ///
    /// # Errors
    ///
    /// [`Error::ContextAbandoned`](crate::Error::ContextAbandoned).
    pub fn estimate_size(&self) -> Result<usize> {
        const BYTES_PER_INSTRUCTION: usize = 8;
        let count = |module: &OwnedModule| module.enter(|ir| Ok(ir.count_instructions()));
        let size = match &self.body {
            Body::Live(module) => count(module),
            Body::Bitcode(bitcode) => Ok(bitcode.bytes().len() / BYTES_PER_INSTRUCTION),
            Body::Text(text) => text.ir(&self.name).and_then(count),
        };
        size.map_err(|error| error.blame(&self.name))
    }

    /// The global symbols that the module's object will define, as a linker will see them.
    ///
    /// No function body is read. Symbols that only assembly inside a function defines are not seen.
    ///
    /// # Errors
    ///
    /// If the bitcode cannot be read, or the module-level assembly cannot be assembled.
    pub fn interface(&self) -> Result<Interface> {
        self.summarize(|summary| summary.interface(&self.name))
    }

    /// The symbols that the module declares, other than weakly, and does not define.
    ///
    /// Routines that the code generator calls of its own accord, such as `memcpy`, are not listed.
    ///
    /// # Errors
    ///
    /// Those of [`interface`](Self::interface).
    pub fn needs(&self) -> Result<Vec<Name>> {
        self.summarize(|summary| summary.needs().to_vec())
    }

    /// The target triple that the module names, which is empty if it names none.
    ///
    /// # Errors
    ///
    /// If the bitcode cannot be read.
    pub fn triple(&self) -> Result<String> {
        let triple = match &self.body {
            Body::Live(module) => module.enter(|ir| Ok(ir.triple())),
            Body::Bitcode(bitcode) => bitcode.triple(),
            Body::Text(text) => text.ir(&self.name).and_then(|it| it.enter(|ir| Ok(ir.triple()))),
        };
        triple.map_err(|error| error.blame(&self.name))
    }

    /// The value of a module flag that is a string or an integer, as text.
    ///
    /// # Errors
    ///
    /// Those of [`verify`](Self::verify).
    pub fn flag(&mut self, name: &str) -> Result<Option<String>> {
        let value = self.ready()?.enter(|ir| Ok(ir.flag(name)));
        value.map_err(|error| error.blame(&self.name))
    }

    /// For each function that the module defines, the value of its string attribute `key`, unless
    /// that is missing or empty.
    ///
    /// # Errors
    ///
    /// Those of [`verify`](Self::verify).
    pub fn function_attributes(&mut self, key: &str) -> Result<Vec<Option<String>>> {
        self.map_functions(|function| {
            let value = function.as_function()?.text_attribute(key);
            (!value.is_empty()).then(|| String::from_utf8_lossy(value).into())
        })
    }

    /// The names of the functions that the module defines, local ones too, in the same order.
    ///
    /// # Errors
    ///
    /// Those of [`verify`](Self::verify).
    pub fn function_names(&mut self) -> Result<Vec<Name>> {
        self.map_functions(|function| Name::new(function.name()))
    }

    fn map_functions<R>(&mut self, read: impl Fn(Global<'_>) -> R) -> Result<Vec<R>> {
        let values = self.ready()?.enter(|ir| {
            let defined = ir.globals().filter(|it| it.kind() == Kind::Function && it.is_emitted());
            Ok(defined.map(read).collect())
        });
        values.map_err(|error| error.blame(&self.name))
    }

    pub(crate) fn summarize<R>(&self, read: impl FnOnce(&Summary) -> R) -> Result<R> {
        let result = match &self.body {
            Body::Live(module) => module.enter(Summary::of).map(|summary| read(&summary)),
            Body::Bitcode(bitcode) => bitcode.summary(&self.name).map(read),
            Body::Text(text) => text.summary(&self.name).map(read),
        };
        result.map_err(|error| error.blame(&self.name))
    }
}
