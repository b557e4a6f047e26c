#include "check.h"

extern "C" int pthread_create(void **, const void *, void *(*)(void *), void *);
extern "C" int pthread_join(void *, void **);

struct Failure { int code; };
struct Noisy {
  const char *name;
  ~Noisy() { puts(name); }
};

// Both objects have these, and one copy of each is dropped.
[[gnu::noinline]] inline int &counter() { static int count; return count; }
template <int N> [[gnu::noinline]] void fail() {
  Noisy local{"unwound"};
  throw Failure{N + counter()};
}
inline thread_local Noisy per_thread{"thread's destructor"};

void fail_elsewhere();

#ifdef OTHER
void fail_elsewhere() {
  counter()++;
  fail<1>();
}
#else
static Noisy global{"static destructor"};

int main(int argc, char **) {
  // These stay in callee-saved registers, which unwinding must restore.
  volatile int source = argc;
  int a = source * 3, b = source * 5, c = source * 7;
  try { fail<1>(); } catch (Failure &failure) { CHECK(failure.code == 1); }
  try { fail_elsewhere(); } catch (int) { puts("wrong"); } catch (Failure &failure) { CHECK(failure.code == 2); }
  CHECK(a == 3 && b == 5 && c == 7 && counter() == 1);
  void *thread;
  pthread_create(&thread, 0, [](void *) -> void * { return puts(per_thread.name + 9), nullptr; }, 0);
  pthread_join(thread, 0);
}
#endif
