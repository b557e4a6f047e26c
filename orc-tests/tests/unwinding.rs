//! Exceptions and backtraces, with libgcc's unwinder and with LLVM's.

use orc_tests::Fixture;

/// An exception passes from JIT code through a shared library to JIT code in another file.
const SOURCES: &str = r#"
//- main.cpp
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <stdexcept>
#include <thread>
void through_library(void (*)());
void raise_error();
int depth(int);
static void attempt() {
    try { through_library(raise_error); } catch (const std::exception &e) { std::puts(e.what()); }
}
int main() {
    Dl_info unwinder;
    dladdr(dlsym(RTLD_DEFAULT, "_Unwind_RaiseException"), &unwinder);
    std::puts(std::strrchr(unwinder.dli_fname, '/') + 1);
    attempt();
    std::thread(attempt).join();
    std::printf("%d more frames\n", depth(5) - depth(0));
}
//- raise.cpp
#include <stdexcept>
#include <unwind.h>
void raise_error() { throw std::runtime_error("caught"); }
volatile int frames;
__attribute__((noinline)) int depth(int levels) {
    frames = 0;
    auto count = [](_Unwind_Context *, void *) { frames = frames + 1; return _URC_NO_REASON; };
    if (levels) depth(levels - 1); else _Unwind_Backtrace(count, nullptr);
    return frames;
}
//- library.cpp
#include <cstdio>
struct Guard { ~Guard() { std::puts("cleaned"); } };
void through_library(void (*callback)()) { Guard guard; callback(); }
"#;

#[track_caller]
fn check(unwinder: &str) {
    let fixture = Fixture::new(SOURCES).build(
        "$CXX -shared library.cpp -o library.so
         $CXX -c main.cpp raise.cpp
         $CXX -c -emit-llvm main.cpp raise.cpp
         $CXX main.o raise.o ./library.so -o native",
    );
    let expected = format!("{unwinder}\ncleaned\ncaught\ncleaned\ncaught\n5 more frames\n");
    let run = |command: &str| fixture.sh(&format!("env LD_PRELOAD={unwinder} {command}"));
    run("./native").prints(&expected);
    run(r#""$ORC" run *.o library.so -l stdc++"#).prints(&expected);
    run(r#""$ORC" run *.bc library.so -l stdc++"#).prints(&expected);
}

#[test]
fn with_libgcc() {
    check("libgcc_s.so.1");
}

#[test]
fn with_llvms_libunwind() {
    check("libunwind.so.1");
}
