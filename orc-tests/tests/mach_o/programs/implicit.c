#include "check.h"

// Each of these is turned into a call that only Darwin's C library answers.
[[gnu::noinline]] void clear(char *bytes, unsigned long count) { __builtin_memset(bytes, 0, count); }
[[gnu::noinline]] void fill(int *numbers, int count) { for (int i = 0; i < count; i++) numbers[i] = 0x1020304; }
[[gnu::noinline]] double both(double x) { return __builtin_sin(x) + 2 * __builtin_cos(x); }
[[gnu::noinline]] float both_single(float x) { return __builtin_sinf(x) + 2 * __builtin_cosf(x); }
[[gnu::noinline]] double power(double x) { return __builtin_pow(10, x); }

int main(int argc, char **argv) {
  int numbers[12] = {0};
  fill(numbers, 10 + argc);
  clear((char *)numbers, 4 * argc);
  CHECK(numbers[0] == 0 && numbers[1] == 0x1020304 && numbers[10] == 0x1020304 && numbers[11] == 0);
  CHECK((int)(1000 * both(argc)) == 1922 && (int)(1000 * both_single(argc)) == 1922);
  CHECK((int)(power(argc + 1) + 0.5) == 100);
  puts("done");
}
