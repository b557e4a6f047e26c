//! Archives: ordinary and thin, of objects and of bitcode.

use object::write::{Object, Relocation, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, RelocationFlags, elf};
use object::{SymbolFlags, SymbolKind, SymbolScope};
use orc_tests::Fixture;

/// `main` needs `first`, which needs `second`. Each member announces that it was loaded.
const SOURCES: &str = r#"
//- announce.h
#include <stdio.h>
__attribute__((constructor)) static void announce(void) { puts(__BASE_FILE__); }
//- main.c
#include <stdio.h>
int first(void);
int main(void) { printf("%d\n", first()); }
//- first.c
#include "announce.h"
int second(void);
int first(void) { return second() + 1; }
//- second.c
#include "announce.h"
int second(void) { return 41; }
//- spare.c
#include "announce.h"
int spare(void) { return 0; }
"#;

const NEEDED: &str = "first.c\nsecond.c\n42\n";

fn objects() -> Fixture {
    Fixture::new(SOURCES).build("$CC -c *.c")
}

#[test]
fn only_needed_members_load() {
    objects().build("ar rcs lib.a first.o second.o spare.o").check("main.o lib.a", NEEDED);
}

#[test]
fn thin_members_are_found_beside_their_archive() {
    objects()
        .build("mkdir -p lib/parts; mv first.o second.o spare.o lib/parts")
        .build("cd lib; ar rcsT thin.a parts/*.o")
        .check("main.o lib/thin.a", NEEDED);
}

#[test]
fn members_may_be_bitcode() {
    let fixture = objects().build(
        "$CC -c -emit-llvm *.c
         $AR rcs bitcode.a first.bc second.bc spare.bc
         $AR rcsT thin.a first.bc second.bc spare.bc
         $AR rcs mixed.a first.bc second.o spare.bc",
    );
    for inputs in ["main.o bitcode.a", "main.bc thin.a", "main.o mixed.a"] {
        fixture.orc(&format!("run {inputs}")).prints(NEEDED);
    }
}

#[test]
fn whole_archive_loads_all_of_every_archive() {
    let fixture = objects()
        .with("//- extra.c\n#include \"announce.h\"")
        .build("$CC -c -emit-llvm extra.c")
        .build("ar rcs one.a first.o second.o spare.o; $AR rcs two.a extra.bc");
    let all = "first.c\nsecond.c\nspare.c\nextra.c\n42\n";
    fixture.orc("run --whole-archive main.o one.a two.a").prints(all);
    fixture.orc("run main.o one.a two.a").prints(NEEDED);
}

#[test]
fn main_may_be_a_member() {
    objects().build("ar rcs lib.a main.o first.o second.o spare.o").check("lib.a", NEEDED);
}

#[test]
fn archives_may_need_each_other() {
    objects()
        .build("ar rcs one.a main.o second.o; ar rcs two.a first.o")
        .check("one.a two.a one.a", NEEDED);
}

#[test]
fn members_may_share_a_name_or_have_a_long_one() {
    objects()
        .build(
            "name=a-name-too-long-for-a-member-header.o
             for part in first second; do mv $part.o $name; $AR qcs lib.a $name; done",
        )
        .check("main.o lib.a", NEEDED);
}

#[test]
fn an_object_or_an_earlier_archive_wins() {
    let fixture = objects()
        .with("//- own.c\nint second(void) { return 6; }")
        .build("$CC -c own.c; ar rcs lib.a first.o second.o; ar rcs early.a first.o own.o");
    fixture.check("main.o own.o lib.a", "first.c\n7\n");
    fixture.check("main.o early.a lib.a", "first.c\n7\n");
}

#[test]
fn an_unneeded_member_may_lack_symbols() {
    objects()
        .with("//- broken.c\nint absent(void);\nint broken(void) { return absent(); }")
        .build("$CC -c broken.c; ar rcs lib.a broken.o first.o second.o")
        .check("main.o lib.a", NEEDED);
}

#[test]
fn a_weak_reference_loads_no_member() {
    objects()
        .with(
            r#"//- weak.c
            #include <stdio.h>
            __attribute__((weak)) int spare(void);
            int main(void) { puts(spare ? "present" : "absent"); }"#,
        )
        .build("$CC -c weak.c; ar rcs lib.a spare.o")
        .check("weak.o lib.a", "absent\n");
}

#[test]
fn a_common_symbol_loads_only_a_member_that_initialises_it() {
    Fixture::new(
        r#"//- main.c
        int printf(const char *, ...); int level, size;
        int main(void) { printf("%d %d\n", level, size); }
        //- level.c
        int level = 7;
        //- size.c
        int size; int absent(void); int unneeded(void) { return absent(); }"#,
    )
    .build("$CC -fcommon -c *.c; ar rcs lib.a level.o size.o")
    .check("main.o lib.a", "7 0\n");
}

#[test]
fn a_member_may_displace_a_weak_definition() {
    objects()
        .with("//- default.c\n__attribute__((weak)) int first(void) { return 0; }\nint second(void), (*hook)(void) = second;")
        .with("//- both.c\nint first(void) { return 9; }\nint second(void) { return 0; }")
        .build("$CC -c default.c both.c; ar rcs lib.a both.o")
        .check("main.o default.o lib.a", "9\n");
}

#[test]
fn damage_is_reported_when_there_is_no_index_to_go_by() {
    objects()
        .build("head -c 200 first.o > cut.o; ar rcS lib.a announce.h cut.o second.o")
        .orc("run main.o lib.a")
        .refuses(&["lib.a(cut.o)", "damaged"]);
}

#[test]
fn thirty_thousand_members_each_call_the_next() {
    let fixture = Fixture::new(
        r#"//- main.c
        #include <stdio.h>
        int step0(int);
        int step30000(int steps) { return steps; }
        int main(void) { printf("%d\n", step0(0)); }"#,
    );
    for number in 0..30_000 {
        fixture.write(format!("{number:05}.o"), step(number));
    }
    let fixture = fixture.build("$AR rcs chain.a *.o; $CC -c main.c");
    fixture.orc("run main.o chain.a").prints("30000\n");
}

/// An object for `int stepN(int steps) { return stepN+1(steps + 1); }`.
fn step(number: u32) -> Vec<u8> {
    const INC_EDI_THEN_JUMP: [u8; 7] = [0xff, 0xc7, 0xe9, 0, 0, 0, 0];
    let function = |number| Symbol {
        name: format!("step{number}").into(),
        value: 0,
        size: 0,
        kind: SymbolKind::Text,
        scope: SymbolScope::Dynamic,
        weak: false,
        section: SymbolSection::Undefined,
        flags: SymbolFlags::None,
    };
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let text = object.section_id(StandardSection::Text);
    let [this, next] = [number, number + 1].map(|number| object.add_symbol(function(number)));
    object.add_symbol_data(this, text, &INC_EDI_THEN_JUMP, 1);
    let flags = RelocationFlags::Elf { r_type: elf::R_X86_64_PLT32 };
    object.add_relocation(text, Relocation { offset: 3, symbol: next, addend: -4, flags }).unwrap();
    object.write().unwrap()
}
