// Everything that depends on how libmxnet was compiled, and not only on its headers.
//
// The MXNet 1.9 wheels were built with GCC 4.8, whose standard library differs from today's in two
// ways that no compiler flag undoes:
//
// - std::function passes by-value arguments by value, where it now passes references. Functions
//   must cross in either direction through ForMxnet and FromMxnet.
// - std::unordered_map is one word shorter. Reading NodeAttrs::dict is safe, as is assigning to
//   a value in it, but every later member of NodeAttrs and nnvm::Node lies elsewhere than the
//   headers say. Never create or copy either, and reach those members through LinksOf.
//
// Nothing here may be called until CheckBuild has passed.
#pragma once

#include <mxnet/ndarray.h>
#include <mxnet/op_attr_types.h>
#include <nnvm/op_attr_types.h>

#include <cstring>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

namespace mxop::abi {

// Throws std::runtime_error unless the loaded libmxnet is one that this file describes. Uses only
// the C API, which every build has.
void CheckBuild();

// One of the names in mx.runtime.Features.
bool HasFeature(const std::string& name);

// ---- Functions

// How both versions of std::function are laid out.
template <class Result, class... Args>
struct RawFunction {
  void* storage[2];
  void* manager;
  Result (*invoke)(const void* storage, Args...);
};

// Has the old library call a function whose storage starts with a pointer to a Function.
template <class Result, class... Args>
void CallThroughPointer(std::function<Result(Args...)>& holder) {
  using Function = std::function<Result(Args...)>;
  RawFunction<Result, Args...> raw;
  static_assert(sizeof raw == sizeof holder);
  std::memcpy(&raw, &holder, sizeof raw);
  raw.invoke = [](const void* storage, Args... args) -> Result {
    return (**static_cast<Function* const*>(storage))(std::forward<Args>(args)...);
  };
  std::memcpy(static_cast<void*>(&holder), &raw, sizeof raw);
}

// The function is never freed, since the registry lasts as long as the process.
template <class Result, class... Args>
std::function<Result(Args...)> ForMxnet(std::function<Result(Args...)> function) {
  using Function = std::function<Result(Args...)>;
  // A reference_wrapper is one pointer, which is stored in place.
  Function result = std::ref(*new Function(std::move(function)));
  CallThroughPointer(result);
  return result;
}

// This one is freed with the result. A closure that holds it is too large to be stored in place.
template <class Function>
Function ForMxnetOnce(Function function) {
  Function result = [own = std::move(function)](auto... arguments) { return own(arguments...); };
  CallThroughPointer(result);
  return result;
}

template <class Result, class... Args>
std::function<Result(Args...)> FromMxnet(std::function<Result(Args...)> function) {
  if (!function) return nullptr;
  return [function = std::move(function)](Args... args) -> Result {
    RawFunction<Result, Args...> raw;
    std::memcpy(&raw, &function, sizeof raw);
    return raw.invoke(&function, std::forward<Args>(args)...);
  };
}

template <class Plain>
Plain ForMxnet(Plain value) {
  return value;
}

template <class Plain>
Plain FromMxnet(Plain value) {
  return value;
}

// An edited copy of an object's virtual functions, which `Functions` lists in their order.
template <class Functions>
class VirtualTable {
 public:
  template <class Editor>
  VirtualTable(const void* object, Editor&& edit) {
    const char* functions = *static_cast<const char* const*>(object);
    std::memcpy(static_cast<void*>(this), functions - sizeof header_, sizeof *this);
    edit(functions_);
  }

  // The table must outlast the object.
  void GiveTo(void* object) const { *static_cast<const void**>(object) = &functions_; }

