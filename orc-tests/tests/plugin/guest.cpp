// What a plugin runs: exceptions, thread-locals, constructors and destructors.
#include <cstdio>
#include <stdexcept>
#include <string>

static struct Lifetime {
  Lifetime() { puts("started"); }
  ~Lifetime() { puts("stopped"); }
} lifetime;

struct Visits {
  long count = 0;
  ~Visits() { printf("left after %ld\n", count); }
};

static long visit() {
  static thread_local Visits visits;
  return ++visits.count;
}

static long count() {
  static thread_local long counter = 100;
  return counter++;
}

static void fail(long code) { throw std::runtime_error(std::to_string(code)); }

static long attempt(void (*work)(long), long code) {
  try {
    work(code);
  } catch (const std::exception &error) {
    return std::stol(error.what());
  }
  return -1;
}

extern "C" const struct {
  long (*visit)(), (*count)();
  void (*fail)(long);
  long (*attempt)(void (*)(long), long);
} guest = {visit, count, fail, attempt};
