//! Running a program of one bitcode file through each interface of the library.

use std::ffi::{CString, c_char, c_int};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, ptr, thread};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use orc_jit::orc_cod::{SplitLayer, SplitOptions};
use orc_jit::orc_core::{LayerUnit, LibraryGenerator, Scope, Session, ThreadPool};
use orc_jit::orc_layers::{CompileLayer, LlvmCompiler, Optimizer, Target, TransformLayer};
use orc_jit::orc_link::ObjectLinker;
use orc_jit::{Jit, Level, Module, Out, Passes};

type Main = unsafe extern "C" fn(c_int, *const *const c_char) -> c_int;

#[derive(Args)]
pub(crate) struct Options {
    through: Interface,
    /// Run the IR passes
    #[arg(long)]
    optimize: bool,
    file: PathBuf,
    #[arg(last = true)]
    arguments: Vec<CString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Interface {
    /// `Jit`, and a typed call
    Facade,
    /// `Jit`, and a packed call
    Packed,
    /// Layers put together by hand
    Crates,
}

/// Like the peer, this leaves the JIT to the end of the process.
pub(crate) fn run(options: &Options) -> Result<()> {
    let module = Module::from_bytes("program", fs::read(&options.file)?)?;
    let passes = if options.optimize { Level::O2.into() } else { Passes::none() };
    if let Interface::Crates = options.through {
        return run_in_own_stack(module, passes, options);
    }
    let jit = ManuallyDrop::new(Jit::builder().passes(passes).build()?);
    // SAFETY: the user has asked to run this program.
    unsafe { jit.add_module(module) }?;
    if let Interface::Facade = options.through {
        return call_main(&jit, &options.arguments);
    }
    let main = jit.packed("main")?;
    with_arguments(&options.arguments, |argc, argv| {
        let mut status: c_int = 0;
        // SAFETY: these are what a C program's `main` takes and returns.
        unsafe { main.call((argc, argv, Out(&mut status))) }?;
        Ok(status)
    })
}

fn run_in_own_stack(module: Module, passes: Passes, options: &Options) -> Result<()> {
    let link = Arc::new(ObjectLinker::new());
    let host = link.executor().process();
    let compile = CompileLayer::new(link, LlvmCompiler::new(Target::host(), Level::O2));
    let transform = TransformLayer::new(Arc::new(compile), Optimizer::new(Target::host(), passes));
    let mut split = SplitOptions::default();
    (split.threads, split.inlining) = (thread::available_parallelism()?, options.optimize);
    let top = Arc::new(SplitLayer::new(Arc::new(transform), split));

    let threads = Arc::new(ThreadPool::new(split.threads));
    let session = ManuallyDrop::new(Session::with_dispatcher(threads));
    let [program, process] = ["program", "process"].map(|name| session.create_dylib(name));
    program.search_also(&process, Scope::Exported)?;
    // SAFETY: the user has asked to run this program.
    unsafe {
        process.add_generator(LibraryGenerator::new(host))?;
        program.define(module.interface()?, LayerUnit::new(top, module))?;
    }
    let address = program.lookup("main")?.address().context("`main` is not a function")?;
    // SAFETY: this is the type of a C program's `main`, and the session keeps it.
    let main: Main = unsafe { std::mem::transmute(address.as_ptr::<()>()) };
    // SAFETY: the arguments are what it expects.
    with_arguments(&options.arguments, |argc, argv| Ok(unsafe { main(argc, argv) }))
}

pub(crate) fn call_main(jit: &Jit, arguments: &[CString]) -> Result<()> {
    // SAFETY: this is the type of a C program's `main`.
    let main = unsafe { jit.function::<Main>("main") }?;
    // SAFETY: the arguments are what it expects.
    with_arguments(arguments, |argc, argv| Ok(unsafe { main.call(argc, argv) }))
}

/// Gives `main` its `argc` and `argv`, and checks its status.
fn with_arguments(
    arguments: &[CString],
    main: impl FnOnce(c_int, *const *const c_char) -> Result<c_int>,
) -> Result<()> {
    let mut argv = vec![c"program".as_ptr()];
    argv.extend(arguments.iter().map(|argument| argument.as_ptr()));
    let argc = c_int::try_from(argv.len())?;
    argv.push(ptr::null());
    let status = main(argc, argv.as_ptr())?;
    ensure!(status == 0, "the program returned {status}");
    Ok(())
}
