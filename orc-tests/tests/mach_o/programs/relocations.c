// One use of each kind of relocation whose result does not depend on where a linker puts its GOT.
extern int elsewhere[], function_elsewhere(int);
static volatile struct {
  char byte;
  short half;
  int word;
  long twice;
  float single;
  __attribute__((vector_size(16))) int vector;
} fields = {1};
static volatile char zeros[20000];
_Thread_local int first_local = 1, second_local = 2;

void *pointers[] = {&elsewhere[3], (void *)&fields.word, function_elsewhere, "text", (char *)zeros - 8};

int locals(void) { return first_local; }
int more_locals(void) { return second_local; }

void store(void) {
  fields.byte = 1, fields.half = 2, fields.word = 3, fields.twice = 4, fields.single = 5;
  fields.vector = fields.vector + 1;
  zeros[0] = 1, zeros[12345] = 2;
}

const char *load(double *out) {
  *out = *out * 0.3 + elsewhere[2] + function_elsewhere(fields.half);
  return &"a string"[2];
}

int choose(int which) {
  switch (which) {
  case 0: return function_elsewhere(7);
  case 1: return fields.word;
  case 2: return zeros[9];
  case 3: return locals() + 4;
  case 4: return elsewhere[1];
  default: return 0;
  }
}

__asm__(".data\n"
        ".p2align 3\n"
        "Lunnamed: .quad _pointers - _load + 5\n"
        "_differences: .long _store - _differences, _fields - . - 9\n"
        ".quad _differences - Lunnamed, _choose - _zeros\n"
        ".text\n"
        "_by_hand:\n"
#ifdef __x86_64__
        "movb $1, _pointers(%rip)\n"
        "movw $1, _pointers+9(%rip)\n"
        "movw $1, _pointers(%rip)\n"
        "movl $1, _pointers(%rip)\n"
        "movl $1, Lliteral(%rip)\n"
        "cmpb $1, Lliteral+3(%rip)\n"
        "jmp _function_elsewhere+1\n"
        ".const\n"
        "Lliteral: .quad 1\n"
#else
        ".data\n"
        ".quad _function_elsewhere - _elsewhere\n"
        ".text\n"
        "adrp x0, _pointers@PAGE+5000\n"
        "add x0, x0, _pointers@PAGEOFF+5000\n"
        "ldrsh x0, [x0, _pointers@PAGEOFF+6]\n"
        "ldr h0, [x0, _pointers@PAGEOFF+6]\n"
        "ldr d0, [x0, _pointers@PAGEOFF+8]\n"
        "b _function_elsewhere+4\n"
#endif
);
