//! Section numbers from 65,280 up do not fit in ELF's ordinary fields.

use orc_tests::Fixture;

#[test]
fn symbols_and_relocations_in_seventy_thousand_sections() {
    // Each step adds its own variable and jumps to the next. Both ends are global.
    let step = |number| {
        let next = number + 1;
        format!(
            r#".section .data.{number},"aw"; value{number}: .long {number}
               .section .text.{number},"ax"; step{number}: add value{number}(%rip), %edi
               jmp step{next}
            "#
        )
    };
    let steps: String = (0..35_000).map(step).collect();
    Fixture::new(&format!(
        r#"//- steps.s
        .globl step0, step34999, value34999
        {steps}
        step35000: mov %edi, %eax; ret
        //- main.c
        #include <stdio.h>
        int step0(int), step34999(int);
        extern int value34999;
        int main(void) {{ printf("%d %d %d\n", step0(0), step34999(1), value34999); }}"#
    ))
    .build("$CC -c main.c steps.s")
    .check("main.o steps.o", "612482500 35000 34999\n");
}
