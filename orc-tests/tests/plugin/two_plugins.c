// A C program, linked to neither LLVM nor the C++ library, that runs a guest in each of two plugins.
// usage: host GUEST MODE SCOPE
#include "plugin.h"

static const struct {
  long (*visit)(void), (*count)(void);
  void (*fail)(long);
  long (*attempt)(void (*)(long), long);
} *guests[2];
static pthread_barrier_t loaded;

static void fail_through_host(long code) {
  guests[1]->fail(code + 1);
  puts("not reached");
}

static void *work(void *name) {
  long counts[] = {guests[0]->count(), guests[0]->count(), guests[1]->count()};
  long own = guests[0]->attempt(guests[0]->fail, 7);
  long crossed = guests[0]->attempt(fail_through_host, 7);
  printf("%s: %ld %ld %ld, caught %ld %ld\n", (char *)name, counts[0], counts[1], counts[2], own,
         crossed);
  return 0;
}

static void *older(void *name) {
  pthread_barrier_wait(&loaded);
  work(name);
  guests[0]->visit(), guests[0]->visit();
  return 0;
}

int main(int argc, char **argv) {
  const char *paths[] = {"./first.so", "./second.so"};
  // The second round loads them again after they were closed.
  for (int round = 0; round < 2; round++) {
    pthread_t thread;
    struct plugin plugins[2];
    pthread_barrier_init(&loaded, 0, 2);
    pthread_create(&thread, 0, older, "older");
    for (int i = 0; i < 2; i++) {
      plugins[i] = open_plugin(paths[i], argv[2], argv[3]);
      if (!(guests[i] = plugins[i].load(argv[1], "guest"))) return 1;
    }
    work("main");
    pthread_barrier_wait(&loaded);
    pthread_join(thread, 0);
    pthread_create(&thread, 0, work, "newer");
    pthread_join(thread, 0);

    close_plugin(plugins[0]);
    printf("alone: %ld\n", guests[1]->attempt(guests[1]->fail, guests[1]->count()));
    close_plugin(plugins[1]);
  }
}
