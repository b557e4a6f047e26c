//! The functions of `shim.cpp`, and the strings that cross between Rust and LLVM.
//!
//! A function that returns `*mut c_char` returns null, or a failure for [`take_message`].

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;

use llvm_sys::core::{
    LLVMDisposeMemoryBuffer, LLVMDisposeMessage, LLVMGetBufferSize, LLVMGetBufferStart,
};
use llvm_sys::prelude::{
    LLVMContextRef, LLVMMemoryBufferRef, LLVMMetadataRef, LLVMModuleRef, LLVMTypeRef, LLVMValueRef,
};
use llvm_sys::target_machine::LLVMTargetMachineRef;

/// Borrowed bytes.
#[repr(C)]
pub(super) struct Slice<'a> {
    start: *const c_char,
    length: usize,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Slice<'a> {
    fn from(bytes: &'a T) -> Self {
        let bytes = bytes.as_ref();
        Self { start: bytes.as_ptr().cast(), length: bytes.len(), bytes: PhantomData }
    }
}

impl<'a> Slice<'a> {
    pub(super) fn bytes(&self) -> &'a [u8] {
        // SAFETY: a slice is made from such bytes, here or by the shim, and never starts at null.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.length) }
    }
}

/// A code generator's passes, with the buffer that they write to.
pub(super) enum Pipeline {}

/// What the values and metadata of one module have become in another.
pub(super) enum Mapping {}

/// What links modules into one.
pub(super) enum Mover {}

/// The dominator tree of a function.
pub(super) enum Dominators {}

pub(super) type FatalHandler = unsafe extern "C" fn(*mut c_void, *const c_char, bool);

