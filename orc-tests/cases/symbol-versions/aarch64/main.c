// A plain reference binds to a C library function's default version and a
// versioned reference to the version it names (AArch64 glibc).
#include <stdio.h>
FILE *old_fmemopen(void *, size_t, const char *);
__asm__(".symver old_fmemopen,fmemopen@GLIBC_2.17");
int main(void) {
  static char buffer[1];
  printf("default takes an empty buffer: %d\n", fmemopen(buffer, 0, "r") != 0);
  printf("old takes an empty buffer: %d\n", old_fmemopen(buffer, 0, "r") != 0);
  return 0;
}
