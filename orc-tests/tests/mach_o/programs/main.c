#include "check.h"

int pthread_create(void **, const void *, void *(*)(void *), void *);
int pthread_join(void *, void **);
int atexit(void (*)(void));
int strcmp(const char *, const char *);

extern int table[8], *third_in_table;
extern _Thread_local int shared_local;
extern const char *const words[];
int choose(int which, int x), *address_of_shared_local(void), *address_of_common(void);
int calls_back(void);
const char *word(int index);
__attribute__((visibility("hidden"))) int private_extern(void);
#ifdef __aarch64__
// The compiler takes this to be near. On x86-64 nothing could be done if it were not.
__attribute__((visibility("hidden")))
#endif
extern int private_value;
__attribute__((weak_import)) int absent(void);

int common[4];
int (*pointer_to_choose)(int, int) = choose;
int *pointer_into_table = &table[5];
static char zeros[1 << 20];
static volatile char byte;
static volatile short half;
static volatile int full;
static volatile long twice;
static volatile __attribute__((vector_size(16))) int vector;
static _Thread_local long own_local = 7;
static _Thread_local __attribute__((aligned(64))) char zeroed_local[100];

// What the other object replaces must not need its imports.
int defined_nowhere(void);
__attribute__((weak)) int replaced(void) { return defined_nowhere(); }
__attribute__((weak)) int kept(void) { return 11; }
__attribute__((weak)) int replaced_value = 1;
int after_weak_value = 2;
__attribute__((aligned(32))) int aligned_after_weak_value = 3;

int callback(void) { return 21; }

__attribute__((constructor)) static void first(void) { puts("main's constructor"); }
__attribute__((destructor)) static void last(void) { puts("destructor"); }
static void handler(void) { puts("exit handler"); }

static void *in_thread(void *mains) {
  CHECK(own_local == 7 && shared_local == 40 && zeroed_local[99] == 0);
  CHECK(&shared_local != mains && &shared_local == address_of_shared_local());
  own_local = shared_local = -1;
  return 0;
}

static unsigned long opaque(const volatile void *volatile pointer) { return (unsigned long)pointer; }

int main(int argc, char **argv) {
  int sum = 0;
  for (int which = 0; which < 8; which++) sum = sum * 3 + choose(which, 12);
  CHECK(sum == 48819);
  CHECK(pointer_to_choose == choose && pointer_to_choose(0, 1) == 2);
  CHECK(*pointer_into_table == 15 && *third_in_table == 12 && table[7] == 17);
  CHECK(!strcmp(words[1], "one") && !strcmp(word(2), "two"));
  CHECK(calls_back() == 42 && private_extern() == 5 && private_value == 6 && !absent);
  CHECK(replaced() == 10 && kept() == 11 && replaced_value == 9 && after_weak_value == 2);
  CHECK(opaque(&aligned_after_weak_value) % 32 == 0 && aligned_after_weak_value == 3);
  CHECK(common == address_of_common() && address_of_common()[63] == 0);

  byte = 1, half = 2, full = 3, twice = 4, vector[argc] = 5, zeros[argc << 19]++;
  CHECK(byte + half + full + twice + vector[1] == 15 && zeros[1 << 19] + zeros[argc] == 1);
  CHECK(argc * 0.1 + 0.25f == 0.35);

  own_local++, shared_local += 2, zeroed_local[99] = argc;
  void *thread;
  CHECK(!pthread_create(&thread, 0, in_thread, &shared_local) && !pthread_join(thread, 0));
  CHECK(own_local == 8 && *address_of_shared_local() == 42 && opaque(zeroed_local) % 64 == 0);

  atexit(handler);
  puts("main");
  return 0;
}
