//! Target machines, and the passes that they run.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::{Once, OnceLock};

use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;
use orc_core::Bytes;

use super::copies::keeper;
use super::{Constructs, Ir, shim};
use crate::error::excerpt;
use crate::{CodeModel, Error, Level, TargetOptions};

/// How many pipelines a machine keeps. Each holds about half a megabyte.
const MAX_PIPELINES: usize = 4;
/// Passes keep the buffers of the largest job that they have had. After an object of this size,
/// making them again costs little beside what that took.
const LARGE_OBJECT: usize = 16 << 10;
/// From this size on an object keeps the buffer that it was written to, whose spare room has no pages.
const HUGE_OBJECT: usize = 1 << 20;

/// What LLVM needs to be told about a target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spec {
    pub(crate) triple: String,
    pub(crate) cpu: String,
    pub(crate) features: String,
    pub(crate) code_model: CodeModel,
    pub(crate) options: TargetOptions,
}

impl Spec {
    pub(crate) fn detect_host() -> Self {
        // SAFETY: each function gives away a string.
        let [triple, cpu, features] = unsafe {
            [LLVMGetDefaultTargetTriple(), LLVMGetHostCPUName(), LLVMGetHostCPUFeatures()]
                .map(|text| shim::take_message(text).unwrap_or_default())
        };
        Self { triple, cpu, features, ..Self::default() }
    }
}

/// The parts of a triple that code cannot be moved between: architecture and object format.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Platform {
    architecture: c_int,
    format: c_int,
    mach_o: bool,
}

impl Platform {
    pub(crate) fn of(triple: &str) -> Self {
        let (mut architecture, mut format, mut mach_o) = (0, 0, false);
        shim::orc_classify_triple(triple.into(), &mut architecture, &mut format, &mut mach_o);
        Self { architecture, format, mach_o }
    }

    pub(crate) fn has_architecture_of(self, other: Self) -> bool {
        self.architecture == other.architecture
    }

    pub(crate) fn is_mach_o(self) -> bool {
        self.mach_o
    }
}

/// A generator of position-independent code. Use and drop it inside LLVM.
pub(crate) struct Machine {
    raw: LLVMTargetMachineRef,
    /// The passes that compiled recent modules, by what those used. The most recent are last.
    pipelines: Vec<(Constructs, Pipeline)>,
}

// SAFETY: a machine belongs to no thread, and its users have it to themselves.
unsafe impl Send for Machine {}

impl Machine {
    /// LLVM prints a complaint if the CPU or a feature is unknown.
    pub(crate) fn new(spec: &Spec, level: Level) -> Result<Self, Error> {
        let unknown = || Error::UnknownTarget { triple: spec.triple.clone() };
        let [Ok(triple), Ok(cpu), Ok(features)] =
            [&spec.triple, &spec.cpu, &spec.features].map(|text| CString::new(text.as_str()))
        else {
            return Err(unknown());
        };
        let target = find_target(&triple).ok_or_else(unknown)?;
        let level = match level {
            Level::O0 => LLVMCodeGenOptLevel::LLVMCodeGenLevelNone,
            Level::O1 => LLVMCodeGenOptLevel::LLVMCodeGenLevelLess,
            Level::O2 => LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault,
            Level::O3 => LLVMCodeGenOptLevel::LLVMCodeGenLevelAggressive,
        };
        let code_model = match spec.code_model {
            CodeModel::Small => LLVMCodeModel::LLVMCodeModelSmall,
            CodeModel::Medium => LLVMCodeModel::LLVMCodeModelMedium,
            CodeModel::Large => LLVMCodeModel::LLVMCodeModelLarge,
        };
        let TargetOptions { fuse_floats, trap_unreachable, guaranteed_tail_calls, .. } =
            spec.options;
        // SAFETY: the target is registered, and LLVM copies the strings.
        unsafe {
            let raw = LLVMCreateTargetMachine(
                target,
                triple.as_ptr(),
                cpu.as_ptr(),
                features.as_ptr(),
                level,
                LLVMRelocMode::LLVMRelocPIC,
                code_model,
            );
            if raw.is_null() {
                return Err(unknown());
            }
            shim::orc_use_init_array(raw);
            shim::orc_add_options(raw, fuse_floats, trap_unreachable, guaranteed_tail_calls);
            Ok(Self { raw, pipelines: Vec::new() })
        }
    }

