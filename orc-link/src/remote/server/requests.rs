//! What each request does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use foldhash::HashMap;
use orc_core::fork::Lock;
use orc_core::{
    Address, Allocation, Executor, ExitScope, Extent, Library, Memory, Name, Registration, Segment,
    Stubs, ThreadLocalBlock, UnwindEntry, UnwindTable, Write,
};

use super::postponed::{self, Watch};
use super::{CHANNEL, descriptors, stubs};
use crate::InProcess;
use crate::process::stubs::Block;
use crate::remote::protocol::{
    Answer, Callback, Definition, Description, Failure, Handle, PROCESS, Quick, Run, Variable,
    answer,
};

const SYSTEM: &str =
    if cfg!(target_vendor = "apple") { "apple-darwin" } else { "unknown-linux-gnu" };

enum Holding {
    Memory(Box<dyn Allocation>),
    Library(Arc<dyn Library>),
    Scope(Box<dyn ExitScope>, Watch),
    ThreadLocals(Box<dyn ThreadLocalBlock>),
    Stubs(Block),
    Registration(Registration),
}

/// The process, and what it holds for the JIT.
pub(super) struct Holdings {
    process: InProcess,
    held: Lock<HashMap<Handle, Holding>>,
}

fn bad_handle(handle: Handle) -> Failure {
    Failure::Other(format!("the executor holds nothing of that kind as number {handle}"))
}

impl Holdings {
    pub(super) fn new() -> Self {
        let this = Self { process: InProcess::new(), held: Lock::default() };
        this.hold(PROCESS, Holding::Library(this.process.process()));
        this
    }

    fn hold(&self, handle: Handle, holding: Holding) {
        let _displaced = self.held.lock().insert(handle, holding);
    }

    fn take(&self, handle: Handle) -> Result<Holding, Failure> {
        self.held.lock().remove(&handle).ok_or_else(|| bad_handle(handle))
    }

    /// Lends a holding to `work`, which may call the loader and so must hold no lock. Only the
    /// listener borrows, and the JIT releases nothing that it is using.
    fn with(&self, handle: Handle, work: impl FnOnce(&mut Holding) -> Answer) -> Answer {
        let mut holding = self.take(handle)?;
        let answer = work(&mut holding);
        self.hold(handle, holding);
        answer
    }

    pub(super) fn release(&self, handle: Handle) -> Answer {
        match self.take(handle)? {
            Holding::Scope(scope, watch) => {
                watch.end();
                postponed::release(scope);
            }
            Holding::Registration(registration) => postponed::release(registration),
            other => postponed::release(other),
        }
        answer(())
    }

