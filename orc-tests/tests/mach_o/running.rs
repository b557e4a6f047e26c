//! Programs that check themselves.

use std::sync::Arc;

use orc_jit::orc_link::ObjectLinker;
use orc_jit::{Input, Jit};
use orc_tests::Scattered;

use crate::platform::{PROGRAM_OUTPUT, Platform};

crate::for_each_platform! {
    linking: ;
    running: objects, bitcode, on_demand, far_apart, exceptions, implicit_imports, terminators,
        thread_local_thunk_preserves_registers, mixed_with_elf;
}

const EXCEPTIONS_OUTPUT: &str =
    "unwound\nunwound\ndestructor\nthread's destructor\nstatic destructor\n";

fn objects(platform: Platform) {
    for flags in ["-O0 -g", "-O2", "-Os -fomit-frame-pointer -fstack-protector-all"] {
        let fixture = platform.build("", &format!("$CC {flags} -c main.c other.c"));
        platform.run(&fixture, "main.o other.o").prints(PROGRAM_OUTPUT);
    }
}

fn bitcode(platform: Platform) {
    let fixture = platform.build("", "$CC -emit-llvm -c main.c other.c; $CC -c other.c");
    for inputs in ["main.bc other.bc", "-O0 main.bc other.o"] {
        platform.run(&fixture, inputs).prints(PROGRAM_OUTPUT);
    }
}

/// Always in a separate executor, where a first call has to ask the JIT's process.
fn on_demand(platform: Platform) {
    let fixture = platform.build(
        r#"//- hot.c
           #include "check.h"
           static _Thread_local unsigned calls;
           __attribute__((noinline)) double step(double x) { return calls++, x / 2 + 1; }
           int never(void) { __asm__("no such instruction"); return 0; }
           int main(void) {
               double x = 0;
               for (int round = 0; round < 300000; round++) x = step(x);
               CHECK(x == 2 && calls == 300000);
           }"#,
        "$CC -emit-llvm -c main.c other.c hot.c
         $CC -std=c++17 -emit-llvm -c exceptions.cpp -o a
         $CC -std=c++17 -emit-llvm -c exceptions.cpp -o b -DOTHER",
    );
    for mode in ["lazy", "tiered"] {
        let run = |inputs| platform.run_apart(&fixture, &format!("--mode {mode} {inputs}"));
        run("main.bc other.bc").prints(PROGRAM_OUTPUT);
        run("a b -l:libstdc++.so.6").prints(EXCEPTIONS_OUTPUT);
        run("hot.bc").prints("");
    }
    // So the function that is never called was never compiled.
    platform.run_apart(&fixture, "hot.bc").refuses(&["hot.bc", "instruction"]);
}

fn far_apart(platform: Platform) {
    // The same program, with its complaints counted and not printed.
    let fixture = platform.build(
        "//- count.c
         int main(int, char **), complaints;
         int record(const char *line) { return complaints += line[0] == 'f'; }
         int start(int argc, char **argv) { main(argc, argv); return 100 + complaints; }",
        "$CC -Dputs=record -c main.c other.c count.c; $CC -Dputs=record -emit-llvm -c main.c other.c",
    );
    for (base, gap, extension) in
        [(1 << 36, 129 << 20, "o"), (2 << 36, 5 << 30, "o"), (3 << 36, 5 << 30, "bc")]
    {
        let executor = platform.executor();
        let memory = Scattered::new(Arc::clone(&executor), base, gap);
        let linker =
            ObjectLinker::with_executor(Arc::clone(&executor)).with_memory(Arc::new(memory));
        let jit = Jit::builder().executor(executor).linker(Arc::new(linker)).build().unwrap();
        let files = [format!("main.{extension}"), format!("other.{extension}"), "count.o".into()];
        let inputs = files.map(|file| Input::open(fixture.path(file)).unwrap());
        // SAFETY: the program is ours.
        unsafe {
            jit.add_program(inputs, "start").unwrap();
            assert_eq!(jit.run_main("start", vec![c"far".into()]).unwrap(), 100);
        }
        let [main, other] = ["main", "choose"].map(|it| jit.lookup(it).unwrap().address().unwrap());
        assert!(main.get().abs_diff(other.get()) > gap, "{main} is near {other}");
    }
}

