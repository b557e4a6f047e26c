//! Archives, universal files, names, and what is refused.

use crate::platform::{ARM64, PROGRAM_OUTPUT, Platform, X86_64, stdout};

crate::for_each_platform! {
    linking: dynamic_libraries;
    running: archives, universal_files;
}

const UNUSED: &str = r#"//- unused.c
    int missing(void);
    __attribute__((constructor)) static void start(void) { missing(); }"#;

fn archives(platform: Platform) {
    let fixture = platform.build(
        UNUSED,
        "$CC -c main.c other.c unused.c; $CC -emit-llvm -c other.c
         $AR rc --format=darwin darwin.a unused.o other.o
         $AR rc --format=gnu gnu.a unused.o other.o
         $AR rcT thin.a unused.o other.o
         $AR rc --format=darwin bitcode.a unused.o other.bc
         $AR rcS --format=darwin unindexed.a unused.o other.o",
    );
    for archive in ["darwin", "gnu", "thin", "bitcode", "unindexed"] {
        platform.run(&fixture, &format!("main.o {archive}.a")).prints(PROGRAM_OUTPUT);
    }
}

fn universal_files(platform: Platform) {
    let fixture = platform.build(
        UNUSED,
        "for arch in arm64e arm64 x86_64; do
             for name in main other unused; do
                 $CC --target=$arch-apple-macos13 -c $name.c -o $name-$arch.o
             done
             $AR rc --format=darwin $arch.a unused-$arch.o other-$arch.o
         done
         llvm-lipo-22 -create main-*.o -output main
         llvm-lipo-22 -create -fat64 *.a -output library",
    );
    platform.run(&fixture, "main library").prints(PROGRAM_OUTPUT);
    platform.run(&fixture, "--whole-archive main library").refuses(&["missing"]);
}

fn dynamic_libraries(platform: Platform) {
    let fixture = platform.build(
        "//- library.c
         int function(void) { return 1; }
         int variable = 2;
         _Thread_local int local = 3;
         //- user.c
         int function(void);
         extern int variable;
         extern _Thread_local int local;
         int main(void) { return function() + variable + local; }
         //- member.c
         int function(void) { return 4; }",
        "$CC -c library.c user.c member.c; $AR rc later.a member.o
         ld64.lld-22 -dylib -arch $ARCH -platform_version macos 13 13 -undefined dynamic_lookup \\
             library.o -o thin
         llvm-lipo-22 -create thin -output universal",
    );
    for library in ["thin", "universal"] {
        // The archive's member is needed only if the library is not seen to define its function.
        let map = |inputs| stdout(&fixture, &format!("\"$ORC\" link --map user.o {inputs}"));
        assert!(!map(format!("{library} later.a")).contains("member.o"));
        assert!(map(format!("later.a {library}")).contains("member.o"));
        if platform.name == X86_64.name {
            platform.run(&fixture, &format!("user.o {library}")).refuses(&[library, "only macOS"]);
        }
    }
}

#[test]
fn another_processor_is_refused() {
    let fixture = ARM64.build(
        "",
        "$CC -c other.c; $CC --target=arm64e-apple-macos13 -c other.c -o signed.o
         llvm-lipo-22 -create other.o signed.o -output both",
    );
    X86_64.run(&fixture, "other.o").refuses(&["other.o", "arm64", "x86-64"]);
    X86_64.run(&fixture, "both").refuses(&["both", "arm64e", "x86-64"]);
    let error = ARM64.link(fixture.read("signed.o"), "choose", |_, _| Ok(())).unwrap_err();
    assert!(error.to_string().contains("arm64e"), "{error}");
}

#[test]
fn a_name_with_no_underscore_is_another_name() {
    let fixture = X86_64.build(
        r#"//- uses.c
           extern int value, bare __asm__("value");
           int main(void) { return 10 * value + bare; }
           //- defines.c
           int value = 4, bare __asm__("value") = 2;"#,
        "$CC -c uses.c defines.c; $CC -emit-llvm -c uses.c defines.c",
    );
    for inputs in ["uses.o defines.o", "uses.bc defines.o", "uses.o defines.bc"] {
        X86_64.run(&fixture, inputs).exits(42, "");
    }
}

#[test]
fn objective_c_is_refused() {
    let fixture = X86_64.build(
        "//- main.m
         int main(void) { return !@selector(description); }",
        "$CC -c main.m",
    );
    X86_64.run(&fixture, "main.o").refuses(&["Objective-C", "not supported"]);
}