    /// # Safety
    ///
    /// The request must meet the contract of the method that it stands for.
    pub(super) unsafe fn serve(&self, request: Quick) -> Answer {
        let process = &self.process;
        match request {
            Quick::Describe => answer(Description {
                triple: format!("{}-{SYSTEM}", std::env::consts::ARCH),
                call_jit: Address::from_ptr(super::call_jit as *const ()).get(),
            }),
            Quick::Allocate { new, needs } => {
                let memory = process.allocate(&needs.into())?;
                let addresses = Segment::ALL.map(|segment| memory.address(segment).get());
                self.hold(new, Holding::Memory(memory));
                answer(addresses)
            }
            Quick::Write { memory: handle, code_size, pieces } => self.with(handle, |holding| {
                let Holding::Memory(memory) = holding else { return Err(bad_handle(handle)) };
                code_size.into_iter().for_each(|size| memory.shrink_code(size));
                let writes = (pieces.iter()).map(|it| Write {
                    segment: it.segment,
                    offset: it.offset,
                    bytes: &it.bytes,
                });
                answer(memory.write(&writes.collect::<Vec<_>>())?)
            }),
            Quick::Find { library: handle, names } => self.with(handle, |holding| {
                let Holding::Library(library) = holding else { return Err(bad_handle(handle)) };
                let found = library.find(&names.iter().map(Name::new).collect::<Vec<_>>())?;
                let found = names.iter().zip(found);
                let found = found.map(|(name, it)| Some(descriptors::substitute(name, it?).into()));
                answer(found.collect::<Vec<Option<Definition>>>())
            }),
            Quick::RegisterUnwind { new, code, frames, functions } => {
                let range = |[start, end]: [u64; 2]| Address::new(start)..Address::new(end);
                let functions = functions.into_iter().map(|entry| entry.map(Address::new));
                let functions: Vec<_> = functions
                    .map(|[start, description]| UnwindEntry { start, description })
                    .collect();
                let table =
                    UnwindTable { code: range(code), frames: range(frames), functions: &functions };
                // SAFETY: as the caller promises.
                let registration = unsafe { process.register_unwind(&table) }?;
                self.hold(new, Holding::Registration(registration));
                answer(())
            }
            Quick::RegisterDebugImage { new, image } => {
                let registration = process.register_debug_image(image.into_vec())?;
                self.hold(new, Holding::Registration(registration));
                answer(())
            }
            Quick::RecordForProfiler(functions) => {
                let functions: Vec<_> = functions.into_iter().map(Into::into).collect();
                answer(process.record_for_profiler(&functions)?)
            }
            Quick::OpenExitScope { new, dso_handle } => {
                // SAFETY: as the caller promises.
                let scope = unsafe { process.exit_scope(Address::new(dso_handle)) }?;
                let watch = Watch::new(&*scope);
                self.hold(new, Holding::Scope(scope, watch));
                answer(())
            }
            Quick::Defer { scope: handle, function } => self.with(handle, |holding| {
                let Holding::Scope(scope, _) = holding else { return Err(bad_handle(handle)) };
                // SAFETY: as the caller promises.
                answer(unsafe { scope.defer(Address::new(function)) }?)
            }),
            Quick::Confirm { scope: handle } => self.with(handle, |holding| {
                let Holding::Scope(scope, _) = holding else { return Err(bad_handle(handle)) };
                answer(scope.confirm()?)
            }),
            Quick::CreateThreadLocals { new, size, align } => {
                let block = process.create_thread_locals(Extent { size, align })?;
                let id = block.id();
                self.hold(new, Holding::ThreadLocals(block));
                answer(id)
            }
            Quick::SetImage { block: handle, image } => self.with(handle, |holding| {
                let Holding::ThreadLocals(block) = holding else { return Err(bad_handle(handle)) };
                answer(block.set_image(&image)?)
            }),
            Quick::ThreadLocalIndex(Variable(it)) => answer(process.thread_local_index(it)?),
            Quick::ThreadLocalDescriptor(Variable(it)) => {
                answer(process.thread_local_descriptor(it)?)
            }
            Quick::ThreadPointerOffset(Variable(it)) => answer(process.thread_pointer_offset(it)?),
            Quick::CreateStubs { new, count } => {
                let (stubs, layout) = stubs::create(process, new, count)?;
                self.hold(new, Holding::Stubs(stubs));
                answer(layout)
            }
            Quick::Redirect { stubs: handle, index, target } => self.with(handle, |holding| {
                let Holding::Stubs(stubs) = holding else { return Err(bad_handle(handle)) };
                // SAFETY: as the caller promises.
                answer(unsafe { stubs.redirect(index, Address::new(target)) }?)
            }),
            Quick::CreateCountdown { new, count } => {
                // If this fails, the JIT has lost interest.
                let message = move || Callback::Handler { number: new, argument: 0 };
                let on_zero = move || drop(CHANNEL.wait().call::<u64>(message()));
                let countdown = process.create_countdown(count, Arc::new(on_zero))?;
                let addresses = [countdown.address(), countdown.tick()].map(Address::get);
                self.hold(new, Holding::Registration(Box::new(countdown)));
                answer(addresses)
            }
            Quick::SetArguments(arguments) => answer(process.set_arguments(arguments)?),
            Quick::Release(handle) => self.release(handle),
        }
    }

    /// # Safety
    ///
    /// The code that the request names must be ready to run, and safe to run.
    pub(super) unsafe fn run(&self, request: Run) -> Answer {
        let process = &self.process;
        // SAFETY: as the caller promises.
        unsafe {
            match request {
                Run::OpenLibrary { new, path } => {
                    let library = process.open_library(OsStr::from_bytes(&path).as_ref())?;
                    self.hold(new, Holding::Library(library));
                    answer(())
                }
                Run::Dedicate(paths) => {
                    let paths: Vec<_> =
                        paths.iter().map(|it| OsStr::from_bytes(it).into()).collect();
                    let references = process.dedicate(&paths)?;
                    let references = (references.iter())
                        .map(|it| (serde_bytes::Bytes::new(it.name.as_bytes()), it.is_undefined));
                    answer(references.collect::<Vec<_>>())
                }
                Run::StartLibraries(definitions) => {
                    let definitions = definitions.into_iter();
                    let definitions = definitions.map(|(name, it)| (Name::new(&name), it.into()));
                    answer(process.start_libraries(&definitions.collect::<Vec<_>>())?)
                }
                Run::Constructor { function, dso_handle } => {
                    let handle = dso_handle.map(Address::new);
                    answer(process.run_constructor(Address::new(function), handle)?)
                }
                Run::Resolver(at) => answer(process.run_resolver(Address::new(at))?.get()),
                Run::Main(at) => answer(process.run_main(Address::new(at))?),
                Run::Finalize(handle) => self.release(handle),
                Run::Exit(status) => std::process::exit(status),
            }
        }
    }
}
