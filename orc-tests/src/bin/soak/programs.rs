//! The code that requests add. Each module's names end in a number, which its results depend on.

use orc_jit::{Module, Result};

/// What `value{id}` returns for `x`, in every module that has one.
pub(crate) fn value(id: i64, x: i64) -> i64 {
    3 * x + id
}

/// `value{id}`, by way of a local function that is compiled apart.
pub(crate) fn plain(id: i64) -> Result<Module> {
    Module::parse(format!(
        "define internal i64 @triple(i64 %x) noinline {{ %y = mul i64 %x, 3  ret i64 %y }}
         define i64 @value{id}(i64 %x) {{
           %y = call i64 @triple(i64 %x)
           %z = add i64 %y, {id}
           ret i64 %z
         }}"
    ))
}

/// `value{id}`, by way of a constructor, a thread-local variable, a string and the C library.
/// The constructor and the destructor tell the host's `count_live`.
pub(crate) fn stateful(id: i64) -> Result<Module> {
    let digits = id.to_string();
    let size = digits.len() + 1;
    let table = "appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr }";
    Module::parse(format!(
        r#"@text = private unnamed_addr constant [{size} x i8] c"{digits}\00"
           @digits = internal global ptr null
           @factor = internal thread_local global i64 3
           @llvm.global_ctors = {table} {{ i32 65535, ptr @up, ptr null }}]
           @llvm.global_dtors = {table} {{ i32 65535, ptr @down, ptr null }}]
           declare void @count_live(i64)
           declare i64 @atol(ptr)
           define internal void @up() {{
             store volatile ptr @text, ptr @digits
             call void @count_live(i64 1)
             ret void
           }}
           define internal void @down() {{ call void @count_live(i64 -1)  ret void }}
           define i64 @value{id}(i64 %x) {{
             %digits = load volatile ptr, ptr @digits
             %id = call i64 @atol(ptr %digits)
             %place = call ptr @llvm.threadlocal.address(ptr @factor)
             %factor = load volatile i64, ptr %place
             %y = mul i64 %x, %factor
             %z = add i64 %y, %id
             ret i64 %z
           }}"#
    ))
}

/// `value{id}`, which catches its result as a C++ exception, and `guard{id}`, which calls the
/// host's `panic_with` and stores `id` through its argument as the panic passes.
pub(crate) fn throwing(id: i64) -> Result<Module> {
    Module::parse(format!(
        "@_ZTIl = external constant ptr
         declare i32 @__gxx_personality_v0(...)
         declare ptr @__cxa_allocate_exception(i64)
         declare void @__cxa_throw(ptr, ptr, ptr)
         declare ptr @__cxa_begin_catch(ptr)
         declare void @__cxa_end_catch()
         declare void @panic_with(i64)
         define internal void @throw(i64 %x) noinline {{
           %exception = call ptr @__cxa_allocate_exception(i64 8)
           %y = mul i64 %x, 3
           store i64 %y, ptr %exception
           call void @__cxa_throw(ptr %exception, ptr @_ZTIl, ptr null)
           ret void
         }}
         define i64 @value{id}(i64 %x) personality ptr @__gxx_personality_v0 {{
           invoke void @throw(i64 %x) to label %returned unwind label %caught
         returned:
           ret i64 -1
         caught:
           %pad = landingpad {{ ptr, i32 }} catch ptr @_ZTIl
           %header = extractvalue {{ ptr, i32 }} %pad, 0
           %exception = call ptr @__cxa_begin_catch(ptr %header)
           %y = load i64, ptr %exception
           call void @__cxa_end_catch()
           %z = add i64 %y, {id}
           ret i64 %z
         }}
         define void @guard{id}(ptr %mark) personality ptr @__gxx_personality_v0 {{
           invoke void @panic_with(i64 {id}) to label %returned unwind label %cleanup
         returned:
           ret void
         cleanup:
           %pad = landingpad {{ ptr, i32 }} cleanup
           store i64 {id}, ptr %mark
           resume {{ ptr, i32 }} %pad
         }}"
    ))
}

/// `forward{id}`, which calls `callee`.
pub(crate) fn forwarding(id: i64, callee: &str) -> Result<Module> {
    Module::parse(format!(
        "declare i64 @{callee}(i64)
         define i64 @forward{id}(i64 %x) {{ %y = call i64 @{callee}(i64 %x)  ret i64 %y }}"
    ))
}

/// A library whose `scaled(x, by)` is `term(x) * by`.
pub(crate) fn library() -> Result<Module> {
    Module::parse(
        "declare i64 @term(i64)
         define i64 @scaled(i64 %x, i64 %by) {
           %term = call i64 @term(i64 %x)
           %result = mul i64 %term, %by
           ret i64 %result
         }",
    )
}
