//! `orc extract`.

use std::ffi::c_int;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};
use orc_jit::orc_core::ValueType;
use orc_jit::orc_layers::{Compiler, LlvmCompiler, Optimizer};
use orc_jit::{Argument, Input, IrLibrary, Level, Module, Name, Target, Variables};

const EXAMPLES: &str = "\
Examples:
  orc extract --entry main -o program.bc *.bc
  orc extract --entry scale --const 1=8 --const 2=0.5 --emit asm -o - kernels.ll";

/// Cut a function, with all that it needs, out of LLVM IR
///
/// Without --const the IR is left as it is. With it, the function is specialised, all other functions
/// become local, and the whole is optimised at level 2.
///
/// FILE stands alone: it defines the mutable globals that it uses, under their own symbols.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Extract {
    /// LLVM IR text or bitcode. @FILE reads further arguments, one a line
    #[arg(value_name = "INPUT", required = true)]
    files: Vec<PathBuf>,

    /// The function to start from. Can be repeated
    #[arg(long = "entry", value_name = "NAME", required = true)]
    entries: Vec<String>,

    /// Fix an argument, counted from 0, to an integer, a floating-point number or an address
    #[arg(long = "const", value_name = "INDEX=VALUE", value_parser = constant)]
    constants: Vec<(usize, String)>,

    /// What to write [default: as the name of FILE ends in .bc, .s or .o, or else ir]
    #[arg(long, value_name = "FORM")]
    emit: Option<Emit>,

    /// Only declare mutable globals, so that they are those of the code that FILE is linked with
    #[arg(long)]
    share_variables: bool,

    /// Where to write, or `-` for standard output
    #[arg(short = 'o', value_name = "FILE")]
    output: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    Ir,
    Bitcode,
    Asm,
    Object,
}

impl Emit {
    fn of_file(path: &Path) -> Self {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("bc") => Self::Bitcode,
            Some("s" | "ptx") => Self::Asm,
            Some("o") => Self::Object,
            _ => Self::Ir,
        }
    }
}

fn constant(text: &str) -> Result<(usize, String), &'static str> {
    let (index, value) = text.split_once('=').ok_or("expected INDEX=VALUE, such as 1=8")?;
    Ok((index.parse().map_err(|_| "INDEX is the number of an argument, from 0")?, value.into()))
}

fn integer(text: &str) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    match digits.strip_prefix("0x") {
        Some(digits) if !digits.starts_with('-') => {
            Some(sign * i128::from_str_radix(digits, 16).ok()?)
        }
        _ => text.parse::<bool>().map(i128::from).or(text.parse()).ok(),
    }
}

/// Reads `text` as the `parameter` that it is for.
fn argument(text: &str, parameter: &ValueType) -> Result<Argument> {
    let (value, wanted) = match parameter {
        // Rounding twice could give the neighbour.
        ValueType::Float(32) => (text.parse::<f32>().ok().map(Argument::from), "a number"),
        ValueType::Float(_) | ValueType::Other => {
            (text.parse().ok().map(Argument::Float), "a number")
        }
        ValueType::Pointer => {
            let address = if text == "null" { Some(0) } else { integer(text) };
            (address.and_then(|it| it.try_into().ok()).map(Argument::LiteralPointer), "an address")
        }
        _ => (integer(text).map(Argument::Integer), "an integer"),
    };
    value.with_context(|| format!("`{}` is not {wanted}", text.escape_debug()))
}

fn open(path: &PathBuf) -> Result<Module> {
    match Input::open(path)? {
        Input::Module(module) => Ok(module),
        _ => bail!("{}: not LLVM IR: compile it with -emit-llvm", path.display()),
    }
}

/// The module's own, with no assumption about the CPU beyond those of its functions.
fn target_of(module: &mut Module) -> Result<Target> {
    let triple = module.triple()?;
    let target = Target::new(
        if triple.is_empty() { Target::host().triple().into() } else { triple }.as_str(),
    )?;
    // A GPU's code says once, for all its functions, what it is for.
    if !["nvptx", "amdgcn"].iter().any(|gpu| target.triple().starts_with(gpu)) {
        return Ok(target);
    }
    let mut first = |key| {
        Ok::<_, orc_jit::Error>(module.function_attributes(key)?.into_iter().flatten().next())
    };
    let target = first("target-cpu")?.map_or(Ok(target.clone()), |cpu| target.with_cpu(&cpu))?;
    Ok(target.with_features(&first("target-features")?.unwrap_or_default())?)
}

/// A linker objects to a second copy of an external variable, but nothing would to one of these.
fn note_copies(local_variables: &[Name]) {
    let Some((first, rest)) = local_variables.split_first() else { return };
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    let _ = writeln!(
        std::io::stderr(),
        "orc: note: the output has its own copy of the local variable `{first}`{more}, \
         which the code left behind does not see"
    );
}

impl Extract {
    pub(crate) fn execute(self) -> Result<c_int> {
        let library = IrLibrary::new(self.files.iter().map(open).collect::<Result<Vec<_>>>()?)?;
        let variables = if self.share_variables { Variables::Shared } else { Variables::Exported };
        let mut module = if self.constants.is_empty() {
            library.closure(&self.entries, variables)?
        } else {
            self.specialize(&library, variables)?
        };
        let compiler =
            |module: &mut Module| anyhow::Ok(LlvmCompiler::new(target_of(module)?, Level::O2));
        let bytes = match self.emit.unwrap_or(Emit::of_file(&self.output)) {
            Emit::Ir => module.to_text()?.into(),
            Emit::Bitcode => module.to_bitcode()?,
            Emit::Asm => compiler(&mut module)?.compile_to_assembly(module)?.into(),
            Emit::Object => compiler(&mut module)?.compile(module)?.bytes().clone(),
        };
        let written = if self.output == Path::new("-") {
            let mut stdout = std::io::stdout();
            stdout.write_all(&bytes).and_then(|()| stdout.flush())
        } else {
            std::fs::write(&self.output, bytes)
        };
        written.with_context(|| format!("cannot write {}", self.output.display()))?;
        // The closure of `main` is the whole program, beside which there is no other copy.
        if !self.share_variables && self.entries.iter().all(|entry| entry != "main") {
            note_copies(&library.local_variables(&self.entries)?);
        }
        Ok(0)
    }

    fn specialize(&self, library: &IrLibrary, variables: Variables) -> Result<Module> {
        ensure!(self.entries.len() == 1, "--const needs exactly one --entry");
        let (entry, clone) = (&self.entries[0], Name::new(format!("{}.fixed", self.entries[0])));
        let mut unit = library.specialize(entry)?;
        unit.set_variables(variables);
        unit.clone_function(entry, &clone)?;
        let parameters = unit.parameters(&clone)?;
        for (index, text) in &self.constants {
            let count = parameters.len();
            let parameter = parameters.get(*index);
            let parameter = parameter
                .with_context(|| format!("`{entry}` takes {count} arguments, counted from 0"));
            let fixed = parameter
                .and_then(|it| Ok(unit.fix_argument(&clone, *index, argument(text, it)?)?));
            fixed.with_context(|| format!("--const {index}={}", text.escape_debug()))?;
        }
        unit.register_as(&clone, entry)?;
        let mut module = unit.finalize()?.into_module();
        Optimizer::new(target_of(&mut module)?, Level::O2).optimize(&mut module)?;
        Ok(module)
    }
}