 private:
  const void* header_[2];
  Functions functions_;
};

// ---- Operator attributes. Op::set_attr cannot be used, as it hands libmxnet a std::function.

// Each slot is a value and a priority, and priority 0 means absent.
template <class Value>
using Slots = std::vector<std::pair<Value, int>>;

const dmlc::any* AttributeMap(const std::string& key);
size_t SlotIndex(const nnvm::Op& op);

// Null if no operator has this attribute, as for GPU kernels in a CPU build.
template <class Value>
Slots<Value>* SlotsOf(const std::string& key) {
  struct OpMap {
    std::string name;
    Slots<Value> slots;
  };
  const dmlc::any* map = AttributeMap(key);
  if (!map) return nullptr;
  const void* typed = &dmlc::get<nnvm::OpMap<Value>>(*map);
  return &static_cast<OpMap*>(const_cast<void*>(typed))->slots;
}

// Empty or false if the operator lacks the attribute.
template <class Value>
Value GetAttribute(const nnvm::Op& op, const std::string& key) {
  const Slots<Value>* slots = SlotsOf<Value>(key);
  if (!slots || SlotIndex(op) >= slots->size()) return Value();
  const auto& [value, priority] = (*slots)[SlotIndex(op)];
  return priority ? FromMxnet(value) : Value();
}

// An empty or false value removes the attribute.
template <class Value>
void SetAttribute(const nnvm::Op& op, const std::string& key, Value value) {
  Slots<Value>* slots = SlotsOf<Value>(key);
  if (!slots && !value) return;
  CHECK(slots) << "MXNet has no operator attribute " << key;
  if (SlotIndex(op) >= slots->size()) slots->resize(SlotIndex(op) + 1);
  constexpr int kDefaultPriority = 10;
  (*slots)[SlotIndex(op)] =
      value ? std::pair(ForMxnet(std::move(value)), kDefaultPriority) : std::pair(Value(), 0);
}

// ---- Graph nodes

// The members of nnvm::Node that follow attrs.
struct NodeLinks {
  std::vector<nnvm::NodeEntry> inputs;
  std::vector<nnvm::ObjectPtr> control_deps;
  dmlc::any info;
};

NodeLinks& LinksOf(nnvm::Node& node);

// A member of NodeAttrs that follows dict, where it really is.
template <class Member>
Member& AfterDict(Member& as_declared) {
  return *reinterpret_cast<Member*>(reinterpret_cast<uintptr_t>(&as_declared) - sizeof(void*));
}

inline const auto& SubgraphsOf(const nnvm::NodeAttrs& attrs) { return AfterDict(attrs.subgraphs); }
inline const dmlc::any& ParsedOf(const nnvm::NodeAttrs& attrs) { return AfterDict(attrs.parsed); }
inline dmlc::any& ParsedOf(nnvm::NodeAttrs& attrs) { return AfterDict(attrs.parsed); }

using Arguments = std::map<std::string, std::string>;

inline Arguments ArgumentsOf(const nnvm::NodeAttrs& attrs) {
  return {attrs.dict.begin(), attrs.dict.end()};
}

// It has no inputs yet.
nnvm::ObjectPtr MakeNode(const nnvm::Op& op, const std::string& name, const Arguments& arguments);

// The first output of a new node.
inline nnvm::NodeEntry MakeEntry(const std::string& op, const std::string& name,
                                 const Arguments& arguments, std::vector<nnvm::NodeEntry> inputs) {
  const nnvm::ObjectPtr node = MakeNode(*nnvm::Op::Get(op), name, arguments);
  LinksOf(*node).inputs = std::move(inputs);
  return {node, 0, 0};
}

// ---- States

// Holds `value`, and has an engine variable of its own. OpStatePtr::Create cannot be used, as it
// hands libmxnet a std::function.
mxnet::OpStatePtr MakeState(std::shared_ptr<void> value);

// The state of each of the MKLDNN backend's layers starts with whether it has copied its weights.
inline void ForgetWeights(const mxnet::OpStatePtr& state) { state.get_state<bool>() = false; }

// ---- Arrays

struct Memory {
  const void* address;                       // null until the array is first written
  std::optional<std::weak_ptr<void>> owner;  // none if the array only borrows it
};

Memory MemoryOf(const mxnet::NDArray& array);

// The same address. It is much quicker without the owner, whose count all threads share.
const void* AddressOf(const mxnet::NDArray& array);

// How MKLDNN laid out the memory behind this array, or null if it is plain.
const mkldnn::memory::desc* MkldnnDescriptor(const mxnet::NDArray& array);

// Reorders the memory behind this array, which the caller must have the right to write.
void MakePlainInPlace(const mxnet::NDArray& array);

// Runs the reorders that NDArray's MKLDNN methods have queued, and frees what they hold.
void FlushMkldnn();

// ---- GPUs

// The start of mshadow::Stream<gpu> in mxnet-cu112. Its header needs CUDA's.
struct GpuStream {
  void* stream;
  void* cublas;
  void* cusolver;
  void* cudnn;
};

inline const GpuStream& GpuStreamOf(const mxnet::RunContext& run) {
  return *static_cast<const GpuStream*>(run.stream);
}

// Where MXNet's own function fails to allocate, it goes on handing out the block that it has freed.
void* TempSpace(const mxnet::Resource& resource, size_t bytes);

// ---- Random numbers

// The array of std::mt19937 behind a kParallelRandom resource on a CPU.
inline void* GeneratorsOf(const mxnet::Resource& resource) {
  return *static_cast<void**>(resource.ptr_);
}

// The generator behind a kRandom resource on a CPU, which is the first member of mshadow::Random.
inline std::mt19937& GeneratorOf(const mxnet::Resource& resource) {
  return *static_cast<std::mt19937*>(resource.ptr_);
}

// ---- The engine

// Whether work may be queued. Asking the engine itself would start it, and so settle
// MXNET_ENGINE_TYPE before the program has had its say.
bool HasThreadedEngine();

// An error that the engine passes from operations to the variables that they write, and from those
// to the operations that use them. It is emptied, for all its holders, when it has been thrown.
using EngineError = std::shared_ptr<std::exception_ptr>;

// These two need a threaded engine, and an operation that is running with the variable.
EngineError& ErrorOf(mxnet::engine::VarHandle variable);
EngineError& ErrorOfWriter(mxnet::engine::VarHandle written);

// These two need a threaded engine. Other threads may change the answer at any time.
int PendingJobs();
bool IsReadable(mxnet::engine::VarHandle variable);

// ---- Threads

// How many threads MXNet would use here. That is 1 in a forked child.
int ThreadCount();

}  // namespace mxop::abi
