#include "check.h"

int callback(void);

int table[8] = {10, 11, 12, 13, 14, 15, 16, 17};
int *third_in_table = &table[2];
const char *const words[] = {"zero", "one", "two"};
int common[64];
int replaced_value = 9;
__attribute__((visibility("hidden"))) int private_value = 6;
_Thread_local int shared_local = 40;

int replaced(void) { return 10; }
int calls_back(void) { return 2 * callback(); }
int *address_of_shared_local(void) { return &shared_local; }
int *address_of_common(void) { return common; }
__attribute__((visibility("hidden"))) int private_extern(void) { return 5; }

// A jump table.
int choose(int which, int x) {
  switch (which) {
  case 0: return x + 1;
  case 1: return x * 2;
  case 2: return x - 7;
  case 3: return x ^ 5;
  case 4: return x / 5;
  case 5: return x << 3;
  case 6: return table[x & 7];
  default: return -x;
  }
}

// A table of relative pointers.
const char *word(int index) {
  switch (index) {
  case 0: return "zero";
  case 1: return "one";
  case 2: return "two";
  case 3: return "three";
  default: return "many";
  }
}

__attribute__((constructor)) static void second(void) { puts("other's constructor"); }
