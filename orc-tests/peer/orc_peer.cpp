// LLVM's own ORC on the benchmark's workloads, one workload a run. src/bin/bench-ours is its twin.
// Figures go to standard error, a name and a number on each line.
//
// usage: orc_peer default|slab|rtdyld WORKLOAD N [ARG...]
//        orc_peer -o FILE      writes the tiny object that both sides make copies of
//        orc_peer --version
#include "llvm/Config/llvm-config.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/ExecutionEngine/Orc/MapperJITLinkMemoryManager.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "llvm/ExecutionEngine/Orc/RTDyldObjectLinkingLayer.h"
#include "llvm/ExecutionEngine/SectionMemoryManager.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include <chrono>
#include <fstream>
#include <thread>
#include <unistd.h>
using namespace llvm;
using namespace llvm::orc;

// Tiny objects are numbered from here, so that all their names have the length of the pattern's.
constexpr int FirstTiny = 1000000, PatternNumber = 7654321;

static ExitOnError check;
static double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }
static long residentBytes() { long size, pages; std::ifstream("/proc/self/statm") >> size >> pages; return pages * getpagesize(); }
static void report(const char *figure, double value) { fprintf(stderr, "%s %.9g\n", figure, value); }
static void expect(bool right) { if (!right) fputs("wrong result\n", stderr), _Exit(1); }
static std::string name(int i) { return "f" + std::to_string(i); }
static std::unique_ptr<MemoryBuffer> readFile(const char *path) { return check(errorOrToExpected(MemoryBuffer::getFile(path))); }

static std::vector<std::string> names(int first, int n) {
  std::vector<std::string> all;
  all.reserve(n);
  for (int i = 0; i < n; i++) all.push_back(name(first + i));
  return all;
}

static JITTargetMachineBuilder machine(CodeGenOptLevel level) {
  auto b = check(JITTargetMachineBuilder::detectHost());
  b.setCodeGenOptLevel(level).setRelocationModel(Reloc::PIC_).setCodeModel(CodeModel::Small);
  return b;
}

static std::unique_ptr<LLJIT> makeJit(StringRef mode, CodeGenOptLevel level = CodeGenOptLevel::None) {
  LLJITBuilder b;
  b.setJITTargetMachineBuilder(machine(level));
  using Layer = Expected<std::unique_ptr<ObjectLayer>>;
  if (mode == "slab")
    b.setObjectLinkingLayerCreator([](ExecutionSession &es) -> Layer {
      return std::make_unique<ObjectLinkingLayer>(es, check(MapperJITLinkMemoryManager::CreateWithMapper<InProcessMemoryMapper>(1 << 30)));
    });
  if (mode == "rtdyld")
    b.setObjectLinkingLayerCreator([](ExecutionSession &es) -> Layer {
      return std::make_unique<RTDyldObjectLinkingLayer>(es, [](const MemoryBuffer &) { return std::make_unique<SectionMemoryManager>(); });
    });
  return check(b.create());
}

// long NAME(long x) { counter += x; return labs(counter) * table[x & 3] + I; }: code, constants, data, a host call, unwind info.
static ThreadSafeModule tinyModule(StringRef name, int i, ThreadSafeContext shared) {
  return shared.withContextDo([&](LLVMContext *ctx) {
    auto m = std::make_unique<Module>("m", *ctx);
    IRBuilder<> b(*ctx);
    auto *i64 = b.getInt64Ty();
    auto *type = FunctionType::get(i64, {i64}, false);
    auto *counter = new GlobalVariable(*m, i64, false, GlobalValue::InternalLinkage, b.getInt64(1), "counter");
    auto *values = ConstantDataArray::get(*ctx, ArrayRef<uint64_t>{2, 3, 5, 7});
    auto *table = new GlobalVariable(*m, values->getType(), true, GlobalValue::InternalLinkage, values, "table");
    auto *f = Function::Create(type, GlobalValue::ExternalLinkage, name, *m);
    f->setUWTableKind(UWTableKind::Default);
    b.SetInsertPoint(BasicBlock::Create(*ctx, "", f));
    auto *sum = b.CreateAdd(b.CreateLoad(i64, counter), f->getArg(0));
    b.CreateStore(sum, counter);
    auto *factor = b.CreateLoad(i64, b.CreateGEP(i64, table, b.CreateAnd(f->getArg(0), 3)));
    b.CreateRet(b.CreateAdd(b.CreateMul(b.CreateCall(m->getOrInsertFunction("labs", type), {sum}), factor), b.getInt64(i)));
    return ThreadSafeModule(std::move(m), shared);
  });
}

