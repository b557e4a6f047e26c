//! Bad input is an error with a cause. Nothing is printed, and later work succeeds.

use orc_layers::llvm_sys::core::*;
use orc_layers::llvm_sys::ir_reader::LLVMParseIRInContext2;
use orc_layers::llvm_sys::target::LLVMCreateTargetData;
use orc_layers::{Context, Error, Level, Module, Optimizer, Target};

use crate::modules::returning;
use crate::support::*;

const DEBUG_VERSION: &str = r#"
    !llvm.module.flags = !{!0}
    !0 = !{i32 2, !"Debug Info Version", i32 3}"#;

fn check(body: impl FnOnce()) {
    silently(|| {
        body();
        assert_eq!(run(&compile(module(ANSWER)).unwrap()).status.code(), Some(42));
    });
}

#[test]
fn a_syntax_error_has_a_position() {
    check(|| {
        let error = cause(Module::from_bytes("input", "define void @f() {\n  jump\n}"));
        assert!(matches!(error, Error::Syntax { line: 2, column: 3, .. }), "{error}");
        assert!(matches!(
            cause(Module::from_bytes("input", &b"\x7fELF\0\x1b"[..])),
            Error::Syntax { .. }
        ));
    });
}

#[test]
fn invalid_ir_reaches_no_pass() {
    check(|| {
        for text in [INVALID.into(), format!("{INVALID}{DEBUG_VERSION}")] {
            let bitcode = tool("llvm-as-22 --disable-verify -o -", text.as_bytes());
            for input in [text.as_bytes(), &bitcode] {
                module(input).interface().unwrap();
                let optimized =
                    Optimizer::new(Target::host(), Level::O2).optimize(&mut module(input));
                for error in [cause(optimized), cause(compile(module(input)))] {
                    assert!(
                        matches!(&error, Error::Invalid { report } if report.contains("dominate")),
                        "{error}"
                    );
                }
            }
        }
    });
}

#[test]
fn faulty_debug_information_is_dropped() {
    check(|| {
        let text = format!("{ANSWER}{DEBUG_VERSION}\n!llvm.dbg.cu = !{{!1}}\n!1 = !{{}}");
        for input in [tool("llvm-as-22 --disable-verify -o -", text.as_bytes()), text.into()] {
            assert_eq!(run(&compile(module(input)).unwrap()).status.code(), Some(42));
        }
    });
}

#[test]
fn a_malformed_module_flag_is_invalid() {
    check(|| {
        for flag in ["", "i32 1", "i32 1, null, i32 1", "i32 1, !{}, i32 1", "i32 1, !\"key\""] {
            let text = format!("{ANSWER}!llvm.module.flags = !{{!0}}\n!0 = !{{{flag}}}");
            module(&text).interface().unwrap();
            let error = cause(compile(module(&text)));
            assert!(
                matches!(&error, Error::Invalid { report } if report.contains("module flag")),
                "{error}"
            );
        }
    });
}

#[test]
fn bad_assembly_is_quoted() {
    check(|| {
        let inline = "define void @f() {\ncall void asm \"frobnicate\", \"\"()\nret void }";
        let top_level = r#"module asm "frobnicate""#;
        for error in [
            cause(compile(module(inline))),
            cause(compile(module(top_level))),
            cause(module(top_level).interface()),
        ] {
            assert!(
                matches!(&error, Error::Diagnostic { message } if message.contains("frobnicate")),
                "{error}"
            );
        }
    });
}