    pub(crate) fn knows_cpu(&self, name: &[u8]) -> bool {
        // SAFETY: the machine is alive.
        unsafe { shim::orc_knows_cpu(self.raw, name.into()) }
    }

    /// Whether `switch` is `+` or `-` and then a feature of this architecture.
    pub(crate) fn knows_feature(&self, switch: &[u8]) -> bool {
        let [b'+' | b'-', name @ ..] = switch else { return false };
        // SAFETY: the machine is alive.
        unsafe { shim::orc_knows_feature(self.raw, name.into()) }
    }

    /// The features that `cpu` brings, as `+sse,+sse2`, unless it is unknown. No name brings none.
    pub(crate) fn features_of(&self, cpu: &[u8]) -> Option<String> {
        if cpu.is_empty() {
            return Some(String::new());
        }
        // SAFETY: the machine is alive, and the message is ours.
        let list = || unsafe { shim::take_message(shim::orc_features_of(self.raw, cpu.into())) };
        self.knows_cpu(cpu).then(list)?
    }

    /// Gives `ir` the machine's triple and data layout.
    pub(crate) fn stamp(&self, ir: Ir<'_>) {
        // SAFETY: both are ours to use.
        unsafe { shim::orc_copy_target(self.raw, ir.raw()) };
    }

    /// Runs a pipeline of IR passes over a valid, stamped module.
    pub(crate) fn optimize(
        &mut self,
        ir: Ir<'_>,
        pipeline: &CStr,
        vectorize: bool,
    ) -> Result<(), Error> {
        // SAFETY: the module and the machine are ours to use, and what LLVM gives is freed once.
        unsafe {
            let options = LLVMCreatePassBuilderOptions();
            LLVMPassBuilderOptionsSetLoopVectorization(options, vectorize.into());
            LLVMPassBuilderOptionsSetSLPVectorization(options, vectorize.into());
            let failure = LLVMRunPasses(ir.raw(), pipeline.as_ptr(), self.raw, options);
            LLVMDisposePassBuilderOptions(options);
            if failure.is_null() {
                return Ok(());
            }
            let text = LLVMGetErrorMessage(failure);
            let message = excerpt(&CStr::from_ptr(text).to_string_lossy());
            LLVMDisposeErrorMessage(text);
            Err(Error::Passes { message })
        }
    }