static void callTiny(ExecutorAddr function, int i) { expect(function.toPtr<long(long)>()(1) == 6 + i); }

static void writePattern(const char *path, ThreadSafeContext ctx) {
  auto tm = check(machine(CodeGenOptLevel::None).createTargetMachine());
  auto object = tinyModule(name(PatternNumber), PatternNumber, ctx).withModuleDo([&](Module &m) {
    m.setDataLayout(tm->createDataLayout());
    return check(SimpleCompiler(*tm)(m));
  });
  std::ofstream(path, std::ios::binary).write(object->getBufferStart(), object->getBufferSize());
}

// Copies of the pattern, each with its own name and number: compiling a million would take minutes.
static std::vector<std::string> tinyObjects(const char *path, const std::vector<std::string> &names) {
  std::string pattern = readFile(path)->getBuffer().str();
  size_t nameAt = pattern.find(name(PatternNumber)), numberAt = pattern.find((const char *)&PatternNumber, 0, sizeof(int));
  std::vector<std::string> objects(names.size(), pattern);
  for (int i = 0, number = FirstTiny; i < (int)names.size(); i++, number++)
    objects[i].replace(nameAt, names[i].size(), names[i]).replace(numberAt, sizeof(int), (const char *)&number, sizeof(int));
  return objects;
}

static std::unique_ptr<MemoryBuffer> borrow(StringRef object) { return MemoryBuffer::getMemBuffer(object, "tiny.o", false); }

static void session(StringRef mode, int n) {
  double t = now();
  for (int i = 0; i < n; i++) makeJit(mode);
  report("session", (now() - t) / n);
}

static void lookup(StringRef mode, int n, int threads) {
  auto jit = makeJit(mode);
  auto &es = jit->getExecutionSession();
  auto &dylib = jit->getMainJITDylib();
  std::vector<SymbolStringPtr> symbols;
  for (int i = 0; i < n; i++) symbols.push_back(es.intern(name(i)));
  auto find = [&](uint64_t i) { expect(check(es.lookup({&dylib}, symbols[i])).getAddress().getValue() == i + 1); };
  double t = now();
  for (int i = 0; i < n; i++) check(dylib.define(absoluteSymbols({{symbols[i], {ExecutorAddr(i + 1), JITSymbolFlags::Exported}}})));
  for (int i = 0; i < n; i++) find(i);
  report("define", (now() - t) / n);
  int rounds = 1000000;
  std::vector<std::thread> pool;
  t = now();
  for (int k = 0; k < threads; k++)
    pool.emplace_back([&, k] { for (long i = 0; i < rounds; i++) find((i * 7919 + k) % n); });
  for (auto &thread : pool) thread.join();
  report("lookups", threads * rounds / (now() - t));
}

static void addAndRemoveObjects(StringRef mode, int n, const char *pattern) {
  auto functions = names(FirstTiny, n), objects = tinyObjects(pattern, functions);
  auto jit = makeJit(mode);
  std::vector<ResourceTrackerSP> trackers;
  long resident = residentBytes();
  double t = now();
  for (int i = 0; i < n; i++) {
    trackers.push_back(jit->getMainJITDylib().createResourceTracker());
    check(jit->addObjectFile(trackers.back(), borrow(objects[i])));
    callTiny(check(jit->lookup(functions[i])), FirstTiny + i);
  }
  report("add", (now() - t) / n);
  report("resident", double(residentBytes() - resident) / n);
  t = now();
  for (auto &tracker : trackers) check(tracker->remove());
  report("remove", (now() - t) / n);
  expect(errorToBool(jit->lookup(functions[n - 1]).takeError()));
}

// Counts the objects that fit. Running out of mappings shows as an error, a fatal error or a failed allocation.
static void liveObjects(StringRef mode, int n, const char *pattern) {
  auto functions = names(FirstTiny, n), objects = tinyObjects(pattern, functions);
  auto jit = makeJit(mode);
  static int live;
  auto stop = [](void *, const char *, bool) { report("live", live), _Exit(0); };
  install_fatal_error_handler(stop), install_bad_alloc_error_handler(stop), install_out_of_memory_new_handler();
  for (; live < n; live++) {
    check(jit->addObjectFile(borrow(objects[live])));
    auto function = jit->lookup(functions[live]);
    if (!function) stop(nullptr, "", false);
    callTiny(*function, FirstTiny + live);
  }
  stop(nullptr, "", false);
}

[[noreturn]] static void runMain(LLJIT &jit, char **argv, char **end) {
  check(jit.initialize(jit.getMainJITDylib()));
  int status = check(jit.lookup("main")).toPtr<int(int, char **)>()(end - argv, argv);
  fflush(stdout), _Exit(status);
}

