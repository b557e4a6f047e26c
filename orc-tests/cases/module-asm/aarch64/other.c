// Defines its symbols in AArch64 assembly only.
__asm__(".text\n.globl subtract\n.type subtract,@function\n"
        "subtract: sub x0,x0,x1\n ret\n.size subtract,.-subtract\n"
        ".section .rodata\n.balign 4\n.globl asm_constant\n.type asm_constant,@object\n"
        "asm_constant: .long 777\n.size asm_constant,4\n.text\n");
