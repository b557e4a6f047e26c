//! Bad input gets exit status 125 and one message that names the file and the cause.

use std::mem::offset_of;

use object::elf::{FileHeader64, Rela64, SectionHeader64, Sym64};
use object::read::elf::ElfFile64;
use object::{LittleEndian as Le, Object, ObjectSection, ObjectSymbol};
use orc_tests::Fixture;

/// Words for "this file is not what its format promises".
const DAMAGED: &str = "truncated|damaged|malformed|invalid|corrupt";

/// Would print, from a constructor already, if any of it ran.
const MAIN: &str = r#"
//- main.c
int puts(const char *);
char zeroes[64];
__attribute__((constructor)) static void up(void) { puts("constructor"); }
int main(void) { return puts("main") + zeroes[1]; }
"#;

fn main_object() -> Fixture {
    Fixture::new(MAIN).build("$CC -c main.c")
}

mod files {
    use super::*;

    #[test]
    fn missing() {
        main_object().orc("run main.o absent.o").refuses(&["absent.o", "no such file"]);
        main_object().orc("run main.o @absent").refuses(&["absent", "no such file"]);
    }

    #[test]
    fn directory() {
        Fixture::new("").build("mkdir folder").orc("run folder").refuses(&["folder", "directory"]);
    }

    #[test]
    fn empty() {
        Fixture::new("").build(": > blank.o").orc("run blank.o").refuses(&["blank.o", "empty"]);
    }

    #[test]
    fn unknown_format() {
        let fixture = Fixture::new("");
        fixture.write("picture.o", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
        fixture.orc("run picture.o").refuses(&["picture.o", "not |unknown|unrecognised"]);
    }

    #[test]
    fn executable() {
        let fixture = main_object().build("$CC -no-pie main.o -o fixed; $CC -pie main.o -o moving");
        fixture.orc("run fixed").refuses(&["fixed", "executable"]);
        fixture.orc("run moving").refuses(&["moving", "executable"]);
    }

    #[test]
    fn truncated() {
        let fixture = main_object().build("$CC -c -emit-llvm main.c; ar rcs main.a main.o");
        for name in ["main.o", "main.bc", "main.a"] {
            let bytes = fixture.read(name);
            for sixteenths in 1..16 {
                let cut = format!("cut-{sixteenths}-{name}");
                fixture.write(&cut, &bytes[..bytes.len() * sixteenths / 16]);
                fixture.orc(&format!("run {cut}")).refuses(&[&cut, DAMAGED]);
            }
        }
    }

    /// The dynamic loader maps such a file without a look at its length.
    #[test]
    fn truncated_shared_library() {
        main_object()
            .build("$CC -shared main.o -o whole.so; head -c 3000 whole.so > cut.so")
            .orc("run main.o cut.so")
            .refuses(&["cut.so", DAMAGED]);
    }

    #[test]
    fn missing_library() {
        main_object().orc("run main.o -l absent").refuses(&["absent", "library"]);
    }
}

mod objects {
    use super::*;