// Links OBJECT... n times, and runs the last copy on what follows `--`.
static void linkProgram(StringRef mode, int n, char **arg, char **end) {
  std::vector<std::unique_ptr<MemoryBuffer>> files;
  for (; StringRef(*arg) != "--"; arg++) files.push_back(readFile(*arg));
  std::vector<double> times;
  std::unique_ptr<LLJIT> jit;
  for (int i = 0; i < n; i++) {
    jit.reset();
    jit = makeJit(mode);
    double t = now();
    for (auto &f : files) check(jit->addObjectFile(MemoryBuffer::getMemBufferCopy(f->getBuffer())));
    check(jit->lookup("main"));
    times.push_back(now() - t);
  }
  llvm::sort(times);
  report("link", times[n / 2]);
  runMain(*jit, arg, end);
}

static void tinyModules(StringRef mode, int n, CodeGenOptLevel level, ThreadSafeContext ctx) {
  auto functions = names(0, n);
  auto jit = makeJit(mode, level);
  double t = now();
  for (int i = 0; i < n; i++) {
    check(jit->addIRModule(tinyModule(functions[i], i, ctx)));
    callTiny(check(jit->lookup(functions[i])), i);
  }
  report("module", (now() - t) / n);
}

// Puts whatever is compiled through the IR passes of level 2 first.
static void addPasses(LLJIT &jit) {
  std::shared_ptr<TargetMachine> tm = check(machine(CodeGenOptLevel::Default).createTargetMachine());
  jit.getIRTransformLayer().setTransform([tm](ThreadSafeModule tsm, MaterializationResponsibility &) {
    tsm.withModuleDo([&](Module &m) {
      LoopAnalysisManager loops;
      FunctionAnalysisManager functions;
      CGSCCAnalysisManager components;
      ModuleAnalysisManager modules;
      PassBuilder b(tm.get());
      b.registerModuleAnalyses(modules), b.registerCGSCCAnalyses(components), b.registerFunctionAnalyses(functions), b.registerLoopAnalyses(loops);
      b.crossRegisterProxies(loops, functions, components, modules);
      b.buildPerModuleDefaultPipeline(OptimizationLevel::O2).run(m, modules);
    });
    return Expected<ThreadSafeModule>(std::move(tsm));
  });
}

// Runs [--optimize] FILE.bc ARG..., for timing from outside.
static void runBitcode(StringRef mode, bool lazy, CodeGenOptLevel level, char **arg, char **end, ThreadSafeContext ctx) {
  bool optimize = StringRef(*arg) == "--optimize";
  arg += optimize;
  SMDiagnostic diagnostic;
  auto module = ctx.withContextDo([&](LLVMContext *c) { return parseIRFile(*arg, diagnostic, *c); });
  if (!module) diagnostic.print("orc_peer", errs()), _Exit(1);
  ThreadSafeModule tsm(std::move(module), ctx);
  if (lazy) {
    auto jit = check(LLLazyJITBuilder().setJITTargetMachineBuilder(machine(level)).create());
    if (optimize) addPasses(*jit);
    check(jit->addLazyIRModule(std::move(tsm)));
    runMain(*jit, arg, end);
  }
  auto jit = makeJit(mode, level);
  if (optimize) addPasses(*jit);
  check(jit->addIRModule(std::move(tsm)));
  runMain(*jit, arg, end);
}

int main(int argc, char **argv) {
  InitializeNativeTarget(), InitializeNativeTargetAsmPrinter(), InitializeNativeTargetAsmParser();
  ThreadSafeContext ctx(std::make_unique<LLVMContext>());
  if (argc == 2 && StringRef(argv[1]) == "--version") return puts("LLVM " LLVM_VERSION_STRING), 0;
  if (argc == 3 && StringRef(argv[1]) == "-o") return writePattern(argv[2], ctx), 0;
  if (argc < 4) return 2;
  StringRef mode = argv[1], work = argv[2];
  int n = atoi(argv[3]);
  char **rest = argv + 4, **end = argv + argc;

  if (work == "session") session(mode, n);
  else if (work == "lookup") lookup(mode, n, atoi(*rest));
  else if (work == "tiny-objects") addAndRemoveObjects(mode, n, *rest);
  else if (work == "live-objects") liveObjects(mode, n, *rest);
  else if (work == "link") linkProgram(mode, n, rest, end);
  else if (work == "tiny-modules") tinyModules(mode, n, *CodeGenOpt::getLevel(atoi(*rest)), ctx);
  else if (work == "eager" || work == "lazy") runBitcode(mode, work == "lazy", *CodeGenOpt::getLevel(n), rest, end, ctx);
  else return 2;
}
