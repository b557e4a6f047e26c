//! Assembly that reads files, which no key covers.

use orc_jit::{Jit, Module};

use crate::runs::{MODES, Run, memory};
use crate::warm::large;

/// Runs `source` with each of `contents` in the file that it calls `FILE`, and calls the function
/// that goes with them, which must return the number that does.
fn check(source: &str, contents: [(&str, &str, i64); 2]) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("file");
    let source = source.replace("FILE", &format!("\\22{}\\22", file.display()));
    // The second module is cut into pieces in eager mode too.
    for source in [source.clone(), source + &large("")] {
        for mode in MODES {
            let builder = Jit::builder().cache(memory()).mode(mode).jobs(2.try_into().unwrap());
            for (contents, function, expected) in contents {
                std::fs::write(&file, contents).unwrap();
                let run = Run::new(builder.clone(), [Module::unparsed("input", source.clone())]);
                assert_eq!(run.call(function, 0), expected, "{mode:?}");
            }
        }
    }
}

const BYTES: [(&str, &str, i64); 2] = [("A", "f", 65), ("B", "f", 66)];
const LOAD: &str = "%byte = load i8, ptr @data  %wide = zext i8 %byte to i64  ret i64 %wide";

#[test]
fn a_module_follows_the_bytes_that_it_includes() {
    let source = format!(
        r#"module asm ".pushsection .rodata; .globl data; data: .INCBIN FILE; .popsection"
           @data = external global i8
           define i64 @f(i64 %x) {{ {LOAD} }}"#
    );
    check(&source, BYTES);
}

#[test]
fn so_does_a_function() {
    let address = if cfg!(target_arch = "x86_64") { "lea 1f(%rip), $0" } else { "adr $0, 1f" };
    let jump = if cfg!(target_arch = "x86_64") { "jmp" } else { "b" };
    let source = format!(
        r#"define i64 @f(i64 %x) {{
             %data = call ptr asm "{address}; {jump} 2f; 1: .incbin FILE; .balign 4; 2:", "=r"()
             {}
           }}"#,
        LOAD.replace('@', "%")
    );
    check(&source, BYTES);
}

#[test]
fn the_symbols_follow_the_text_that_it_includes() {
    let source = r#"module asm ".globl f; .include FILE"
                    define i64 @f(i64 %x) { ret i64 7 }"#;
    check(
        source,
        [(".globl one; .set one, f\n", "one", 7), (".globl two; .set two, f\n", "two", 7)],
    );
}
