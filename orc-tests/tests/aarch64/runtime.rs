//! What AArch64 programs take from the C library's loader and from libgcc.

use orc_tests::Fixture;

#[test]
fn outline_atomics_of_every_size_count_correctly_on_several_threads() {
    let mut fixture = Fixture::new(
        r#"
        //- main.c
        #include <pthread.h>
        #include <stdio.h>
        unsigned char byte; unsigned short half; unsigned word; unsigned long wide, bits, held;
        unsigned __int128 pair;
        static void *count(void *bit) {
            for (int i = 0; i < 1001; i++) {
                __atomic_fetch_add(&byte, 1, __ATOMIC_RELAXED);
                __atomic_fetch_sub(&half, 1, __ATOMIC_ACQUIRE);
                __sync_fetch_and_add(&word, 3);
                __atomic_fetch_xor(&bits, (long)bit, __ATOMIC_SEQ_CST);
                while (__atomic_exchange_n(&held, 1, __ATOMIC_ACQUIRE)) {}
                wide++;
                __atomic_fetch_and(&held, 0, __ATOMIC_RELEASE);
                unsigned __int128 seen = 0, old;
                do old = seen, seen = __sync_val_compare_and_swap(&pair, old, old + -1ul);
                while (seen != old);
            }
            __atomic_fetch_or(&bits, (long)bit << 4, __ATOMIC_ACQ_REL);
            return 0;
        }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, count, (void *)1);
            count((void *)2);
            pthread_join(thread, 0);
            printf("%d %d %d %ld %lx %ld\n", byte, half, word, wide, bits, (long)(pair >> 64));
        }"#,
    );
    for compiler in ["$CC", "$GCC"] {
        let script = format!("{compiler} -moutline-atomics -c main.c; grep -q __aarch64_ main.o");
        fixture = fixture.build(&script);
        fixture.check("main.o", "210 63534 6006 2002 33 2001\n");
    }
}

#[test]
fn a_resolver_is_told_what_the_processor_can_do() {
    Fixture::new(
        r#"
        //- main.c
        #include <stdio.h>
        #include <sys/auxv.h>
        #include <sys/ifunc.h>
        static unsigned long first, second, third;
        static int seven(void) { return 7; }
        static void *choose(unsigned long word, const __ifunc_arg_t *record) {
            if (record->_size >= sizeof *record)
                first = word, second = record->_hwcap, third = record->_hwcap2;
            return seven;
        }
        int chosen(void) __attribute__((ifunc("choose")));
        int main(void) {
            printf("%d %d %d %d", chosen(), first == (getauxval(AT_HWCAP) | _IFUNC_ARG_HWCAP),
                second == getauxval(AT_HWCAP), third == getauxval(AT_HWCAP2));
        }"#,
    )
    .build("$CC -c main.c")
    .check("main.o", "7 1 1 1");
}

#[test]
fn code_that_the_linker_writes_can_be_entered_where_landing_pads_are_enforced() {
    Fixture::new(
        r#"
        //- main.c
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        #include <unistd.h>
        static int seven(void) { return 7; }
        static void *choose(void) { return seven; }
        int chosen(void) __attribute__((ifunc("choose")));
        static void bye(void) { puts("bye"); }
        static int guard(void *code) {
            long size = getpagesize();
            return mprotect((void *)((long)code & -size), size, PROT_READ | PROT_EXEC | PROT_BTI);
        }
        int main(void) {
            int (*volatile stub)(void) = chosen;
            int (*volatile wrapper)(void (*)(void)) = atexit;
            if (guard(stub) || guard(wrapper) || guard(main)) return 1;
            printf("%d %d\n", stub(), wrapper(bye));
        }"#,
    )
    .build("$CC -mbranch-protection=standard -c main.c")
    .orc("run main.o")
    .prints("7 0\nbye\n");
}
