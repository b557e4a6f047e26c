//! Closures of what real compilers write, run by LLVM's own tools or beside the native build.

use std::process::Command;

use orc_jit::{Callee, IrLibrary, Jit, Module, Variables};
use orc_tests::{Fixture, Form, Program, Run, real};

use crate::support::*;

/// Runs the closure of the program's `main` under `lli`, and tells how many functions it has lost.
fn agrees_under_lli(program: &Program, argument: &std::ffi::OsStr, expected: &str) -> usize {
    let open = |path| Module::from_bytes("module", std::fs::read(path).unwrap()).unwrap();
    let library = IrLibrary::new(program.compile(Form::Bitcode).iter().map(open)).unwrap();
    let mut module = library.closure(["main"], Variables::Copied).unwrap();
    let fixture = Fixture::new("");
    fixture.write("closure.bc", module.to_bitcode().unwrap());
    let mut lli = Command::new("lli-22");
    lli.arg("-O0").arg(fixture.path("closure.bc")).arg(argument);
    lli.outcome().prints(expected);
    library.functions().count() - IrLibrary::new([module]).unwrap().functions().count()
}

#[test]
fn sqlite_runs_under_lli() {
    let expected = format!("1000|{}|500.5\n", (1..=1000).map(|n| n * n).sum::<i64>());
    assert!(agrees_under_lli(&real::sqlite(), real::SQLITE_QUERY.as_ref(), &expected) > 0);
}

#[test]
fn the_modules_of_lua_run_under_lli() {
    let (lua, script) = (real::lua(), real::lua_script());
    assert!(agrees_under_lli(&lua, script.as_ref(), &lua.native().arg(&script).succeed()) > 0);
}

const CPP: &str = r#"
//- shapes.h
#include <map>
#include <stdexcept>
#include <string>
struct Shape { virtual ~Shape() {} virtual long sides() const = 0; };
template <int N> struct Polygon : Shape { long sides() const override { return N; } };
std::map<std::string, Shape *> &registry();
inline long calls() { static long count; return ++count; }
inline std::string greeting = "hello from a string that is too long to be inline";
extern "C" long sides_of(long name);
//- registry.cpp
#include "shapes.h"
std::map<std::string, Shape *> &registry() { static std::map<std::string, Shape *> all; return all; }
static long find(const std::string &name) {
  if (!registry().count(name)) throw std::out_of_range(name);
  return registry()[name]->sides();
}
long sides_of(long name) {
  try { return find(std::string(1, name)) + 100 * calls(); } catch (std::exception &) { return -long(greeting.size()); }
}
long never_needed() { return Polygon<9>().sides(); }
//- square.cpp
#include "shapes.h"
static bool added = (registry()["s"] = new Polygon<4>, calls());
//- main.cpp
#include "shapes.h"
#include <iostream>
int main() { std::cout << sides_of('s') << ' ' << sides_of('x') << ' ' << calls() << greeting << '\n'; }
//- noisy.cpp
#include <cstdio>
static struct Noisy { Noisy() { puts("up"); } ~Noisy() { puts("down"); } } noisy;
"#;

const CPP_FILES: [&str; 4] = ["registry.bc", "square.bc", "main.bc", "noisy.bc"];

fn cpp(flags: &str) -> Fixture {
    Fixture::new(CPP).build(&format!("$CXX -std=c++17 {flags} -c -emit-llvm *.cpp"))
}

#[test]
fn cpp_keeps_its_groups_exceptions_vtables_and_constructors() {
    for fixture in ["-O0 -g", "-O2"].map(cpp) {
        let library = library_of(&fixture, &CPP_FILES);
        let of_main =
            || library.closure(["main"], Variables::Copied).unwrap().to_bitcode().unwrap();
        fixture.write("closure.bc", of_main());
        fixture.native("closure.bc").agrees_with(&fixture.native(&CPP_FILES.join(" ")));

        // Only the constructors that can reach its variables come with any other function.
        assert_eq!([b's', b'x'].map(|name| run(&library, "sides_of", name.into())), [204, -49]);
        let text = closure(&library, "sides_of");
        assert!(!globals(&text).contains("never_needed") && !text.contains("Noisy"));
        assert!(of_main() == fixture.read("closure.bc"), "use has changed the library");
    }
}