#[test]
fn another_platform_is_refused() {
    check(|| {
        let windows = format!(r#"target triple = "{}-pc-windows-msvc""#, std::env::consts::ARCH);
        for header in [
            r#"target triple = "riscv64-linux-gnu""#,
            r#"target triple = "nonsense""#,
            r#"target datalayout = "e-p:32:32""#,
            &windows,
        ] {
            let error = cause(compile(module(format!("{header}\n{ANSWER}"))));
            assert!(matches!(error, Error::WrongTarget { .. }), "{error}");
        }
    });
}

#[test]
fn unknown_targets_cpus_and_features() {
    check(|| {
        let refusal = |result: orc_core::Result<Target>| {
            result.unwrap_err().cause::<Error>().cloned().unwrap()
        };
        assert!(matches!(refusal(Target::new("abacus")), Error::UnknownTarget { .. }));
        assert!(matches!(refusal(Target::host().with_cpu("abacus")), Error::UnknownCpu { .. }));
        assert!(matches!(
            refusal(Target::host().with_features("+beads")),
            Error::UnknownFeature { .. }
        ));

        let with = |attribute| module(format!("define void @f() {attribute} {{ ret void }}"));
        assert_eq!(
            cause(compile(with(r#""target-cpu"="abacus""#))),
            Error::UnknownCpu { name: "abacus".into() }
        );
        compile(with(r#""target-features"="+beads,+help""#)).unwrap();
    });
}

#[test]
fn every_truncation_of_bitcode_is_an_error() {
    check(|| {
        let bitcode = clang("-O1", C_PROGRAM);
        for length in 4..bitcode.len() {
            let error = cause(compile(module(&bitcode[..length])));
            assert!(matches!(error, Error::Bitcode { .. }), "{length}: {error}");
        }
    });
}

#[test]
fn screening_catches_the_damage_that_would_crash_the_reader() {
    check(|| {
        let intact = clang("-xc++ -O1 -g", CXX_PROGRAM);
        module(&intact).screen().unwrap();
        let (mut seed, mut crashes) = (1_u64, 0);
        for _ in 0..300 {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let mut bitcode = intact.clone();
            bitcode[4 + (seed >> 40) as usize % (intact.len() - 4)] ^= (seed >> 32) as u8 | 1;
            if let Err(error) = module(&bitcode).screen() {
                assert!(matches!(error.cause(), Some(Error::Bitcode { .. })), "{error}");
                crashes += usize::from(error.to_string().contains("crashes"));
            }
        }
        assert!(crashes > 0, "LLVM's reader no longer needs screening");
    });
}

#[test]
fn screening_catches_text_that_would_crash_the_parser_or_the_verifier() {
    let screen = |kind: &str, node: &str| {
        let text = format!(
            "define void @f(ptr %p) {{
               load ptr, ptr %p, {kind} !0
               br label %end, {kind} !0
             end:
               ret void
             }}
             !0 = {node}"
        );
        Module::unparsed("input", text).screen()
    };
    check(|| {
        screen("!custom", "!{null}").unwrap();
        for (kind, node) in
            [("!llvm.loop", "!{}"), ("!tbaa", "!{null, null, null}"), ("!noalias", "!{null}")]
        {
            let error = cause(screen(kind, node));
            assert!(
                matches!(&error, Error::Invalid { report } if report.contains("crashes")),
                "{kind}: {error}"
            );
        }
        assert!(matches!(cause(screen("!custom", "?")), Error::Syntax { line: 7, .. }));
        assert!(matches!(cause(screen("!range", "!{}")), Error::Invalid { .. }));
    });
}

#[test]
fn endless_nesting_is_refused() {
    check(|| {
        let nested = |depth| {
            format!(
                "@a = global i8 0\n@b = global i64 {}ptrtoint (ptr @a to i64){}",
                "add (i64 ".repeat(depth),
                ", i64 ptrtoint (ptr @b to i64))".repeat(depth)
            )
        };
        module(nested(9_990)).verify().unwrap();
        assert!(matches!(
            cause(Module::from_bytes("input", nested(1_000_000))),
            Error::Syntax { line: 2, .. }
        ));
        module(format!("; {0}\n@s = global [20000 x i8] c\"{0}\"", "(".repeat(20_000)));
    });
}

#[test]
fn fatal_errors_come_back_on_any_number_of_threads() {
    check(|| {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..5 {
                        let error = cause(compile(module(UNSELECTABLE)));
                        assert!(
                            matches!(&error, Error::Fatal { reason } if reason.contains("nvvm")),
                            "{error}"
                        );
                        compile(module(ANSWER)).unwrap();
                    }
                });
            }
        });
    });
}

#[test]
fn a_fatal_error_takes_only_its_context() {
    check(|| {
        let context = Context::new();
        let (neighbour, stranger) = (returning(&context, 1), returning(&Context::new(), 2));
        // SAFETY: the text is IR, and is parsed into the context that is passed.
        let culprit = unsafe {
            Module::build(&context, |raw| {
                let (start, length) = (UNSELECTABLE.as_ptr().cast(), UNSELECTABLE.len());
                let text =
                    LLVMCreateMemoryBufferWithMemoryRangeCopy(start, length, c"input".as_ptr());
                let mut module = std::ptr::null_mut();
                assert_eq!(LLVMParseIRInContext2(raw, text, &mut module, std::ptr::null_mut()), 0);
                LLVMDisposeMemoryBuffer(text);
                module
            })
        };
        assert!(matches!(cause(compile(culprit.unwrap())), Error::Fatal { .. }));
        assert_eq!(cause(neighbour.interface()), Error::ContextAbandoned);
        assert_eq!(
            cause(std::thread::spawn(|| compile(neighbour)).join().unwrap()),
            Error::ContextAbandoned
        );
        assert!(context.with_raw(|_| ()).is_err());
        compile(stranger).unwrap();
    });
}

#[test]
fn a_fatal_error_spares_the_closure_around_it() {
    check(|| {
        let inner = Context::new().with_raw(|_| cause(compile(module(UNSELECTABLE))));
        assert!(matches!(inner, Ok(Error::Fatal { .. })));
    });
}

#[test]
fn a_fatal_error_leaves_the_context_no_pointer_into_the_frames_that_have_gone() {
    let context = Context::new();
    // SAFETY: the context is locked, and a malformed layout is a fatal error, which is the point.
    let listeners = context.with_raw(|raw| unsafe {
        let before = LLVMContextGetDiagnosticContext(raw);
        context.with_raw(|_| LLVMCreateTargetData(c"nonsense".as_ptr())).unwrap_err();
        [before, LLVMContextGetDiagnosticContext(raw)]
    });
    let [before, after] = listeners.unwrap();
    assert_eq!(before, after);
}
