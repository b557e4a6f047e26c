# Makes seeds in the current directory: a function for each target, which fills the directory of
# that name. $1 is the target, $2 the repository, and $3 where the fuzzing programs are.
set -eu
repository=$2 programs=$3
# These include no system headers, so they compile for any platform.
portable=$repository/orc-tests/tests/mach_o/programs
cases=$repository/orc-tests/cases

# compile NAME COMPILER...: the portable programs, as NAME-*.o.
compile() {
    local name=$1 source
    shift
    for source in main.c other.c exceptions.cpp; do
        "$@" -w -c "$portable/$source" -o "$name-${source%.*}.o"
    done
}

linux() { clang-22 --target="$1-linux-gnu" "${@:2}"; }
darwin() { clang-22 --target="$1-apple-macos13" -O2 -fcommon "${@:2}"; }

elf() {
    compile gcc cc -O2 -fPIC -fcommon
    linux x86_64 -O2 -fPIC -mtls-dialect=gnu2 -c "$portable/other.c" -o descriptors.o
    for arch in x86_64 aarch64; do
        compile "$arch" linux $arch -O2 -fPIC -ffunction-sections
        compile "$arch-fixed" linux $arch -O1 -fno-pic
        linux $arch -O1 -g -c "$portable/other.c" -o "$arch-debug.o"
        linux $arch -O1 -gdwarf-4 -gz -c "$portable/other.c" -o "$arch-compressed.o"
        linux $arch -O1 -mcmodel=large -fno-pic -c "$portable/other.c" -o "$arch-large.o"
        echo 'V1 { global: *; };' |
            ld.lld-22 -shared -z noseparate-code --version-script /dev/stdin "$arch-other.o" -o "$arch.so"
    done
    for case in ctor-order ifunc init-fini-sections section-bounds symbol-versions tls-initial-exec; do
        cc -O1 -fPIC -c "$cases/$case/main.c" -o "$case.o"
    done
    c++ -O1 -fPIC -c "$cases/weak-comdat/other.cpp" -o weak-comdat.o
    linux aarch64 -O1 -mcmodel=tiny -c "$portable/main.c" -o aarch64-tiny.o
    # No place is near both an import and a stub.
    linux aarch64 -x assembler -c - -o aarch64-detours.o <<'END'
.globl f
.type f, %function
f:  adrp x0, f; adr x1, f; ldr x2, f; ldr q0, f; b.eq f; tbz x0, 1, f
    adrp x0, import; adr x1, import; ldr w2, import; ldr d0, import; b.eq import; tbz x0, 1, import
.section .fini, "ax"
    bl import
END
}

mach-o() {
    for arch in x86_64 arm64; do
        compile "$arch" darwin $arch -fasynchronous-unwind-tables
        compile "$arch-compact" darwin $arch -femit-dwarf-unwind=no-compact-unwind
        darwin $arch -w -c "$portable/relocations.c" -o "$arch-relocations.o"
        ld64.lld-22 -arch $arch -platform_version macos 13 13 -dylib -undefined dynamic_lookup \
            -no_adhoc_codesign "$arch-other.o" -o "$arch.dylib"
    done
    llvm-lipo-22 -create x86_64-other.o arm64-other.o -output universal
}

archive() {
    # They stay where the members of a thin archive are looked for.
    cd ..
    echo 'int b(void); int a(void) { return b(); }' | cc -O2 -x c -c - -o a.o
    echo 'int b(void) { return 1; }' | cc -O2 -x c -c - -o a_member_with_a_long_name.o
    echo 'int b(void) { return 1; }' | darwin arm64 -x c -c - -o darwin.o
    ar rcs archive/indexed.a a*.o
    ar rcS archive/bare.a a*.o
    ar rcsT thin.a a*.o
    mv thin.a archive
    llvm-ar-22 --format=bsd rcs archive/bsd.a a*.o
    llvm-ar-22 --format=darwin rcs archive/darwin.a darwin.o
    # These share a section, whose parts must end up side by side.
    for name in main other; do cc -O1 -fPIC -c "$cases/section-bounds/$name.c" -o $name.o; done
    ar rcs archive/bounds.a main.o other.o
    SYM64_THRESHOLD=0 llvm-ar-22 rcs archive/wide.a a*.o
}

unwind() {
    compile gcc cc -O2 -fPIC
    compile aarch64 linux aarch64 -O2 -fPIC -mbranch-protection=standard
    for arch in x86_64 arm64; do
        compile "$arch-darwin" darwin $arch -femit-dwarf-unwind=always -fasynchronous-unwind-tables
        compile "$arch-compact" darwin $arch -femit-dwarf-unwind=no-compact-unwind
    done
}

script() {
    for library in libc.so libm.so libgcc_s.so; do
        path=$(cc -print-file-name=$library)
        if grep -qI . "$path"; then cp "$path" .; fi
    done
    echo 'SEARCH_DIR("=/lib"); INPUT(-lm, "a b.o") TARGET(binary)' >other
}

bitcode() {
    local name=0 character platform
    # LLVM writes these with six, seven and eight bits to a character.
    for character in a ' ' '\\377'; do
        for platform in x86_64-linux-gnu arm64-apple-macos13; do
            printf -v text "$character%.0s" {1..4096}
            clang-22 --target=$platform -O1 -emit-llvm -x c -c - -o $((++name)).bc <<END
const char string[] = "$text";
struct { const char *other; char bytes[4099]; } holder = { string, "${text}end" };
int at(int index) { return string[index] + holder.bytes[index]; }
END
        done
    done
}

cache() {
    "$programs/record" cache
}

protocol() {
    cd ..
    cc -O2 -fPIC -x c -c - -o subject.o <<'END'
int getpid(void);
_Thread_local int per_thread = 1;
int process;
__attribute__((constructor)) static void start(void) { process = getpid(); }
__attribute__((destructor)) static void end(void) { process = 0; }
int read_both(void) { return process + per_thread; }
END
    "$programs/record" protocol
}

mkdir "$1"
cd "$1"
"$1"
