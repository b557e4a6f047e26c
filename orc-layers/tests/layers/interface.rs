//! A module's interface is what its object turns out to define.

use std::collections::BTreeMap;

use orc_core::{Flags, Name, Object, Set};
use orc_layers::{Compiler, Level, LlvmCompiler, Module, Target};

use crate::support::*;

const EVERY_KIND: &str = r#"
    $group = comdat any
    @grouped = global i32 1, comdat($group)
    @empty = common global {} zeroinitializer
    @strong = global i32 1
    @hidden = hidden global i32 1
    @protected = protected constant i32 1
    @weak = weak global i32 1
    @once = linkonce_odr unnamed_addr constant i32 1
    @tentative = common global [5 x i64] zeroinitializer
    @local = internal global i32 1
    @0 = global i32 1
    @"\01verbatim" = global i32 1
    @"spaces and ü" = global i32 1
    @per_thread = thread_local global i32 1
    @elsewhere = external global i32
    @maybe = extern_weak global i32
    @copy = available_externally constant i32 1
    @note = constant i8 0, section "llvm.metadata"
    @llvm.used = appending global [1 x ptr] [ptr @local], section "llvm.metadata"
    @data_alias = alias i32, ptr @local
    @code_alias = linkonce hidden alias void (), ptr @function
    @indirect = ifunc void (), ptr @resolver
    define void @function() { ret void }
    define linkonce_odr void @group() comdat { ret void }
    define linkonce hidden void @unused() { ret void }
    define internal ptr @resolver() { ret ptr @function }
    define available_externally void @inlinable() { ret void }
    declare void @callee()
    declare void @llvm.trap()"#;

const ASSEMBLY: &str = r#"
    module asm ".text; .globl in_asm; .type in_asm, @function; in_asm: nop"
    module asm ".data; .weak weak_asm; .hidden weak_asm; weak_asm: .quad outside; label: .byte 0"
    module asm ".comm common_asm, 24, 8"
    module asm ".globl renamed; .set renamed, function"
    module asm ".globl promoted"
    @promoted = internal global i32 1
    @llvm.used = appending global [1 x ptr] [ptr @promoted], section "llvm.metadata"
    declare void @in_asm()
    define void @function() {
      call void @in_asm()
      ret void
    }"#;

type Symbols = BTreeMap<String, (Flags, u64)>;

fn promised(module: &Module) -> Symbols {
    let interface = module.interface().unwrap();
    let text = |name: &Name| String::from_utf8(name.as_bytes().to_vec()).unwrap();
    let symbols: Symbols =
        interface.symbols().iter().map(|s| (text(&s.name), (s.flags, s.size))).collect();
    assert_eq!(symbols.len(), interface.symbols().len());
    symbols
}

fn defined(object: &Object) -> Symbols {
    let table = inspect("llvm-readelf-22 --symbols", object);
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows =
        rows.filter(|row| row.len() > 7 && matches!(row[4], "GLOBAL" | "WEAK") && row[6] != "UND");
    rows.map(|row| {
        let mut flags = Flags::empty();
        flags.set(Flags::CALLABLE, matches!(row[3], "FUNC" | "IFUNC"));
        flags.set(Flags::WEAK, row[4] == "WEAK");
        flags.set(Flags::EXPORTED, row[5] != "HIDDEN");
        flags.set(Flags::COMMON, row[6] == "COM");
        (row[7..].join(" "), (flags, if row[6] == "COM" { row[2].parse().unwrap() } else { 0 }))
    })
    // The code generator's own pointer to a personality routine.
    .filter(|(name, _)| !name.starts_with("DW.ref."))
    .collect()
}

#[test]
fn the_interface_matches_the_object_at_every_level() {
    let inputs = [
        (EVERY_KIND.into(), 17),
        (tool("llvm-as-22 -o -", EVERY_KIND.as_bytes()), 17),
        (ASSEMBLY.into(), 6),
        (tool("llvm-as-22 -o -", ASSEMBLY.as_bytes()), 6),
        (clang("-xc++ -O1 -Xclang -disable-llvm-passes", CXX_PROGRAM), 20),
        (clang("-fcommon -fvisibility=hidden", C_PROGRAM), 3),
    ];
    for (input, at_least) in inputs {
        for level in LEVELS {
            let module = module(&input);
            let promised = promised(&module);
            assert!(promised.len() >= at_least, "{promised:?}");
            assert_eq!(promised, defined(&build(module, level)), "{level:?}");
        }
    }
}