    /// Where to write in an object: a part of it, and a field's offset in that part.
    enum Field {
        Header(usize),
        SectionHeader(&'static str, usize),
        Contents(&'static str, usize),
        Symbol(&'static str, usize),
    }

    /// Overwrites `field` of `main.o` with `value`, and expects a message about `cause`.
    #[track_caller]
    fn check_damage(field: Field, value: &[u8], cause: &str) {
        let fixture = main_object();
        let mut bytes = fixture.read("main.o");
        let file = ElfFile64::<Le>::parse(&*bytes).unwrap();
        let section = |name| file.section_by_name(name).unwrap();
        let contents = |name| section(name).file_range().unwrap().0 as usize;
        let start = match field {
            Field::Header(offset) => offset,
            Field::SectionHeader(name, offset) => {
                let table = file.elf_header().e_shoff.get(Le) as usize;
                table + section(name).index().0 * size_of::<SectionHeader64<Le>>() + offset
            }
            Field::Contents(name, offset) => contents(name) + offset,
            Field::Symbol(name, offset) => {
                let index = file.symbol_by_name(name).unwrap().index().0;
                contents(".symtab") + index * size_of::<Sym64<Le>>() + offset
            }
        };
        bytes[start..][..value.len()].copy_from_slice(value);
        fixture.write("main.o", bytes);
        fixture.orc("run main.o").refuses(&["main.o", cause]);
    }

    const HUGE: [u8; 8] = (1_u64 << 60).to_le_bytes();
    const RELOCATION_TYPE: usize = offset_of!(Rela64<Le>, r_info);
    const RELOCATION_SYMBOL: usize = RELOCATION_TYPE + 4;

    #[test]
    fn unknown_relocation() {
        check_damage(Field::Contents(".rela.text", RELOCATION_TYPE), &[211], "211|0xd3");
    }

    #[test]
    fn relocation_outside_its_section() {
        let field = Field::Contents(".rela.text", offset_of!(Rela64<Le>, r_offset));
        check_damage(field, &HUGE, "outside the section");
    }

    #[test]
    fn relocation_against_no_symbol() {
        check_damage(Field::Contents(".rela.text", RELOCATION_SYMBOL), &[0xff; 3], "symbol");
    }

    #[test]
    fn symbol_in_no_section() {
        check_damage(Field::Symbol("main", offset_of!(Sym64<Le>, st_shndx)), &[0x77; 2], "section");
    }

    #[test]
    fn symbol_outside_its_section() {
        check_damage(Field::Symbol("main", offset_of!(Sym64<Le>, st_value)), &HUGE, "symbol");
    }

    #[test]
    fn symbol_name_outside_the_strings() {
        check_damage(Field::Symbol("main", offset_of!(Sym64<Le>, st_name)), &[0x77; 4], "name");
    }

    #[test]
    fn section_outside_the_file() {
        let field = Field::SectionHeader(".text", offset_of!(SectionHeader64<Le>, sh_offset));
        check_damage(field, &HUGE, "section");
    }

    #[test]
    fn more_sections_than_the_file_holds() {
        check_damage(Field::Header(offset_of!(FileHeader64<Le>, e_shnum)), &[0x77; 2], "section");
    }

    #[test]
    fn unwind_record_longer_than_its_section() {
        check_damage(Field::Contents(".eh_frame", 0), &[0x77; 4], "eh_frame|unwind");
    }

    #[test]
    fn size_past_the_limit() {
        let field = Field::SectionHeader(".bss", offset_of!(SectionHeader64<Le>, sh_size));
        check_damage(field, &HUGE, "limit");
    }

    #[test]
    fn bad_alignment() {
        let field = || Field::SectionHeader(".text", offset_of!(SectionHeader64<Le>, sh_addralign));
        check_damage(field(), &HUGE, "align");
        check_damage(field(), &[24], "align");
    }

    #[test]
    fn another_architecture() {
        for (target, name) in [("aarch64", "aarch64"), ("riscv64", "risc"), ("i686", "386|32-bit")]
        {
            Fixture::new(MAIN)
                .build(&format!("$CC --target={target}-linux-gnu -c main.c"))
                .orc("run main.o")
                .refuses(&["main.o", name]);
        }
    }

    #[test]
    fn reference_out_of_reach() {
        Fixture::new("//- far.s\n.globl main\nmain: movl $stdout, %eax\nret")
            .build("$CC -c far.s")
            .orc("run far.o")
            .refuses(&["far.o", "stdout", "-fPIC"]);
    }

    /// Either answer is right, but not a wrong result.
    #[test]
    fn thread_locals_past_the_static_reserve() {
        let outcome = Fixture::new(
            "//- wide.c
            __thread volatile char wide[1 << 20] = {7};
            int main(void) { wide[sizeof wide - 1] = 2; return wide[0] + wide[sizeof wide - 1]; }",
        )
        .build("$CC -fPIE -c wide.c")
        .orc("run wide.o");
        if outcome.is_refusal() {
            outcome.refuses(&["wide.o", "-fPIC"]);
        } else {
            outcome.exits(9, "");
        }
    }
}

mod archives {
    use super::*;

    #[test]
    fn damaged_member_header() {
        let fixture = main_object().build("ar rcs lib.a main.o");
        let mut bytes = fixture.read("lib.a");
        // The size field of the first member's header.
        bytes[56..66].copy_from_slice(b"9999999999");
        fixture.write("lib.a", bytes);
        fixture.orc("run lib.a").refuses(&["lib.a", DAMAGED]);
    }

    #[test]
    fn thin_member_is_missing() {
        let fixture = main_object().build("ar rcsT thin.a main.o; rm main.o");
        fixture.orc("run thin.a").refuses(&["thin.a", "main.o", "no such file"]);
    }

    #[test]
    fn member_for_another_architecture() {
        Fixture::new(MAIN)
            .build("$CC --target=aarch64-linux-gnu -c main.c; $AR rcs lib.a main.o")
            .orc("run lib.a")
            .refuses(&["lib.a", "main.o", "aarch64"]);
    }
}

mod ir {
    use super::*;

    /// Expects a message about each of `causes` for a `main` that has `body`.
    #[track_caller]
    fn check_body(body: &str, causes: &[&str]) {
        let fixture = Fixture::new(&format!("//- bad.ll\ndefine i32 @main() {{\n{body}\n}}"));
        for level in ["-O0", "-O2"] {
            fixture.orc(&format!("run {level} bad.ll")).refuses(&[&["bad.ll"], causes].concat());
        }
    }

    #[test]
    fn syntax_error() {
        check_body("frobnicate i32 0", &[":2|line 2", "expected"]);
    }

    #[test]
    fn fails_verification() {
        check_body("%a = add i32 %b, 1\n%b = add i32 1, 1\nret i32 %a", &["dominate"]);
    }

    #[test]
    fn bad_inline_assembly() {
        check_body("call void asm sideeffect \"frobnicate\", \"\"()\nret i32 0", &["frobnicate"]);
    }

    #[test]
    fn bad_module_assembly() {
        Fixture::new("//- bad.ll\nmodule asm \"frobnicate\"\ndefine i32 @main() { ret i32 0 }")
            .orc("run bad.ll")
            .refuses(&["bad.ll", "frobnicate"]);
    }

    /// LLVM treats this as fatal.
    #[test]
    fn unselectable_intrinsic() {
        check_body("call void @llvm.aarch64.hint(i32 1)\nret i32 0", &["llvm.aarch64.hint"]);
    }

    #[test]
    fn another_architecture() {
        let fixture = Fixture::new(MAIN).build(
            "for form in -c -S; do $CC --target=aarch64-linux-gnu $form -emit-llvm main.c; done",
        );
        fixture.orc("run main.bc").refuses(&["main.bc", "aarch64"]);
        fixture.orc("run main.ll").refuses(&["main.ll", "aarch64"]);
    }

    #[test]
    fn damaged_bitcode() {
        let fixture = Fixture::new(MAIN).build("$CC -c -emit-llvm main.c");
        let whole = fixture.read("main.bc");
        for eighths in 0..6 {
            let mut bytes = whole.clone();
            bytes[4 + whole.len() * eighths / 8..][..whole.len() / 8].fill(0xff);
            let name = format!("damaged-{eighths}.bc");
            fixture.write(&name, bytes);
            fixture.orc(&format!("run {name}")).refuses(&[&name, "bitcode"]);
        }
    }

    /// Only the undamaged `main` runs, so a signal could only be LLVM's.
    #[test]
    fn bitcode_that_crashes_llvm() {
        let fixture = Fixture::new(
            "//- main.c
            int main(void) { return 0; }
            //- victim.cpp
            struct Shape { virtual double area() const; int sides; };
            double Shape::area() const { try { throw sides; } catch (int n) { return n * 0.5; } }",
        )
        .build("$CC -c main.c; $CXX -g -fdebug-compilation-dir=. -c -emit-llvm victim.cpp");
        let whole = fixture.read("victim.bc");
        // Which damage crashes it depends on the layout of the heap, so there is much to try.
        let crashed =
            (0..37).flat_map(|start| (8 + start..whole.len()).step_by(37)).any(|position| {
                let mut bytes = whole.clone();
                bytes[position] ^= 0x24;
                fixture.write("damaged.bc", bytes);
                let outcome = fixture.orc("run -O0 main.o damaged.bc -l stdc++");
                if !outcome.status.success() {
                    outcome.refuses(&["damaged.bc"]);
                }
                outcome.stderr.contains("crashed")
            });
        assert!(crashed, "no damage here tests the handler");
    }

    #[test]
    fn c_source() {
        Fixture::new(MAIN).orc("run main.c").refuses(&["main.c", "expected"]);
    }
}

mod symbols {
    use super::*;

    #[test]
    fn missing_is_demangled_and_names_who_needs_it() {
        let fixture = Fixture::new(
            "//- main.cpp
            int helper();
            int main() { return helper(); }
            //- helper.cpp
            namespace shapes { int area(double); }
            int helper() { return shapes::area(1); }",
        )
        .build("$CXX -c *.cpp; $CXX -c -emit-llvm *.cpp; ar rcs lib.a helper.o");
        for needer in ["helper.o", "helper.bc", "lib.a"] {
            fixture.orc(&format!("run main.o {needer}")).refuses(&[needer, "shapes::area(double)"]);
        }
    }

    #[test]
    fn missing_from_an_object_that_main_does_not_use() {
        main_object()
            .with("//- idle.c\nint absent(void);\nint idle(void) { return absent(); }")
            .build("$CC -c idle.c")
            .orc("run main.o idle.o")
            .refuses(&["idle.o", "absent"]);
    }

    #[test]
    fn defined_twice() {
        main_object()
            .with("//- again.c\nchar zeroes[2];")
            .build("$CC -c again.c")
            .orc("run main.o again.o")
            .refuses(&["zeroes", "main.o", "again.o"]);
    }

    #[test]
    fn no_entry_point() {
        main_object().orc("run --entry start main.o").refuses(&["start"]);
    }

    /// `orc` has a `main` of its own, which must not stand in.
    #[test]
    fn no_main() {
        Fixture::new("//- data.ll\n@x = global i32 0").orc("run data.ll").refuses(&["main"]);
    }
}

mod options {
    use super::*;

    #[test]
    fn unknown_or_out_of_range() {
        let fixture = Fixture::new("//- main.ll\ndefine i32 @main() { ret i32 0 }");
        fixture.orc("run --frobnicate main.ll").refuses(&["--frobnicate"]);
        fixture.orc("run -O7 main.ll").refuses(&["7", "-O"]);
        fixture.orc("run --passes frobnicate main.ll").refuses(&["pass", "frobnicate"]);
        fixture.orc("run").refuses(&["input"]);
    }
}

#[test]
fn code_that_needs_an_executable_stack() {
    let fixture = Fixture::new(
        "//- main.c
         int main(int argc, char **argv) {
             int nested(void) { return argc + 6; }
             int (*volatile pointer)(void) = nested;
             return pointer();
         }",
    )
    .build("gcc -fPIC -c main.c");
    fixture.native("main.o -z execstack").exits(7, "");
    fixture.orc("run main.o").refuses(&["main.o", "executable stack"]);
}
