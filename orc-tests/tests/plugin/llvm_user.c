// A program that uses libLLVM itself, with ORC and a handler of fatal errors, while plugins do.
// usage: host PLUGIN...
#include <llvm-c/Core.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>
#include <unistd.h>

#include "plugin.h"

enum { ROUNDS = 20 };

static void on_fatal_error(const char *reason) {
  printf("the host's handler: %.13s\n", reason);
  fflush(stdout);
  _exit(7);
}

// The first plugin to use LLVM leaves a symbol for the others. They come while it is doing so.
static _Atomic int symbols_added;
void LLVMAddSymbol(const char *name, void *value) {
  symbols_added++;
  usleep(200 * 1000);
  ((void (*)(const char *, void *))dlsym(RTLD_NEXT, "LLVMAddSymbol"))(name, value);
}

static void check(LLVMErrorRef error) {
  if (error) puts(LLVMGetErrorMessage(error)), exit(1);
}

static long run_with_orc(const char *path, const char *name) {
  LLVMContextRef context = LLVMContextCreate();
  LLVMMemoryBufferRef text;
  LLVMModuleRef module;
  char *message;
  if (LLVMCreateMemoryBufferWithContentsOfFile(path, &text, &message) ||
      LLVMParseIRInContext(context, text, &module, &message))
    puts(message), exit(1);
  LLVMOrcThreadSafeContextRef shared = LLVMOrcCreateNewThreadSafeContextFromLLVMContext(context);
  LLVMOrcLLJITRef jit;
  LLVMOrcExecutorAddress address;
  check(LLVMOrcCreateLLJIT(&jit, 0));
  check(LLVMOrcLLJITAddLLVMIRModule(jit, LLVMOrcLLJITGetMainJITDylib(jit),
                                    LLVMOrcCreateNewThreadSafeModule(module, shared)));
  check(LLVMOrcLLJITLookup(jit, &address, name));
  long result = ((long (*)(void))address)();
  check(LLVMOrcDisposeLLJIT(jit));
  LLVMOrcDisposeThreadSafeContext(shared);
  return result;
}

// Returns how many rounds gave the right answer, and an error for the module that is fatal.
static void *use_plugin(void *argument) {
  struct plugin *plugin = argument;
  long good = 0;
  for (int round = 0; round < ROUNDS; round++) {
    plugin->start(false);
    long (*answer)(void) = plugin->load("answer.ll", "answer");
    good += answer() == 42 && !plugin->load("fatal.ll", "fatal");
  }
  return (void *)good;
}

int main(int argc, char **argv) {
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  LLVMInstallFatalErrorHandler(on_fatal_error);

  struct plugin plugins[argc];
  pthread_t threads[argc];
  for (int i = 1; i < argc; i++) plugins[i] = open_plugin(argv[i], "eager", "local");
  for (int i = 1; i < argc; i++) pthread_create(&threads[i], 0, use_plugin, &plugins[i]);
  long good = 0;
  for (int round = 0; round < ROUNDS; round++) good += run_with_orc("answer.ll", "answer") == 42;
  printf("host: %ld\n", good);
  for (int i = 1; i < argc; i++) {
    pthread_join(threads[i], (void **)&good);
    printf("plugin: %ld\n", good);
    close_plugin(plugins[i]);
  }
  printf("symbols: %d\n", symbols_added);
  return run_with_orc("fatal.ll", "fatal");
}
