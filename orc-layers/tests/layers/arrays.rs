//! Bitcode with large byte arrays, which are kept from LLVM's reader and must come out the same.

use std::fmt::Write as _;
use std::io::Write as _;

use orc_layers::{Error, Level};
use tempfile::NamedTempFile;

use crate::support::{build, cause, clang, module, run, tool};

const SIZE: usize = 100_003;

/// Bytes of every value, of which the last is not zero.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (1..length).map(|_| random.u8(..)).chain([1]).collect()
}

fn text(alphabet: &str, length: usize) -> String {
    let (alphabet, mut random) = (Vec::from_iter(alphabet.chars()), fastrand::Rng::with_seed(1));
    (0..length).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
}

/// Calls `compile` with `source`, in which `FILE` has become the quoted path of `contents`.
fn with_file(source: &str, contents: &[u8], compile: impl Fn(&str) -> Vec<u8>) -> Vec<u8> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents).unwrap();
    compile(&source.replace("FILE", &format!("{:?}", file.path())))
}

fn embedding(flags: &str, source: &str, size: usize) -> Vec<u8> {
    let source = source.replace("EMBED", "\n#embed FILE\n");
    with_file(&source, &noise(0, size), |source| clang(&format!("-w {flags}"), source))
}

/// Bitcode for `ir`, in which `$T` is a large array's type, and `$a` and `$b` are two such arrays.
fn assembled(ir: &str) -> Vec<u8> {
    let constant = |seed| {
        let mut text = String::from("$T c\"");
        noise(seed, SIZE).iter().for_each(|byte| write!(text, "\\{byte:02X}").unwrap());
        text + "\""
    };
    let ir = ir.replace("$a", &constant(1)).replace("$b", &constant(2));
    tool("llvm-as-22 -o -", ir.replace("$T", &format!("[{SIZE} x i8]")).as_bytes())
}