#[test]
fn every_process_gives_the_same_bytes() {
    let (fixture, inputs) = (cpp("-O0 -g"), CPP_FILES.join(" "));
    for options in ["--entry main", "--entry sides_of --const 0=115"] {
        let extract = format!("extract {options} --emit bitcode -o - {inputs}");
        let [once, twice] = [(); 2].map(|()| fixture.orc(&extract).stdout);
        assert!(!once.is_empty() && once == twice);
    }
}

#[test]
fn debug_information_describes_what_is_kept() {
    let fixture = Fixture::new(
        "//- a.c
         int kept_total, dropped_total;
         int helper(int);
         int entry(int first) { static int visits; return kept_total += helper(first) + visits++; }
         int dropped(void) { return dropped_total; }
         //- b.c
         int helper(int second) { return second * 2; }",
    )
    .build("$CC -g -c -emit-llvm a.c b.c");
    fixture.orc("extract --entry entry -o closure.o a.bc b.bc").exits(0, "");
    assert!(fixture.sh("llvm-dwarfdump-22 --verify closure.o").status.success());
    let dump = String::from_utf8(fixture.sh("llvm-dwarfdump-22 closure.o").stdout).unwrap();
    assert_has(&dump, &["a.c", "b.c", "kept_total", "visits", "\"first\"", "\"second\""]);
    assert!(!dump.contains("dropped"), "{dump}");

    let mut unit = begin(&library_of(&fixture, &["a.bc", "b.bc"]), "");
    unit.set_variables(Variables::Copied);
    unit.clone_function("entry", "fixed").unwrap();
    unit.fix_argument("fixed", 0, 21).unwrap();
    assert_eq!(unit.inline_calls("fixed", Default::default()).unwrap(), 1);
    unit.register("fixed").unwrap();
    let mut unit = unit.finalize().unwrap();
    assert_has(&unit.to_text().unwrap(), &["inlinedAt", "\"second\"", "\"visits\""]);
    // SAFETY: the code is harmless, and the type is checked against the IR's.
    let fixed = unsafe {
        Jit::new()
            .unwrap()
            .add_specialization(unit)
            .unwrap()
            .function::<extern "C" fn(i32) -> i32>("fixed")
    };
    assert_eq!(fixed.unwrap().call(0), 42);
}

#[test]
fn sections_assembly_and_labels_bring_what_only_they_reach() {
    let fixture = Fixture::new(
        r#"//- main.c
        extern const long __start_terms[], __stop_terms[];
        extern const long from_assembly;
        long interpret(long);
        long entry(long x) {
          for (const long *term = __start_terms; term < __stop_terms; term++) x += *term;
          return x + from_assembly + interpret(1);
        }
        //- others.c
        __attribute__((used, section("terms"))) static const long one = 1, ten = 10;
        long interpret(long code) {
          static void *labels[] = {&&zero, &&one, &&two};
          goto *labels[code];
          zero: return 5;
          one: __asm__ volatile(""); return 1000;
          two: __asm__ volatile(" "); return 7;
        }
        //- assembly.c
        __asm__(".section .rodata\n.balign 8\n.globl from_assembly\nfrom_assembly: .quad 100\n.text");"#,
    )
    .build("$CC -c -emit-llvm *.c");
    let library = library_of(&fixture, &["main.bc", "others.bc", "assembly.bc"]);
    assert_eq!(run(&library, "entry", 0), 1111);
    let jit = Jit::new().unwrap();
    assert_eq!(unary(&jit, begin(&library, ""), "entry").call(0), 1111);
    let mut unit = begin(&library, "");
    unit.clone_function("interpret", "clone").unwrap();
    let clone = unary(&jit, unit, "clone");
    assert_eq!([0, 1, 2].map(|code| clone.call(code)), [5, 1000, 7]);
}