fn exceptions(platform: Platform) {
    // With each, functions get other kinds of unwind information.
    for flags in [
        "",
        "-femit-dwarf-unwind=no-compact-unwind",
        "-fomit-frame-pointer -femit-dwarf-unwind=no-compact-unwind",
        "-fasynchronous-unwind-tables",
        "-emit-llvm",
    ] {
        let compile = format!("$CC -std=c++17 {flags} -c exceptions.cpp");
        let fixture = platform.build("", &format!("{compile} -o a; {compile} -DOTHER -o b"));
        for inputs in ["a b", "b a"] {
            (platform.run(&fixture, &format!("{inputs} -l:libstdc++.so.6")))
                .prints(EXCEPTIONS_OUTPUT);
        }
    }
}

fn implicit_imports(platform: Platform) {
    let fixture = platform.build(
        "",
        "$CC -fno-vectorize -fno-unroll-loops -fstack-protector-all -c implicit.c
         for name in bzero memset_pattern16 sincos_stret sincosf_stret exp10 stack_chk_guard; do
             llvm-nm-22 -u implicit.o | grep $name
         done",
    );
    platform.run(&fixture, "implicit.o").prints("done\n");
}

fn terminators(platform: Platform) {
    let fixture = platform.build(
        r#"//- ends.c
           int puts(const char *);
           static void first(void) { puts("first"); }
           static void second(void) { puts("second"); }
           __attribute__((used, section("__DATA,__mod_term_func,mod_term_funcs")))
           static void (*list[])(void) = {second, first};
           int start(void) { return puts("start"), 3; }"#,
        "$CC -c ends.c",
    );
    platform.run(&fixture, "--entry start ends.o").exits(3, "start\nfirst\nsecond\n");
}

/// The first access allocates, and so runs code that uses every register that C lets it.
fn thread_local_thunk_preserves_registers(platform: Platform) {
    let (integers, vectors, access): (Vec<_>, Vec<_>, _) = if platform.name == "arm64" {
        (
            (1..16).map(|n| format!("x{n}")).collect(),
            (0..32).map(|n| format!("v{n}")).collect(),
            r#""adrp x0, _local@TLVPPAGE\nldr x0, [x0, _local@TLVPPAGEOFF]\nldr x16, [x0]\nblr x16\nldr w0, [x0]\nstr w0, %0""#,
        )
    } else {
        (
            ["rcx", "rdx", "rsi", "r8", "r9", "r10", "r11"].map(String::from).into(),
            (0..16).map(|n| format!("xmm{n}")).collect(),
            r#""movq _local@TLVP(%%rip), %%rdi\ncallq *(%%rdi)\nmovl (%%rax), %%eax\nmovl %%eax, %0""#,
        )
    };
    let (class, scratch) = if platform.name == "arm64" {
        ("w", r#""x0", "x16", "x17", "lr""#)
    } else {
        ("x", r#""rax", "rdi""#)
    };
    let (mut declare, mut operands, mut check) = (String::new(), String::new(), String::new());
    for (mark, name) in (100..).zip(integers) {
        declare += &format!("register long {name} __asm__(\"{name}\") = {mark};\n");
        operands += &format!(", \"+r\"({name})");
        check += &format!(" && {name} == {mark}");
    }
    for (mark, name) in (200..).zip(vectors) {
        declare += &format!("register pair {name} __asm__(\"{name}\") = {{{mark}, -{mark}}};\n");
        operands += &format!(", \"+{class}\"({name})");
        check += &format!(" && {name}[0] == {mark} && {name}[1] == -{mark}");
    }
    let source = format!(
        "//- thunk.c
         typedef long pair __attribute__((vector_size(16)));
         _Thread_local int local[4096] = {{5}};
         int main(void) {{
             int value;
             {declare}
             __asm__ volatile({access} : \"=m\"(value){operands} : : {scratch}, \"cc\");
             return value == 5{check} ? 7 : 1;
         }}"
    );
    let fixture = platform.build(&source, "$CC -mno-red-zone -c thunk.c");
    platform.run(&fixture, "thunk.o").exits(7, "");
}

/// Functions, variables and thread-locals all cross between the formats, in both directions.
fn mixed_with_elf(platform: Platform) {
    let elf = "clang-22 --target=$ARCH-linux-gnu -O2 -fPIC -fcommon";
    for (main, other) in [("$CC", elf), (elf, "$CC")] {
        // A lost weak function's imports go only if it has a subsection.
        let script = format!("{main} -Ddefined_nowhere=callback -c main.c; {other} -c other.c");
        platform.run(&platform.build("", &script), "main.o other.o").prints(PROGRAM_OUTPUT);
    }
}
