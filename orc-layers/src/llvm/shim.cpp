// What LLVM's C API lacks. Each function is declared and documented in shim.rs.
#include "llvm-c/Core.h"
#include "llvm-c/TargetMachine.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/InlineCost.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/AsmParser/LLParser.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/OptBisect.h"
#include "llvm/IR/ValueSymbolTable.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Linker/IRMover.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/PassInfo.h"
#include "llvm/Support/ManagedStatic.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/SmallVectorMemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/Local.h"
#include <mutex>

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

using Counterpart = LLVMValueRef (*)(const void *data, LLVMValueRef global);

struct Mapping final : ValueMaterializer {
  Counterpart counterpart;
  const void *data;
  ValueToValueMapTy known;
  ValueMapper mapper{known, RF_IgnoreMissingLocals | RF_DoNotRemapAtoms, nullptr, this};

  Mapping(Counterpart counterpart, const void *data) : counterpart(counterpart), data(data) {}

  Value *materialize(Value *value) override {
    // LLVM's mapper would follow a null pointer.
    if (auto *label = dyn_cast<BlockAddress>(value); label && !known.count(label->getBasicBlock())) {
      value->getContext().emitError("a piece has the address of a label in `" +
                                    label->getFunction()->getName() + "`, but not that function");
      return PoisonValue::get(value->getType());
    }
    return isa<GlobalValue>(value) ? unwrap(counterpart(data, wrap(value))) : nullptr;
  }
};

struct Checkpoint final : OptPassGate {
  bool (*visit)();

  explicit Checkpoint(bool (*visit)()) : visit(visit) {}

