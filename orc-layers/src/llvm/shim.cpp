// What LLVM's C API lacks. Each function is declared and documented in shim.rs.
#include "llvm-c/Core.h"
#include "llvm-c/TargetMachine.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/AsmParser/LLParser.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/PassInfo.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

namespace {

struct Slice {
  const char *start;
  size_t length;
  operator StringRef() const { return {start, length}; }
};

struct Pipeline {
  SmallVector<char, 0> object;
  raw_svector_ostream stream{object};
  legacy::PassManager passes;
};

using Wanted = bool (*)(const void *data, Slice name);

struct Sieve : legacy::PassManagerBase {
  legacy::PassManager &passes;
  Wanted wanted;
  const void *data;

  Sieve(legacy::PassManager &passes, Wanted wanted, const void *data)
      : passes(passes), wanted(wanted), data(data) {}

  void add(Pass *pass) override {
    const PassInfo *info = Pass::lookupPassInfo(pass->getPassID());
    StringRef name = info ? info->getPassArgument() : pass->getPassName();
    if (wanted(data, {name.data(), name.size()}))
      passes.add(pass);
    else
      delete pass;
  }
};

TargetMachine &machineOf(LLVMTargetMachineRef machine) {
  return *reinterpret_cast<TargetMachine *>(machine);
}

char *messageOf(Error error) {
  return error ? LLVMCreateMessage(toString(std::move(error)).c_str()) : nullptr;
}

// The standard library throws when it is asked for an absurd size, and LLVM catches nothing.
template <typename Work> auto exceptionsAreFatal(Work work) {
  try {
    return work();
  } catch (const std::exception &) {
  }
  report_fatal_error("a size is too large to allocate");
}

} // namespace

extern "C" {

void orc_set_fatal_handler(fatal_error_handler_t handler, void *data) {
  remove_fatal_error_handler();
  install_fatal_error_handler(handler, data);
}

void orc_set_allocation_handler(fatal_error_handler_t handler, void *data) {
  remove_bad_alloc_error_handler();
  install_bad_alloc_error_handler(handler, data);
}

const void *orc_save_crash_notes() { return SavePrettyStackState(); }

void orc_restore_crash_notes(const void *notes) { RestorePrettyStackState(notes); }

char *orc_parse_text(LLVMModuleRef into, Slice text, Slice defaultTriple, int *line, int *column) {
  Module &module = *unwrap(into);
  SourceMgr sources;
  sources.setDiagHandler([](const SMDiagnostic &, void *) {});
  unsigned id = sources.AddNewSourceBuffer(MemoryBuffer::getMemBufferCopy(text), SMLoc());
  auto layout = [&](StringRef name, StringRef given) -> std::optional<std::string> {
    Triple triple(name.empty() ? StringRef(defaultTriple) : name);
    if (!given.empty() || triple.getArch() == Triple::UnknownArch)
      return std::nullopt;
    return triple.computeDataLayout();
  };
  SMDiagnostic error;
  LLParser parser(sources.getMemoryBuffer(id)->getBuffer(), sources, error, &module, nullptr,
                  module.getContext());
  if (!exceptionsAreFatal([&] { return parser.Run(/*UpgradeDebugInfo=*/false, layout); }))
    return nullptr;
  *line = error.getLineNo();
  *column = error.getColumnNo();
  return LLVMCreateMessage(error.getMessage().str().c_str());
}

char *orc_open_bitcode(LLVMContextRef context, Slice bytes, LLVMModuleRef *opened) {
  return exceptionsAreFatal([&]() -> char * {
    auto module = getLazyBitcodeModule(MemoryBufferRef(bytes, ""), *unwrap(context),
                                       /*ShouldLazyLoadMetadata=*/true);
    if (!module)
      return messageOf(module.takeError());
    *opened = wrap(module->release());
    return nullptr;
  });
}

char *orc_load_bodies(LLVMModuleRef module) {
  return exceptionsAreFatal([&] {
    char *error = messageOf(unwrap(module)->materializeMetadata());
    for (Function &function : *unwrap(module))
      if (!error)
        error = messageOf(function.materialize());
    return error;
  });
}

char *orc_finish_loading(LLVMModuleRef module) {
  return exceptionsAreFatal([&] { return messageOf(unwrap(module)->materializeAll()); });
}

char *orc_verify(LLVMModuleRef module, bool *brokenDebugInfo) {
  std::string report;
  raw_string_ostream stream(report);
  bool broken = verifyModule(*unwrap(module), &stream, brokenDebugInfo);
  return broken ? LLVMCreateMessage(report.c_str()) : nullptr;
}

void orc_set_module_flag(LLVMModuleRef module, Slice name, uint32_t value) {
  unwrap(module)->setModuleFlag(Module::Max, name, value);
}

void orc_set_dso_local(LLVMValueRef global, bool local) {
  unwrap<GlobalValue>(global)->setDSOLocal(local);
}

void orc_relax_thread_local_model(LLVMValueRef reference) {
  GlobalValue &global = *unwrap<GlobalValue>(reference);
  global.setThreadLocal(global.isThreadLocal());
}

LLVMValueRef orc_base_object(LLVMValueRef global) {
  return wrap(unwrap<GlobalValue>(global)->getAliaseeObject());
}

void orc_classify_triple(Slice name, int *architecture, int *format, bool *machO) {
  Triple triple(Triple::normalize(name));
  *architecture = triple.getArch();
  *format = triple.getObjectFormat();
  *machO = triple.isOSBinFormatMachO();
}

bool orc_knows_cpu(LLVMTargetMachineRef machine, Slice name) {
  return machineOf(machine).getMCSubtargetInfo()->isCPUStringValid(name);
}

bool orc_knows_feature(LLVMTargetMachineRef machine, Slice name) {
  auto features = machineOf(machine).getMCSubtargetInfo()->getAllProcessorFeatures();
  auto found = llvm::lower_bound(features, StringRef(name));
  return found != features.end() && StringRef(found->Key) == StringRef(name);
}

void orc_use_init_array(LLVMTargetMachineRef machine) {
  machineOf(machine).Options.UseInitArray = true;
}

void orc_copy_target(LLVMTargetMachineRef machine, LLVMModuleRef module) {
  unwrap(module)->setTargetTriple(machineOf(machine).getTargetTriple());
  unwrap(module)->setDataLayout(machineOf(machine).createDataLayout());
}

Pipeline *orc_create_pipeline(LLVMTargetMachineRef reference, Wanted wanted, const void *data) {
  TargetMachine &machine = machineOf(reference);
  auto pipeline = std::make_unique<Pipeline>();
  pipeline->passes.add(new TargetLibraryInfoWrapperPass(machine.getTargetTriple()));
  Sieve sieve(pipeline->passes, wanted, data);
  MCContext *context;
  bool failed = machine.addPassesToEmitMC(sieve, context, pipeline->stream);
  return failed ? nullptr : pipeline.release();
}

Slice orc_run_pipeline(Pipeline *pipeline, LLVMModuleRef module) {
  pipeline->object.clear();
  exceptionsAreFatal([&] { return pipeline->passes.run(*unwrap(module)); });
  return {pipeline->object.data(), pipeline->object.size()};
}

void orc_dispose_pipeline(Pipeline *pipeline) { delete pipeline; }

} // extern "C"
