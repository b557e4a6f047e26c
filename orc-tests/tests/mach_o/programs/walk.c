// Calls each of the generated functions, and from inside it has the system's unwinder recover the
// registers of its caller.
#include "check.h"

int _Unwind_Backtrace(int (*)(void *, void *), void *);
unsigned long _Unwind_GetIP(void *), _Unwind_GetGR(void *, int), _Unwind_GetCFA(void *);

extern void (*const shapes[])(void);
// DWARF's numbers for the registers that `call_with_marks` sets to 1000 more than that.
extern const int marked[];
struct { unsigned long stack_pointer, return_address; } call;
void call_with_marks(void (*)(void), void *call);

static int walks;

static int visit(void *frame, void *unused) {
  if (_Unwind_GetIP(frame) != call.return_address) return 0;
  CHECK(_Unwind_GetCFA(frame) == call.stack_pointer);
  for (const int *number = marked; *number; number++) CHECK(_Unwind_GetGR(frame, *number) == 1000 + *number);
  walks++;
  return 1;
}

void probe(void) { _Unwind_Backtrace(visit, 0); }

int main(void) {
  int count = 0;
  for (; shapes[count]; count++) call_with_marks(shapes[count], &call);
  CHECK(count > 0 && walks == count);
  puts("walked");
}
