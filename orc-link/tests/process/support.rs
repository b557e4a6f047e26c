//! Objects, libraries and processes for the tests.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use orc_core::{
    Absolute, Address, Allocation, Executor, Extent, Library, Memory, MemoryRequest, Name,
    Registration, Segment, Segments, UnwindEntry, UnwindTable, Write,
};
use orc_link::InProcess;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::machine_code::{self, RELAY_SIZE};

pub(crate) const MIB: u64 = 1 << 20;

pub(crate) fn request(code: u64, constants: u64, data: u64) -> MemoryRequest {
    let sizes = [code, constants, data];
    MemoryRequest::new(Segments::from_fn(|it| Extent { size: sizes[it as usize], align: 8 }))
}

pub(crate) fn write(memory: &mut dyn Allocation, segment: Segment, bytes: &[u8]) {
    memory.write(&[Write { segment, offset: 0, bytes }]).unwrap();
}

pub(crate) fn read(memory: &dyn Allocation, segment: Segment, size: u64) -> &[u8] {
    // SAFETY: the tests ask for no more than they allocated.
    unsafe { std::slice::from_raw_parts(memory.address(segment).as_ptr(), size as usize) }
}

/// # Safety
///
/// `F` must be the type of the function at `address`.
pub(crate) unsafe fn function<F>(address: Address) -> F {
    // SAFETY: as the caller promises.
    unsafe { std::mem::transmute_copy(&address.as_ptr::<()>()) }
}

/// A function that returns a number.
pub(crate) struct Constant(pub(crate) Box<dyn Allocation>);

impl Constant {
    pub(crate) fn new(executor: &InProcess, value: u32) -> Self {
        Self::in_memory(executor.allocate(&request(190, 0, 8)).unwrap(), value)
    }

    pub(crate) fn in_memory(mut memory: Box<dyn Allocation>, value: u32) -> Self {
        write(&mut *memory, Segment::Code, &machine_code::returning(value));
        Self(memory)
    }

    pub(crate) fn call(&self) -> u32 {
        // SAFETY: that is what was assembled.
        unsafe { function::<extern "C" fn() -> u32>(self.0.address(Segment::Code))() }
    }
}

/// Position-independent functions that call their first argument with their second, and their
/// `.eh_frame`. Unwinding through one works only with the description of its own frame size.
pub(crate) struct Assembly {
    pub(crate) bytes: Vec<u8>,
    frames: u64,
    functions: Vec<(u64, u64)>,
}

impl Assembly {
    /// The functions start after `lead` bytes, and their frames grow with their `shapes`.
    pub(crate) fn new(lead: usize, shapes: &[u8]) -> Self {
        let mut bytes = vec![0xcc; lead];
        let relays = shapes.iter().copied().map(machine_code::relay);
        for (index, (code, _)) in relays.clone().enumerate() {
            bytes.extend(code);
            bytes.resize(lead + RELAY_SIZE * (index + 1), 0xcc);
        }
        let frames = bytes.len();
        bytes.extend(machine_code::COMMON_ENTRY);
        let mut functions = Vec::new();
        for (index, (code, unwinding)) in relays.enumerate() {
            let (start, at) = (lead + RELAY_SIZE * index, bytes.len());
            let distance = start as i32 - (at as i32 + 8);
            let fields = [20, (at + 4 - frames) as i32, distance, code.len() as i32];
            bytes.extend(fields.into_iter().flat_map(i32::to_le_bytes));
            bytes.push(0);
            bytes.extend(unwinding);
            functions.push((start as u64, at as u64));
        }
        bytes.extend([0; 4]);
        Self { bytes, frames: frames as u64, functions }
    }

    pub(crate) fn request(&self) -> MemoryRequest {
        let mut request = request(self.bytes.len() as u64, 0, 8);
        request.functions = self.functions.len();
        request
    }

    /// # Safety
    ///
    /// The bytes must be at `base`, for as long as the registration lives.
    pub(crate) unsafe fn register(&self, executor: &InProcess, base: Address) -> Registration {
        let entry = |&(start, at)| UnwindEntry { start: base + start, description: base + at };
        let functions = &self.functions.iter().map(entry).collect::<Vec<_>>();
        let end = base + self.bytes.len() as u64;
        let table = UnwindTable { code: base..end, frames: base + self.frames..end, functions };
        // SAFETY: as the caller promises.
        unsafe { executor.register_unwind(&table) }.unwrap()
    }

    pub(crate) fn load(&self, executor: &InProcess) -> Relays {
        self.load_into(executor, executor.allocate(&self.request()).unwrap())
    }

    pub(crate) fn load_into(
        &self,
        executor: &InProcess,
        mut memory: Box<dyn Allocation>,
    ) -> Relays {
        write(&mut *memory, Segment::Code, &self.bytes);
        let base = memory.address(Segment::Code);
        let functions = self.functions.iter().map(|&(start, _)| base + start).collect();
        // SAFETY: the registration is dropped first.
        let _registration = unsafe { self.register(executor, base) };
        Relays { functions, _registration, _memory: memory }
    }
}

/// A loaded [`Assembly`].
pub(crate) struct Relays {
    pub(crate) functions: Vec<Address>,
    _registration: Registration,
    _memory: Box<dyn Allocation>,
}

impl Relays {
    pub(crate) fn assert_unwinds(&self) {
        self.functions.iter().copied().for_each(assert_unwinds);
    }
}

pub(crate) type Relay = extern "C-unwind" fn(extern "C-unwind" fn(usize), usize);

