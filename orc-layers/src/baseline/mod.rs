//! A back end for level 0 that is made to be quick, and leaves to LLVM what it does not know.
//!
//! ```text
//! eligibility ─► lower ─► homes ─► x86_64 ─► unwind      data
//!   (module)    (IR to ops) (registers) (bytes)       (variables)
//! ```
//!
//! It only reads the module, so any stage can decline it and LLVM can start afresh.

mod constants;
mod data;
mod eligibility;
mod homes;
mod lanes;
mod lower;
mod ops;
mod unwind;
mod x86_64;

use object::write::{Relocation, StandardSection};
use object::{Architecture, BinaryFormat, Endianness, SectionKind};
use orc_core::Object;

use self::constants::Output;
use self::unwind::Frame;
use crate::llvm::Ir;
use crate::{Compiler, Identity, Level, LlvmCompiler, Module, Target};

/// What a module has that this back end lacks.
struct Declined(&'static str);

type Result<T> = std::result::Result<T, Declined>;

impl From<object::write::Error> for Declined {
    fn from(_: object::write::Error) -> Self {
        Self("what an object cannot hold")
    }
}

fn require(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Declined(otherwise)) }
}

/// Generates code like that of LLVM's level 0, in a small part of the time.
///
/// It knows x86-64 ELF and the IR that C and most runtimes produce. A module with anything else in
/// it, such as exceptions, assembly, thread-locals or debug information, goes to [`LlvmCompiler`].
/// A `tracing` event named `declined`, at the debug level, then gives the `reason`.
#[derive(Clone, Debug)]
pub struct BaselineCompiler {
    llvm: LlvmCompiler,
}

impl BaselineCompiler {
    /// A compiler for `target`. Nothing is set up until the first module.
    pub fn new(target: Target) -> Self {
        Self { llvm: LlvmCompiler::new(target, Level::O0) }
    }
}

impl Compiler for BaselineCompiler {
    fn compile(&self, module: Module) -> orc_core::Result<Object> {
        self.llvm.compile_unless(module, |ir, target| {
            let tell = |Declined(reason): &_| tracing::debug!(name: "declined", reason);
            generate(ir, target).inspect_err(tell).ok()
        })
    }

    fn identity(&self) -> Option<Identity> {
        Identity::of_ours("baseline").with_all([self.llvm.identity()])
    }

    fn level(&self) -> Option<Level> {
        self.llvm.level()
    }
}

fn generate(ir: Ir<'_>, target: &Target) -> Result<Vec<u8>> {
    /// What LLVM gives a function. Pointers to C++ members need at least two.
    const FUNCTION_ALIGNMENT: u64 = 16;
    eligibility::check_target(target)?;
    eligibility::check_module(ir)?;
    let object =
        object::write::Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let mut output = Output::new(object, ir);
    let text = output.object.section_id(StandardSection::Text);
    let mut frames = Vec::new();
    for global in ir.globals().filter(|&it| it.is_emitted() && !eligibility::is_bookkeeping(it)) {
        if let Some(initial) = global.initial() {
            output.add_variable(global, initial)?;
        } else if let Some(function) = global.as_function() {
            let body = lower::lower(function, &mut output)?;
            let code = x86_64::emit(&body, !function.text_attribute("probe-stack").is_empty())?;
            let (symbol, alignment) =
                (output.symbol(global)?, global.preferred_alignment().max(FUNCTION_ALIGNMENT));
            output.reserve(code.bytes.len() as u64, alignment)?;
            let start = output.object.add_symbol_data(symbol, text, &code.bytes, alignment);
            for relocation in code.relocations {
                let relocation = Relocation { offset: start + relocation.offset, ..relocation };
                output.object.add_relocation(text, relocation)?;
            }
            frames.push(Frame {
                start,
                length: code.bytes.len() as u32,
                changes: code.frame_changes,
            });
        }
    }
    unwind::add(&mut output.object, text, x86_64::ENTRY, frames)?;
    // Without this, the system's linker makes the stack executable.
    output.object.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);
    Ok(output.object.write()?)
}