    /// Compiles a valid, stamped module with the passes that `wanted` picks by name. Unless they
    /// are stateful, those passes then serve modules with the same `constructs`, or with fewer.
    ///
    /// They watch the module's values, so it must go before another thread gets the machine.
    pub(crate) fn emit(
        &mut self,
        ir: Ir<'_>,
        constructs: Constructs,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Bytes, Error> {
        let is_full = self.pipelines.len() == MAX_PIPELINES;
        let serves = |key: Constructs| key == constructs || is_full && key.contains(constructs);
        let keys = self.pipelines.iter().map(|kept| kept.0).enumerate();
        let best = keys.filter(|it| serves(it.1)).min_by_key(|it| it.1.bits().count_ones());
        let (constructs, pipeline) = match best {
            Some((index, _)) => self.pipelines.remove(index),
            None => {
                let unknown = || Error::UnknownTarget { triple: ir.triple() };
                (constructs, self.create_pipeline(wanted).ok_or_else(unknown)?)
            }
        };
        // SAFETY: both are ours to use, and the object is taken or copied at once.
        let object = unsafe {
            match shim::orc_run_pipeline(pipeline.0.as_ptr(), ir.raw()).bytes() {
                object if object.len() < HUGE_OBJECT => Bytes::copy_from_slice(object),
                _ => {
                    Bytes::from_owner(shim::Buffer::new(shim::orc_take_object(pipeline.0.as_ptr())))
                }
            }
        };
        if !constructs.contains(Constructs::STATEFUL) && object.len() < LARGE_OBJECT {
            self.pipelines.push((constructs, pipeline));
            self.pipelines.drain(..self.pipelines.len().saturating_sub(MAX_PIPELINES));
        }
        Ok(object)
    }

    /// Compiles a valid, stamped module to text, with passes that are made for the purpose.
    pub(crate) fn emit_assembly(&mut self, ir: Ir<'_>) -> Result<Vec<u8>, Error> {
        let (mut message, mut buffer) = (ptr::null_mut(), ptr::null_mut());
        let text = LLVMCodeGenFileType::LLVMAssemblyFile;
        // SAFETY: both are ours to use, and so are the message and the buffer that LLVM always makes.
        unsafe {
            LLVMTargetMachineEmitToMemoryBuffer(
                self.raw,
                ir.raw(),
                text,
                &mut message,
                &mut buffer,
            );
            let text = shim::Buffer::new(buffer).as_ref().to_vec();
            let failure = shim::take_message(message);
            failure.map_or(Ok(text), |_| Err(Error::UnknownTarget { triple: ir.triple() }))
        }
    }

    fn create_pipeline<F: Fn(&[u8]) -> bool>(&self, wanted: F) -> Option<Pipeline> {
        unsafe extern "C" fn ask<F: Fn(&[u8]) -> bool>(
            wanted: *const c_void,
            name: shim::Slice,
        ) -> bool {
            // SAFETY: the shim passes back the pointer below, with a pass's name.
            unsafe { (*wanted.cast::<F>())(name.bytes()) }
        }
        // SAFETY: `wanted` is asked only during the call. No pipeline outlives its machine.
        let raw =
            unsafe { shim::orc_create_pipeline(self.raw, ask::<F>, (&raw const wanted).cast()) };
        NonNull::new(raw).map(Pipeline)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.pipelines.clear();
        // SAFETY: nothing borrows the machine any more.
        unsafe { LLVMDisposeTargetMachine(self.raw) };
    }
}

struct Pipeline(NonNull<shim::Pipeline>);

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { shim::orc_dispose_pipeline(self.0.as_ptr()) };
    }
}

/// Registers the host's back end, and all the others only once one of them is wanted.
fn find_target(triple: &CStr) -> Option<LLVMTargetRef> {
    static HAS_NATIVE: OnceLock<bool> = OnceLock::new();
    static ALL: Once = Once::new();
    let host = crate::Target::host();
    let native = Platform::of(host.triple()).architecture;
    let wanted = Platform::of(&triple.to_string_lossy()).architecture;
    // SAFETY: the triple is a C string, and the message is ours.
    unsafe {
        let look_up = |triple: &CStr| {
            let (mut target, mut message) = (ptr::null_mut(), ptr::null_mut());
            let failed = LLVMGetTargetFromTriple(triple.as_ptr(), &mut target, &mut message) != 0;
            shim::take_message(message);
            (!failed && LLVMTargetHasTargetMachine(target) != 0).then_some(target)
        };
        let has_native = HAS_NATIVE.get_or_init(|| {
            (keeper().register)(register_native);
            // If we were cross-compiled, LLVM's headers may have called another back end native.
            CString::new(host.triple()).is_ok_and(|triple| look_up(&triple).is_some())
        });
        if wanted != native || !has_native {
            ALL.call_once(|| (keeper().register)(register_all));
        }
        look_up(triple)
    }
}

extern "C" fn register_native() {
    // SAFETY: the keeper has listed every target, and lets one thread fill them in at a time. For
    // one that is in use already, that stores the values that it has.
    unsafe {
        LLVM_InitializeNativeTarget();
        LLVM_InitializeNativeAsmPrinter();
        LLVM_InitializeNativeAsmParser();
    }
}

extern "C" fn register_all() {
    // SAFETY: likewise.
    unsafe {
        LLVM_InitializeAllTargets();
        LLVM_InitializeAllTargetMCs();
        LLVM_InitializeAllAsmPrinters();
        LLVM_InitializeAllAsmParsers();
    }
}