  bool isEnabled() const override { return visit(); }
  bool shouldRunPass(StringRef, StringRef) const override { return visit(), true; }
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

void *orc_create_once(void *(*create)()) {
  static struct : ManagedStaticBase {
    void *get(void *(*create)()) { return RegisterManagedStatic(create, [](void *) {}), Ptr.load(); }
  } once;
  return once.get(create);
}

void orc_swap_once_state([[maybe_unused]] void **state) {
#if defined(__GLIBCXX__) && defined(_GLIBCXX_HAVE_TLS)
  std::swap(state[0], std::__once_callable);
  state[1] = reinterpret_cast<void *>(
      std::exchange(std::__once_call, reinterpret_cast<void (*)()>(state[1])));
#endif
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

void orc_supersede_constant(LLVMValueRef old, LLVMValueRef replacement) {
  if (unwrap(old)->hasValueHandle())
    ValueHandleBase::ValueIsRAUWd(unwrap(old), unwrap(replacement));
  if (auto *aggregate = dyn_cast<ConstantAggregate>(unwrap(old)); aggregate && aggregate->use_empty())
    aggregate->destroyConstant();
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

bool orc_has_implicit_section(LLVMValueRef variable) {
  return unwrap<GlobalVariable>(variable)->hasImplicitSection();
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

char *orc_features_of(LLVMTargetMachineRef reference, Slice cpu) {
  TargetMachine &machine = machineOf(reference);
  std::unique_ptr<MCSubtargetInfo> info(
      machine.getTarget().createMCSubtargetInfo(machine.getTargetTriple(), cpu, ""));
  SubtargetFeatures list;
  for (const SubtargetFeatureKV &feature : info->getEnabledProcessorFeatures())
    list.AddFeature(feature.Key);
  return LLVMCreateMessage(list.getString().c_str());
}

bool orc_is_target_intrinsic(LLVMValueRef function) {
  return unwrap<Function>(function)->isTargetIntrinsic();
}

void orc_use_init_array(LLVMTargetMachineRef machine) {
  machineOf(machine).Options.UseInitArray = true;
}

void orc_add_options(LLVMTargetMachineRef machine, bool fuseFloats, bool trapUnreachable,
                     bool guaranteedTailCalls) {
  TargetOptions &options = machineOf(machine).Options;
  if (fuseFloats)
    options.AllowFPOpFusion = FPOpFusion::Fast;
  options.TrapUnreachable |= trapUnreachable;
  options.GuaranteedTailCallOpt |= guaranteedTailCalls;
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

LLVMMemoryBufferRef orc_take_object(Pipeline *pipeline) {
  return wrap(new SmallVectorMemoryBuffer(std::move(pipeline->object), /*RequiresNullTerminator=*/false));
}

void orc_dispose_pipeline(Pipeline *pipeline) { delete pipeline; }

void orc_set_checkpoint(LLVMContextRef context, bool (*visit)()) {
  static Checkpoint *checkpoint = new Checkpoint(visit);
  unwrap(context)->setOptPassGate(*checkpoint);
}

char *orc_load_metadata(LLVMModuleRef module) {
  return exceptionsAreFatal([&] { return messageOf(unwrap(module)->materializeMetadata()); });
}

char *orc_load_body(LLVMValueRef global) {
  return exceptionsAreFatal([&] { return messageOf(unwrap<GlobalValue>(global)->materialize()); });
}

void orc_unload_body(LLVMValueRef reference) {
  Function &function = *unwrap<Function>(reference);
  if (function.empty() || any_of(function, [](BasicBlock &block) { return block.hasAddressTaken(); }))
    return;
  for (BasicBlock &block : function)
    block.dropAllReferences();
  function.erase(function.begin(), function.end());
  function.clearMetadata();
  function.setIsMaterializable(true);
}

unsigned orc_count_instructions(LLVMModuleRef module) {
  return unwrap(module)->getInstructionCount();
}

Mapping *orc_create_mapping(Counterpart counterpart, const void *data) {
  return new Mapping(counterpart, data);
}

void orc_dispose_mapping(Mapping *mapping) { delete mapping; }

LLVMMetadataRef orc_map_metadata(Mapping *mapping, LLVMMetadataRef metadata) {
  return wrap(mapping->mapper.mapMetadata(*unwrap(metadata)));
}

bool orc_has_mapped(Mapping *mapping, LLVMMetadataRef metadata) {
  return mapping->known.getMappedMD(unwrap(metadata)).has_value();
}

void orc_omit_unit_lists(Mapping *mapping, LLVMMetadataRef metadata) {
  if (auto *unit = dyn_cast<DICompileUnit>(unwrap(metadata)))
    for (Metadata *list : {unit->getRawEnumTypes(), unit->getRawRetainedTypes(),
                           unit->getRawGlobalVariables(), unit->getRawImportedEntities(),
                           unit->getRawMacros()})
      if (list)
        mapping->known.MD()[list].reset(MDTuple::get(unit->getContext(), {}));
}

void orc_copy_header(LLVMModuleRef from, LLVMModuleRef into) {
  unwrap(into)->setSourceFileName(unwrap(from)->getSourceFileName());
  unwrap(into)->setTargetTriple(unwrap(from)->getTargetTriple());
  unwrap(into)->setDataLayout(unwrap(from)->getDataLayout());
}

LLVMValueRef orc_declare_like(LLVMValueRef reference, LLVMModuleRef into, Slice name) {
  GlobalValue &like = *unwrap<GlobalValue>(reference);
  auto linkage = like.hasExternalWeakLinkage() ? like.getLinkage() : GlobalValue::ExternalLinkage;
  if (auto *type = dyn_cast<FunctionType>(like.getValueType())) {
    auto *made = Function::Create(type, linkage, like.getAddressSpace(), StringRef(name), unwrap(into));
    auto *base = dyn_cast_or_null<Function>(like.getAliaseeObject());
    if (base && base->getFunctionType() == type) {
      made->setCallingConv(base->getCallingConv());
      made->setAttributes(base->getAttributes());
    }
    made->setUnnamedAddr(like.getUnnamedAddr());
    return wrap(made);
  }
  auto *made = new GlobalVariable(*unwrap(into), like.getValueType(), false, linkage, nullptr, StringRef(name),
                                  nullptr, like.getThreadLocalMode(), like.getAddressSpace());
  made->setAlignment(Align(1));
  if (auto *variable = dyn_cast<GlobalVariable>(&like)) {
    made->setConstant(variable->isConstant());
    made->setAlignment(variable->getAlign());
  }
  made->setUnnamedAddr(like.getUnnamedAddr());
  return wrap(made);
}

LLVMValueRef orc_create_like(LLVMValueRef reference, LLVMModuleRef into, Slice name) {
  GlobalValue &like = *unwrap<GlobalValue>(reference);
  Type *type = like.getValueType();
  auto linkage = like.getLinkage();
  auto finish = [&](auto *made, auto *original) {
    made->setLinkage(linkage);
    made->copyAttributesFrom(original);
    return wrap(made);
  };
  if (auto *alias = dyn_cast<GlobalAlias>(&like))
    return finish(GlobalAlias::create(type, like.getAddressSpace(), linkage, StringRef(name), unwrap(into)), alias);
  if (auto *indirect = dyn_cast<GlobalIFunc>(&like))
    return finish(GlobalIFunc::create(type, like.getAddressSpace(), linkage, StringRef(name), nullptr, unwrap(into)), indirect);
  LLVMValueRef made = orc_declare_like(reference, into, name);
  if (auto *function = dyn_cast<Function>(&like))
    return finish(unwrap<Function>(made), function);
  return finish(unwrap<GlobalVariable>(made), cast<GlobalVariable>(&like));
}

void orc_copy_thread_local_mode(LLVMValueRef from, LLVMValueRef to) {
  unwrap<GlobalValue>(to)->setThreadLocalMode(unwrap<GlobalValue>(from)->getThreadLocalMode());
}

void orc_copy_group(LLVMValueRef from, LLVMValueRef to) {
  auto *object = dyn_cast<GlobalObject>(unwrap(to));
  if (const Comdat *group = object ? unwrap<GlobalObject>(from)->getComdat() : nullptr) {
    object->setComdat(object->getParent()->getOrInsertComdat(group->getName()));
    object->getComdat()->setSelectionKind(group->getSelectionKind());
  }
}

void orc_copy_blocks(Mapping *mapping, LLVMValueRef from, LLVMValueRef to, bool mayMove) {
  Function &original = *unwrap<Function>(from), &copy = *unwrap<Function>(to);
  copy.copyMetadata(&original, 0);
  if (mayMove && none_of(original, [](BasicBlock &block) { return block.hasAddressTaken(); })) {
    copy.stealArgumentListFrom(original);
    copy.splice(copy.end(), &original);
    original.clearMetadata();
    // An empty table keeps its buckets, which outweigh a small function.
    if (ValueSymbolTable *names = original.getValueSymbolTable(); names && names->empty())
      *names = ValueSymbolTable();
    return original.setIsMaterializable(true);
  }
  for (auto [argument, counterpart] : zip(original.args(), copy.args()))
    mapping->known[&argument] = &counterpart;
  for (BasicBlock &block : original) {
    BasicBlock *made = CloneBasicBlock(&block, mapping->known, "", &copy, nullptr, false);
    mapping->known[&block] = made;
  }
}

void orc_complete_copy(Mapping *mapping, LLVMValueRef from, LLVMValueRef to) {
  ValueMapper &mapper = mapping->mapper;
  if (auto *function = dyn_cast<Function>(unwrap(to)))
    return mapper.remapFunction(*function);
  Constant *value = mapper.mapConstant(*cast<Constant>(unwrap<User>(from)->getOperand(0)));
  if (auto *variable = dyn_cast<GlobalVariable>(unwrap(to)))
    variable->setInitializer(value);
  else
    unwrap<User>(to)->setOperand(0, value);
  if (auto *object = dyn_cast<GlobalObject>(unwrap(to))) {
    object->copyMetadata(unwrap<GlobalObject>(from), 0);
    mapper.remapGlobalObjectMetadata(*object);
  }
}

void orc_replace_uses(LLVMValueRef from, LLVMValueRef to, bool callsToo) {
  unwrap(from)->replaceUsesWithIf(unwrap(to), [&](Use &use) {
    auto *call = dyn_cast<CallBase>(use.getUser());
    return callsToo || !call || !call->isCallee(&use);
  });
}

LLVMValueRef orc_map_constant(Mapping *mapping, LLVMValueRef constant) {
  return wrap(mapping->mapper.mapConstant(*unwrap<Constant>(constant)));
}

void orc_list_variables(Mapping *mapping, LLVMModuleRef module, LLVMMetadataRef otherwise) {
  MapVector<DICompileUnit *, SmallSetVector<Metadata *, 4>> lists;
  for (GlobalVariable &variable : unwrap(module)->globals()) {
    SmallVector<MDNode *, 1> nodes;
    variable.getMetadata(LLVMContext::MD_dbg, nodes);
    for (MDNode *node : nodes) {
      auto *description = dyn_cast<DIGlobalVariableExpression>(node);
      if (!description || !description->getVariable())
        continue;
      Metadata *scope = description->getVariable()->getRawScope();
      if (auto *function = dyn_cast_or_null<DISubprogram>(scope))
        scope = function->getRawUnit();
      if (!isa_and_nonnull<DICompileUnit>(scope))
        scope = mapping->mapper.mapMetadata(*unwrap(otherwise));
      if (auto *unit = dyn_cast_or_null<DICompileUnit>(scope))
        lists[unit].insert(description);
    }
  }
  for (auto &[unit, list] : lists)
    unit->replaceGlobalVariables(MDTuple::get(unit->getContext(), list.getArrayRef()));
}

bool orc_is_tuple(LLVMMetadataRef metadata) { return isa<MDTuple>(unwrap(metadata)); }

void orc_visit_structures(LLVMModuleRef module, void (*visit)(void *, LLVMTypeRef), void *data) {
  for (StructType *type : unwrap(module)->getIdentifiedStructTypes())
    visit(data, wrap(type));
}

LLVMTypeRef orc_primitive_like(LLVMTypeRef like, LLVMContextRef context) {
  return wrap(Type::getPrimitiveType(*unwrap(context), unwrap(like)->getTypeID()));
}

char *orc_transplant(LLVMModuleRef module, LLVMContextRef context, LLVMModuleRef *copy) {
  SmallVector<char, 0> bytes;
  BitcodeWriter writer(bytes);
  writer.writeModule(*unwrap(module));
  writer.writeStrtab();
  auto parsed = parseBitcodeFile({{bytes.data(), bytes.size()}, ""}, *unwrap(context));
  if (!parsed)
    return messageOf(parsed.takeError());
  *copy = wrap(parsed->release());
  return nullptr;
}

IRMover *orc_create_mover(LLVMModuleRef into) { return new IRMover(*unwrap(into)); }

void orc_dispose_mover(IRMover *mover) { delete mover; }

char *orc_move(IRMover *mover, LLVMModuleRef from, GlobalValue *const *globals, size_t count) {
  return messageOf(mover->move(std::unique_ptr<Module>(unwrap(from)), {globals, count}, nullptr,
                               /*IsPerformingImport=*/false));
}

LLVMValueRef orc_find_global(LLVMModuleRef module, Slice name) {
  return wrap(unwrap(module)->getNamedValue(name));
}

void orc_drop_dead_constants(LLVMValueRef global) {
  unwrap<GlobalValue>(global)->removeDeadConstantUsers();
}

void orc_delete_body(LLVMValueRef function) { unwrap<Function>(function)->deleteBody(); }

LLVMValueRef orc_clone_function(LLVMValueRef function) {
  ValueToValueMapTy known;
  return wrap(CloneFunction(unwrap<Function>(function), known));
}

bool orc_inline_call(LLVMValueRef reference) {
  CallBase &call = *unwrap<CallBase>(reference);
  Function *callee = call.getCalledFunction();
  InlineFunctionInfo info;
  return callee && callee != call.getCaller() && isInlineViable(*callee).isSuccess() &&
         InlineFunction(call, info, /*MergeAttributes=*/true).isSuccess();
}

void orc_erase_call(LLVMValueRef reference) {
  CallBase *call = unwrap<CallBase>(reference);
  if (auto *invoke = dyn_cast<InvokeInst>(call))
    call = changeToCall(invoke);
  call->eraseFromParent();
}

DominatorTree *orc_create_dominators(LLVMValueRef function) {
  auto *tree = new DominatorTree(*unwrap<Function>(function));
  tree->updateDFSNumbers();
  return tree;
}

void orc_dispose_dominators(DominatorTree *tree) { delete tree; }

int64_t orc_dominator_rank(DominatorTree *tree, LLVMValueRef instruction) {
  DomTreeNode *node = tree->getNode(unwrap<Instruction>(instruction)->getParent());
  return node ? int64_t(node->getDFSNumIn()) : -1;
}

bool orc_dominates(DominatorTree *tree, LLVMValueRef first, LLVMValueRef second) {
  return tree->dominates(unwrap(first), unwrap<Instruction>(second));
}

} // extern "C"