#[track_caller]
fn assert_read_as_by_llvm(bitcode: &[u8]) {
    let expected = String::from_utf8(tool("llvm-dis-22 -o -", bitcode)).unwrap();
    let found = module(bitcode).to_text().unwrap();
    let lines = |text: &str| {
        let lines = text.lines().filter(|line| !line.starts_with([';', '^']) && !line.is_empty());
        lines.map(|line| line.split("; preds").next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let (found, expected) = (lines(&found), lines(&expected));
    for (found, expected) in found.iter().zip(&expected) {
        assert!(found == expected, "{found:.200}\ninstead of\n{expected:.200}");
    }
    assert_eq!(found.len(), expected.len());
}

const EMBEDDED: &str = "
    const unsigned char whole[] = { EMBED };
    unsigned char shared[] = { EMBED };
    long write(int, const void *, unsigned long);
    int main(void) { write(1, whole, sizeof whole); write(1, shared, sizeof shared); }";

const NESTED: &str = "
    int main(void);
    unsigned char padded[1 << 22] = { EMBED };
    struct { int (*start)(void); unsigned char bytes[SIZE]; } member = { main, { EMBED } };
    struct { struct { unsigned char bytes[SIZE]; } twice[2]; } alone = {{ {{ EMBED }}, {{ EMBED }} }};";

#[test]
fn an_embedded_file_is_what_the_program_sees() {
    let object = build(module(embedding("-O2 -g", EMBEDDED, SIZE)), Level::O2);
    assert!(run(&object).stdout == noise(0, SIZE).repeat(2));
}

#[test]
fn embedded_files_with_and_without_debug_information_and_a_wrapper() {
    for flags in ["-O0", "-O2 -g", "-flto=thin", "--target=arm64-apple-macos14"] {
        assert_read_as_by_llvm(&embedding(flags, EMBEDDED, SIZE));
    }
}

#[test]
fn arrays_within_structures_and_arrays() {
    assert_read_as_by_llvm(&embedding(&format!("-DSIZE={SIZE}"), NESTED, SIZE));
}

#[test]
fn c_strings_in_each_encoding() {
    let [hex, ascii, utf8] = ["0123456789abcdef._XYZ", "a b,c!", "aé€"].map(|it| text(it, SIZE));
    let source = format!(r#"const char *all[] = {{"{hex}", "{ascii}.", "short", "{utf8}"}};"#);
    assert_read_as_by_llvm(&clang("", &source));
}

#[test]
fn bytes_that_rustc_includes() {
    let source = "
        pub static BYTES: &[u8] = include_bytes!(FILE);
        pub static PAIR: (&str, [u8; 100_003]) = (\"name\", *include_bytes!(FILE));";
    let rustc = "rustc --crate-type=lib --crate-name=included --emit=llvm-bc=- -g";
    let compile = |source: &str| tool(rustc, source.as_bytes());
    assert_read_as_by_llvm(&with_file(source, &noise(0, SIZE), compile));
}

#[test]
fn bodies_and_metadata_that_use_the_same_constants() {
    assert_read_as_by_llvm(&assembled(
        "@plain = constant $a
         @inside = global { ptr, $T } { ptr @f, $a }
         @alone = global { $T } { $a }
         define void @f(ptr %p) prefix $a {
           store $a, ptr %p
           store { ptr, $T } { ptr @f, $a }, ptr %p
           store { $T } { $a }, ptr %p
           store { $T, i8 } { $a, i8 1 }, ptr %p
           store $T poison, ptr %p
           store { $T } poison, ptr %p
           ret void
         }
         !notes = !{!0}
         !0 = !{$a, { $T } { $a }, [1 x $T] [$a]}",
    ));
}

#[test]
fn what_poison_could_be_mistaken_for() {
    for other in [
        "$b",
        "[3 x $T] [$b, $a, $b]",
        "$T poison",
        "{ $T } poison",
        "[2 x $T] [$T poison, $a]",
        "{ $T, $T, $T } { $T undef, $a, $T zeroinitializer }",
        "{ $T, i32 } { $a, i32 poison }",
        "{ $T, i32 } { $a, i32 undef }",
        "[4000000000 x { i8 }] poison",
    ] {
        assert_read_as_by_llvm(&assembled(&format!("@a = global $a\n@other = global {other}")));
    }
}

#[test]
fn a_function_that_is_read_at_once_for_the_sake_of_its_label() {
    assert_read_as_by_llvm(&assembled(
        "@a = global $a
         @label = global ptr blockaddress(@f, %next)
         define void @f(ptr %p) {
           br label %next
         next:
           store $a, ptr %p
           ret void
         }",
    ));
}

#[test]
fn truncation_is_an_error() {
    let bitcode = embedding("", EMBEDDED, SIZE);
    for length in (4..bitcode.len() - 64).rev().step_by(499) {
        let error = cause(module(&bitcode[..length]).verify());
        assert!(matches!(error, Error::Bitcode { .. }), "{length}: {error}");
    }
}

/// LLVM's reader would take ten times the size of the array.
#[cfg(target_os = "linux")]
mod memory {
    use super::*;
    use crate::support::silently;

    const SIZE: usize = 2 << 20;

    fn kibibytes(field: &str) -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }

    fn assert_lean(compile: impl Fn(usize) -> Vec<u8>) {
        silently(|| {
            // This brings in the pages of LLVM's code.
            module(compile(100)).verify().unwrap();
            let (mut module, before) = (module(compile(SIZE)), kibibytes("VmRSS:"));
            module.verify().unwrap();
            let growth = (kibibytes("VmHWM:") - before) << 10;
            assert!(growth < 5 * SIZE, "{growth} bytes");
        });
    }

    #[test]
    fn of_an_embedded_file() {
        assert_lean(|size| embedding("-g", EMBEDDED, size));
    }

    #[test]
    fn of_a_member_behind_a_wrapper() {
        let flags = |size| format!("--target=arm64-apple-macos14 -DSIZE={size}");
        assert_lean(|size| embedding(&flags(size), NESTED, size));
    }

    #[test]
    fn of_a_c_string() {
        assert_lean(|size| clang("", &format!("char text[] = \"{}\";", "a b,".repeat(size / 4))));
    }
}
