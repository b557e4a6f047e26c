// Linked with a program, runs its `main` again and again, and reports its best time once warm.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 60, WARM_ROUNDS = 20 };

int main(int argc, char **argv);

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((constructor)) static void repeat(int argc, char **argv) {
  double best = 1e9;
  for (int round = 0; round < ROUNDS; round++) {
    double start = now();
    if (main(argc, argv)) exit(1);
    double time = now() - start;
    if (round >= ROUNDS - WARM_ROUNDS && time < best) best = time;
  }
  fprintf(stderr, "warm %g\n", best);
  exit(0);
}