unsafe extern "C" {
    /// Replaces the handler of fatal errors. Unlike the C API's, it takes any C++ handler.
    pub(super) fn orc_set_fatal_handler(handler: Option<FatalHandler>, data: *mut c_void);
    /// Replaces the handler of failed allocations.
    pub(super) fn orc_set_allocation_handler(handler: Option<FatalHandler>, data: *mut c_void);
    /// What `create` returned when it was first passed. It runs under the lock of LLVM's own static
    /// variables, which all users of that LLVM share. This library must never be unloaded after.
    pub(super) fn orc_create_once(create: extern "C" fn() -> *mut c_void) -> *mut c_void;
    /// Exchanges the thread-local variables through which libstdc++'s `call_once` passes its work.
    pub(super) fn orc_swap_once_state(state: &mut [*mut c_void; 2]);
    /// The head of this thread's list of notes for crash reports, which lives on its stack.
    pub(super) safe fn orc_save_crash_notes() -> *const c_void;
    pub(super) fn orc_restore_crash_notes(notes: *const c_void);

    /// Parses without verifying. Text with no data layout is read with that of its triple.
    pub(super) fn orc_parse_text(
        into: LLVMModuleRef,
        text: Slice,
        default_triple: Slice,
        line: &mut c_int,
        column: &mut c_int,
    ) -> *mut c_char;
    /// Reads all but metadata and bodies. The module borrows `bytes` until loading is finished.
    pub(super) fn orc_open_bitcode(
        context: LLVMContextRef,
        bytes: Slice,
        opened: &mut LLVMModuleRef,
    ) -> *mut c_char;
    /// Has the handles that track a constant, as a bitcode reader's do, track another of its type.
    /// An aggregate that nothing uses is then destroyed.
    pub(super) fn orc_supersede_constant(old: LLVMValueRef, new: LLVMValueRef);
    pub(super) fn orc_load_bodies(module: LLVMModuleRef) -> *mut c_char;
    pub(super) fn orc_finish_loading(module: LLVMModuleRef) -> *mut c_char;
    /// Faults in debug information only set the flag.
    pub(super) fn orc_verify(module: LLVMModuleRef, broken_debug_info: &mut bool) -> *mut c_char;

    /// Adds the flag, or replaces its value.
    pub(super) fn orc_set_module_flag(module: LLVMModuleRef, name: Slice, value: u32);
    pub(super) fn orc_set_dso_local(global: LLVMValueRef, local: bool);
    pub(super) fn orc_has_implicit_section(variable: LLVMValueRef) -> bool;
    /// Makes a thread-local general-dynamic. The C API cannot do so to an alias.
    pub(super) fn orc_relax_thread_local_model(global: LLVMValueRef);
    /// The function or variable at the end of a chain of aliases, or null.
    pub(super) fn orc_base_object(global: LLVMValueRef) -> LLVMValueRef;

    /// Gives LLVM's numbers for the architecture, zero if it is unknown, and the object format.
    pub(super) safe fn orc_classify_triple(
        triple: Slice,
        architecture: &mut c_int,
        format: &mut c_int,
        mach_o: &mut bool,
    );
    pub(super) fn orc_knows_cpu(machine: LLVMTargetMachineRef, name: Slice) -> bool;
    pub(super) fn orc_knows_feature(machine: LLVMTargetMachineRef, name: Slice) -> bool;
    /// A message that lists the features of a known CPU, as `+sse,+sse2`.
    pub(super) fn orc_features_of(machine: LLVMTargetMachineRef, cpu: Slice) -> *mut c_char;
    /// Whether the function is an intrinsic of one architecture.
    pub(super) fn orc_is_target_intrinsic(function: LLVMValueRef) -> bool;
    pub(super) fn orc_use_init_array(machine: LLVMTargetMachineRef);
    /// Turns on the options that are true, and leaves the others as the target has them.
    pub(super) fn orc_add_options(
        machine: LLVMTargetMachineRef,
        fuse_floats: bool,
        trap_unreachable: bool,
        guaranteed_tail_calls: bool,
    );
    /// Sets the module's triple and data layout, without going through their text.
    pub(super) fn orc_copy_target(machine: LLVMTargetMachineRef, module: LLVMModuleRef);

    /// Null if the target cannot write objects. The pipeline borrows the machine.
    /// It has the passes that are `wanted`, and the analyses that those require.
    pub(super) fn orc_create_pipeline(
        machine: LLVMTargetMachineRef,
        wanted: unsafe extern "C" fn(data: *const c_void, name: Slice) -> bool,
        data: *const c_void,
    ) -> *mut Pipeline;
    /// The object, which lasts until the pipeline is next used.
    pub(super) fn orc_run_pipeline<'a>(pipeline: *mut Pipeline, module: LLVMModuleRef)
    -> Slice<'a>;
    /// Gives away the buffer that holds that object.
    pub(super) fn orc_take_object(pipeline: *mut Pipeline) -> LLVMMemoryBufferRef;
    pub(super) fn orc_dispose_pipeline(pipeline: *mut Pipeline);

    /// Has `visit` called between passes. If it returns false, it may not be called again until
    /// the next pipeline. All contexts get the function that the first was given.
    pub(super) fn orc_set_checkpoint(context: LLVMContextRef, visit: extern "C" fn() -> bool);
    pub(super) fn orc_load_metadata(module: LLVMModuleRef) -> *mut c_char;
    /// Does nothing unless `global` is a function whose body has yet to be read.
    pub(super) fn orc_load_body(global: LLVMValueRef) -> *mut c_char;
    /// Undoes that for a function of a module that is still open, unless a block's address is taken.
    pub(super) fn orc_unload_body(function: LLVMValueRef);
    pub(super) fn orc_count_instructions(module: LLVMModuleRef) -> u32;

    /// `counterpart` is asked once for each global that is met.
    pub(super) fn orc_create_mapping(
        counterpart: unsafe extern "C" fn(*const c_void, LLVMValueRef) -> LLVMValueRef,
        data: *const c_void,
    ) -> *mut Mapping;
    pub(super) fn orc_dispose_mapping(mapping: *mut Mapping);
    pub(super) fn orc_map_metadata(mapping: *mut Mapping, node: LLVMMetadataRef)
    -> LLVMMetadataRef;
    pub(super) fn orc_has_mapped(mapping: *mut Mapping, node: LLVMMetadataRef) -> bool;
    /// Maps a compile unit's lists of types, variables, imports and macros to empty ones.
    pub(super) fn orc_omit_unit_lists(mapping: *mut Mapping, unit: LLVMMetadataRef);
    /// Copies the source file's name, the triple and the data layout.
    pub(super) fn orc_copy_header(from: LLVMModuleRef, into: LLVMModuleRef);
    /// Declares a function or variable through which to use any kind of global from afar.
    pub(super) fn orc_declare_like(
        like: LLVMValueRef,
        into: LLVMModuleRef,
        name: Slice,
    ) -> LLVMValueRef;
    /// Makes a global of the same kind, linkage and attributes, with no contents yet.
    pub(super) fn orc_create_like(
        like: LLVMValueRef,
        into: LLVMModuleRef,
        name: Slice,
    ) -> LLVMValueRef;
    pub(super) fn orc_copy_thread_local_mode(from: LLVMValueRef, to: LLVMValueRef);
    pub(super) fn orc_copy_group(from: LLVMValueRef, to: LLVMValueRef);
    /// Copies a function's instructions, which go on using the original's values until completed.
    /// If it moves them instead, the original is read from its bitcode again when next loaded.
    pub(super) fn orc_copy_blocks(
        mapping: *mut Mapping,
        from: LLVMValueRef,
        to: LLVMValueRef,
        may_move: bool,
    );
    /// Maps the operands and metadata of a definition.
    pub(super) fn orc_complete_copy(mapping: *mut Mapping, from: LLVMValueRef, to: LLVMValueRef);
    /// Leaves the addresses of a function's blocks, and metadata, as they are.
    pub(super) fn orc_replace_uses(from: LLVMValueRef, to: LLVMValueRef, calls_too: bool);
    pub(super) fn orc_map_constant(mapping: *mut Mapping, constant: LLVMValueRef) -> LLVMValueRef;
    /// Has the compile units of a copy list just its variables. One whose scope leads to no unit
    /// goes to the counterpart of `otherwise`.
    pub(super) fn orc_list_variables(
        mapping: *mut Mapping,
        copy: LLVMModuleRef,
        otherwise: LLVMMetadataRef,
    );

    pub(super) fn orc_is_tuple(metadata: LLVMMetadataRef) -> bool;
    /// Visits those that are not literal, and reads no body.
    pub(super) fn orc_visit_structures(
        module: LLVMModuleRef,
        visit: unsafe extern "C" fn(data: *mut c_void, LLVMTypeRef),
        data: *mut c_void,
    );
    /// The like of a type that has no parameters.
    pub(super) fn orc_primitive_like(like: LLVMTypeRef, context: LLVMContextRef) -> LLVMTypeRef;
    /// Copies a valid module into another context.
    pub(super) fn orc_transplant(
        module: LLVMModuleRef,
        context: LLVMContextRef,
        copy: &mut LLVMModuleRef,
    ) -> *mut c_char;
    pub(super) fn orc_create_mover(into: LLVMModuleRef) -> *mut Mover;
    pub(super) fn orc_dispose_mover(mover: *mut Mover);
    /// Moves definitions, each in place of any of its name, and disposes of `from`.
    pub(super) fn orc_move(
        mover: *mut Mover,
        from: LLVMModuleRef,
        globals: *const LLVMValueRef,
        count: usize,
    ) -> *mut c_char;
    /// A global of any kind, or null.
    pub(super) fn orc_find_global(module: LLVMModuleRef, name: Slice) -> LLVMValueRef;
    /// Destroys the constants that use `global` and are themselves unused.
    pub(super) fn orc_drop_dead_constants(global: LLVMValueRef);
    pub(super) fn orc_delete_body(function: LLVMValueRef);
    /// Adds a copy to the function's own module.
    pub(super) fn orc_clone_function(function: LLVMValueRef) -> LLVMValueRef;
    /// Inlines a call to a function that has a body, unless that cannot be done.
    pub(super) fn orc_inline_call(call: LLVMValueRef) -> bool;
    /// Erases an unused call, or turns an unused invoke into a branch.
    pub(super) fn orc_erase_call(call: LLVMValueRef);
    pub(super) fn orc_create_dominators(function: LLVMValueRef) -> *mut Dominators;
    pub(super) fn orc_dispose_dominators(tree: *mut Dominators);
    /// The place of the instruction's block in a preorder walk, or -1 if it cannot be reached.
    pub(super) fn orc_dominator_rank(tree: *mut Dominators, instruction: LLVMValueRef) -> i64;
    pub(super) fn orc_dominates(
        tree: *mut Dominators,
        first: LLVMValueRef,
        second: LLVMValueRef,
    ) -> bool;
}