#[test]
fn a_default_version_has_two_names() {
    let source = r#"int old(void) { return 1; } int new(void) { return 2; }
        __asm__(".symver old, f@V1\n.symver new, f@@V2");"#;
    let names: Vec<_> = promised(&module(clang("", source))).into_keys().collect();
    assert_eq!(names, ["f", "f@V1", "f@V2", "new", "old"]);
}

#[test]
fn mach_o_names_are_those_of_c() {
    let triple = "arm64-apple-macosx14.0.0";
    let source =
        r#"int plain; int renamed __asm__("exact"); __asm__(".globl _in_asm\n_in_asm: nop");"#;
    let module = module(clang(&format!("--target={triple}"), source));
    let names: Vec<_> = promised(&module).into_keys().collect();
    assert_eq!(names, ["\u{1}exact", "in_asm", "plain"]);
    let object =
        LlvmCompiler::new(Target::new(triple).unwrap(), Level::O2).compile(module).unwrap();
    assert_eq!(inspect("llvm-nm-22 -gjU", &object), "_in_asm\n_plain\nexact\n");
}

#[test]
fn needs_are_the_strong_references() {
    let needs = |text: &str| {
        let mut needs = module(tool("llvm-as-22 -o -", text.as_bytes())).needs().unwrap();
        needs.sort();
        needs
    };
    assert_eq!(needs(EVERY_KIND), ["callee", "copy", "elsewhere", "inlinable"].map(Name::new));
    assert_eq!(needs(ASSEMBLY), [Name::new("outside")]);
}

#[test]
fn signatures_are_given_only_where_the_ir_is_faithful() {
    let module = module(
        "define double @plain(i32, ptr, i1, float) { ret double 0.0 }
         define void @variadic(ptr, ...) { ret void }
         @alias = alias void (ptr, ...), ptr @variadic
         define void @returns_struct(ptr sret([4 x i64])) { ret void }
         define void @takes_struct(ptr byval([4 x i64])) { ret void }
         define { i64, i64 } @pair() { ret { i64, i64 } zeroinitializer }
         define void @two_floats(<2 x float>) { ret void }
         define void @three_bytes(i24) { ret void }
         define fastcc void @fast() { ret void }",
    );
    let interface = module.interface().unwrap();
    let known = interface.symbols().iter().filter_map(|s| {
        Some(format!("{} {}", s.name, s.signature.as_ref().filter(|it| !it.is_opaque())?))
    });
    assert_eq!(
        known.collect::<Vec<_>>(),
        [
            "plain fn(i32, ptr, i1, f32) -> f64",
            "variadic fn(ptr, ...) -> ()",
            "alias fn(ptr, ...) -> ()"
        ]
    );
}

#[test]
fn sets_follow_from_constructors_and_sections() {
    let sets = |source: &str| module(clang("", source)).interface().unwrap().sets().to_vec();
    let variable =
        |section| format!(r#"__attribute__((used, section("{section}"))) static void *p = &p;"#);
    let assembly = |section| format!(r#"__asm__(".section {section}\n.quad 0");"#);

    assert_eq!(sets("__attribute__((constructor)) static void f(void) {}"), [Set::Initializers]);
    assert_eq!(sets("__attribute__((destructor)) static void f(void) {}"), [Set::Initializers]);
    for section in [
        ".init_array",
        ".init_array.101",
        ".fini_array",
        ".ctors",
        ".dtors",
        ".preinit_array",
        ".init",
        ".fini",
    ] {
        assert_eq!(sets(&variable(section)), [Set::Initializers], "{section}");
        assert_eq!(sets(&assembly(section)), [Set::Initializers], "{section}");
    }
    assert_eq!(sets(&variable("my_table")), [Set::Named("my_table".into())]);
    assert_eq!(sets(&assembly(r#"my_table,\"a\""#)), [Set::Named("my_table".into())]);
    for section in [".initial", ".data.table", "9lives"] {
        assert_eq!(sets(&variable(section)), [], "{section}");
    }
    assert_eq!(
        sets(r#"__attribute__((section("my_code"))) void f(void) {}"#),
        [Set::Named("my_code".into())]
    );
    let empty = "@llvm.global_ctors = appending global [0 x { i32, ptr, ptr }] zeroinitializer";
    assert_eq!(module(empty).interface().unwrap().sets(), []);
}