#[test]
fn rust_is_cut_and_specialised_by_its_own_names() {
    let fixture = Fixture::new(
        r#"//- engine.rs
        #![no_std]
        pub mod steps { #[inline(never)] pub fn step(x: i64) -> i64 { core::hint::black_box(x) + 1 } }
        #[unsafe(no_mangle)] pub extern "C" fn total(n: i64) -> i64 { (0..n).map(steps::step).sum() }
        #[unsafe(no_mangle)] pub extern "C" fn checked(n: usize) -> u8 { [1, 2, 3][n] }"#,
    )
    .build("rustc --edition 2024 --crate-type lib -O -g --emit llvm-bc engine.rs");
    let library = library_of(&fixture, &["engine.bc"]);
    assert!(!globals(&closure(&library, "total")).contains("panic"));
    assert_eq!(run(&library, "total", 4), 10);
    let mut unit =
        begin(&library, "define i64 @square(i64 %x) { %y = mul i64 %x, %x  ret i64 %y }");
    unit.clone_function("total", "squares").unwrap();
    assert!(
        unit.replace_calls("squares", Callee::Demangled("engine::steps::step"), "square").unwrap()
            > 0
    );
    assert_eq!(unary(&Jit::new().unwrap(), unit, "squares").call(4), 14);
}

#[test]
fn a_body_that_is_not_reached_does_not_matter() {
    let fixture = Fixture::new(
        "//- library.ll
         define i64 @fine(i64 %x) { ret i64 %x }
         define i64 @broken() { %a = add i64 %b, 1  %b = add i64 1, 1  ret i64 %a }",
    )
    .build("llvm-as-22 -disable-verify library.ll");
    let library = library_of(&fixture, &["library.bc"]);
    refusal(
        library.closure(["broken"], Variables::Shared),
        "library.bc: invalid IR: in function `broken`",
    );
    assert_eq!(run(&library, "fine", 3), 3);
}

const KERNELS: &str = r#"//- kernels.ll
target triple = "nvptx64-nvidia-cuda"
@tile = internal addrspace(3) global [32 x float] undef
@image = addrspace(1) global i64 0
@other_image = addrspace(1) global i64 0
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
define internal float @twice(float %x) noinline { %y = fadd float %x, %x  ret float %y }
define void @scale(ptr addrspace(1) %data, float %by) "target-cpu"="sm_80" {
  %id = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %at = getelementptr float, ptr addrspace(1) %data, i32 %id
  %x = load float, ptr addrspace(1) %at
  %y = call float @twice(float %x)
  %z = fmul float %y, %by
  store volatile float %z, ptr addrspace(3) @tile
  store volatile i64 1, ptr addrspace(1) @image
  ret void
}
define void @other() { store i64 1, ptr addrspace(1) @other_image  ret void }
!nvvm.annotations = !{!0, !1, !2, !3, !4, !5, !6}
!0 = !{ptr @scale, !"kernel", i32 1}
!1 = !{ptr @scale, !"maxntidx", i32 32}
!2 = !{ptr @scale, !"mine", i32 7}
!3 = !{ptr addrspace(1) @image, !"managed", i32 1}
!4 = !{ptr @other, !"kernel", i32 1}
!5 = !{ptr @other, !"mine", i32 8}
!6 = !{ptr addrspace(1) @other_image, !"managed", i32 1}"#;

#[test]
fn an_nvptx_kernel_keeps_its_annotations_and_llc_accepts_it() {
    let fixture = Fixture::new(KERNELS);
    let library = library_of(&fixture, &["kernels.ll"]);
    for variables in [Variables::Copied, Variables::Shared] {
        let text = library.closure(["scale"], variables).unwrap().to_text().unwrap();
        assert_has(
            &text,
            &["ptx_kernel void @scale", "@scale, !\"mine\", i32 7", "@image, !\"managed\""],
        );
        assert!(!text.contains("other") && !text.contains("null"), "{text}");
        fixture.write("kernel.ll", text);
        let ptx =
            String::from_utf8(fixture.sh("llc-22 -mcpu=sm_80 kernel.ll -o -").stdout).unwrap();
        assert_has(&ptx, &[".entry scale", ".maxntid 32", ".shared"]);
    }
    let ptx = fixture.orc("extract --entry scale --const 1=0.5 --emit asm -o - kernels.ll");

    assert_has(
        &String::from_utf8(ptx.stdout).unwrap(),
        &[".target sm_80", ".entry scale", ".maxntid 32", "0f3F000000"],
    );
}