/// Copies and frees a string that LLVM allocated.
///
/// # Safety
///
/// `message` is null, or is the caller's to pass to `LLVMDisposeMessage`.
pub(super) unsafe fn take_message(message: *mut c_char) -> Option<String> {
    // SAFETY: the caller owns the string, which ends in a zero.
    (!message.is_null()).then(|| unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeMessage(message);
        text
    })
}

/// Bytes that LLVM allocated.
pub(super) struct Buffer(LLVMMemoryBufferRef);

// SAFETY: a buffer belongs to no thread and no context.
unsafe impl Send for Buffer {}

impl Buffer {
    /// # Safety
    ///
    /// `raw` is the caller's to dispose of.
    pub(super) unsafe fn new(raw: LLVMMemoryBufferRef) -> Self {
        Self(raw)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes last as long as the buffer, and never change.
        unsafe {
            std::slice::from_raw_parts(LLVMGetBufferStart(self.0).cast(), LLVMGetBufferSize(self.0))
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { LLVMDisposeMemoryBuffer(self.0) };
    }
}

/// Borrows the bytes whose start `get` returns and whose length it stores.
///
/// # Safety
///
/// They stay as they are for `'a`.
pub(super) unsafe fn borrow<'a, N: Default + TryInto<usize>>(
    get: impl FnOnce(&mut N) -> *const c_char,
) -> &'a [u8] {
    let mut length = N::default();
    let start = get(&mut length);
    match length.try_into() {
        // SAFETY: the caller vouches for the bytes. Only an empty string may start at null.
        Ok(length @ 1..) => unsafe { std::slice::from_raw_parts(start.cast(), length) },
        _ => &[],
    }
}

/// Borrows a string that ends in a zero. Null is the empty string.
///
/// # Safety
///
/// It stays as it is for `'a`.
pub(super) unsafe fn borrow_c_string<'a>(start: *const c_char) -> &'a [u8] {
    // SAFETY: the caller vouches for the string.
    if start.is_null() { &[] } else { unsafe { CStr::from_ptr(start) }.to_bytes() }
}