/// Sends a panic through a function of an [`Assembly`]. If it cannot pass, the process aborts.
pub(crate) fn assert_unwinds(relay: Address) {
    extern "C-unwind" fn throw(payload: usize) {
        std::panic::resume_unwind(Box::new(payload));
    }
    // SAFETY: that is what was assembled.
    let caught = std::panic::catch_unwind(|| unsafe { function::<Relay>(relay) }(throw, 7));
    assert_eq!(caught.unwrap_err().downcast_ref(), Some(&7usize));
}

pub(crate) fn find(library: &dyn Library, name: &str) -> Option<Absolute> {
    library.find(&[Name::new(name)]).unwrap()[0]
}

pub(crate) fn address_of(library: &dyn Library, name: &str) -> Address {
    find(library, name).and_then(|it| it.value.address()).unwrap_or_else(|| panic!("no {name}"))
}

pub(crate) fn is_loaded(name: &CStr) -> bool {
    // SAFETY: nothing is loaded, and the handle is closed again.
    unsafe {
        let handle: *mut c_void = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !handle.is_null() && libc::dlclose(handle) == 0
    }
}

/// The C or C++ compiler for the processor that the tests run on.
pub(crate) fn compiler(is_cpp: bool) -> Command {
    let (variable, usual) = if is_cpp { ("ORC_TEST_CXX", "c++") } else { ("ORC_TEST_CC", "cc") };
    Command::new(std::env::var_os(variable).unwrap_or(usual.into()))
}

/// Builds a file of `fixtures` into a shared library, which lasts as long as the directory.
pub(crate) fn build_library(source: &str, flags: &[&str]) -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let library = directory.path().join("libfixture.so");
    let status = compiler(source.ends_with(".cpp"))
        .args(["-shared", "-fPIC", "-O1", "-o"])
        .arg(&library)
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/process/fixtures").join(source))
        .args(flags)
        .status();
    assert!(status.unwrap().success());
    (directory, library)
}

const ALONE: &str = "ORC_TEST_ALONE";

/// In the test's own process, runs `body` and returns nothing. Otherwise starts that process,
/// behind the words of `launcher`, and returns its output.
pub(crate) fn launch(launcher: &[&str], body: impl FnOnce()) -> Option<Output> {
    if std::env::var_os(ALONE).is_some() {
        body();
        return None;
    }
    // As `env` would. That program cannot start this one if this one runs in an emulator.
    let settings = launcher.iter().map_while(|word| word.split_once('='));
    let words = launcher[settings.clone().count()..].iter().map(PathBuf::from);
    let mut words = words.chain([std::env::current_exe().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).envs(settings).env(ALONE, "1");
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    Some(command.output().unwrap())
}

/// Runs `body` in a process of its own, for tests that measure or change the whole process.
pub(crate) fn alone(body: impl FnOnce()) {
    alone_with(&[], body);
}

pub(crate) fn alone_with(launcher: &[&str], body: impl FnOnce()) {
    if let Some(output) = launch(launcher, body) {
        let text = text_of(&output);
        assert!(output.status.success() && text.contains("1 passed"), "{}\n{text}", output.status);
    }
}

pub(crate) fn text_of(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// Runs `body` in a forked child, which must not panic.
pub(crate) fn in_child(body: impl FnOnce()) {
    // SAFETY: the child runs only `body`, and the parent waits for it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
            libc::_exit(outcome.is_err().into());
        }
        let mut status = -1;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert_eq!(status, 0);
    }
}

/// Sets the soft limit, and returns what it was.
pub(crate) fn limit(resource: Resource, value: u64) -> u64 {
    let before = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(value), ..before }).unwrap();
    before.current.unwrap_or(u64::MAX)
}

pub(crate) fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// Whether `cargo xtask cross` runs the tests, in an emulator.
pub(crate) fn is_emulated() -> bool {
    std::env::var_os("ORC_TEST_EMULATOR").is_some()
}

pub(crate) fn resident_bytes() -> u64 {
    // QEMU makes up `/proc/self/smaps`, but not this. Only its own translations, which grow by huge
    // pages, are both writable and executable.
    let listing = std::fs::read_to_string("/proc/thread-self/smaps").unwrap();
    let sizes = listing.lines().filter_map(|line| line.strip_prefix("Anonymous:"));
    let flags = listing.lines().filter_map(|line| line.strip_prefix("VmFlags:"));
    let sizes = sizes.zip(flags).filter(|(_, flags)| !flags.contains(" wr ex "));
    sizes.map(|(size, _)| size.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10).sum()
}

/// The process's mappings, with their permissions.
pub(crate) fn mappings() -> Vec<(std::ops::Range<u64>, String)> {
    let parse = |line: &str| {
        let mut words = line.split([' ', '-']);
        let mut bound = || u64::from_str_radix(words.next().unwrap(), 16).unwrap();
        (bound()..bound(), line.split(' ').nth(1).unwrap().to_owned())
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().map(parse).collect()
}

pub(crate) fn assert_permissions(memory: &dyn Allocation) {
    let mappings = mappings();
    for (segment, expected) in Segment::ALL.into_iter().zip(["r-xp", "r--p", "rw-p"]) {
        let address = memory.address(segment).get();
        assert_eq!(mappings.iter().find(|it| it.0.contains(&address)).unwrap().1, expected);
    }
    assert!(!mappings.iter().any(|(_, permissions)| permissions.starts_with("rwx")));
}
