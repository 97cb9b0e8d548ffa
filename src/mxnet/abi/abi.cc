// Compiled with -fno-access-control.
#include "mxnet/abi/abi.h"

#include <dlfcn.h>
#include <mxnet/c_api.h>

#include <cerrno>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <stdexcept>

// Exported by libmxnet, but missing from the headers that it ships.
namespace mxnet {

class MKLDNNStream {
 public:
  static MKLDNNStream* Get();
  void Submit(bool cleanup);
};

namespace engine {

class OpenMP {
 public:
  static OpenMP* Get();
  int GetRecommendedOMPThreadCount(bool exclude_reserved) const;
};

}  // namespace engine
}  // namespace mxnet

namespace mxop::abi {
namespace {

// What libmxnet's std::unordered_map lacks.
constexpr size_t kSingleBucketBytes = sizeof(void*);

// The members that we need of the classes in MXNet's src/engine/threaded_engine.h.
struct ThreadedOpr {
  std::function<void()> function;
  std::vector<void*> read, written;
  mxnet::FnProperty property;
  std::string name;
  bool is_temporary, waits;
  EngineError error;
};

struct OprBlock {
  int dependencies;
  ThreadedOpr* operation;
};

struct VersionedVarBlock {
  VersionedVarBlock* next;
  OprBlock* trigger;
};

struct ThreadedVar {
  const void* virtual_functions;
  size_t version;
  EngineError error;
  std::mutex mutex;
  int pending_reads;
  VersionedVarBlock *head, *pending_write;
};

// The C++ runtime sets this flag when a threaded engine makes its pool of variables.
constexpr const char* kEngineHasStarted =
    "_ZGVZN5mxnet6common10ObjectPoolINS_6engine11ThreadedVarEE13_GetSharedRefEvE8inst_ptr";

// Symbols that only a build like the wheels has. They are bound lazily, so a missing one would end
// the process at its first use.
constexpr const char* kTelltaleSymbols[] = {
    "_ZN4nnvm2Op3GetERKSs",  // Op::Get, with the pre-C++11 std::string
    "_ZN5mxnet12MKLDNNStream6SubmitEb",
    "_ZN5mxnet7NDArray16CreateMKLDNNDataERKN4dnnl6memory4descE",
    "_ZNK5mxnet6engine6OpenMP28GetRecommendedOMPThreadCountEb",
    kEngineHasStarted,
};

// Since GCC 4.9, the buckets of an empty map are inside the map itself.
bool HasGcc48Maps() {
  SymbolHandle symbol = nullptr;
  if (MXSymbolCreateVariable("probe", &symbol) != 0) return false;
  const nnvm::Node& node = *static_cast<nnvm::Symbol*>(symbol)->outputs[0].node;
  const char* map = reinterpret_cast<const char*>(&node.attrs.dict);
  const char* buckets;
  std::memcpy(&buckets, map, sizeof buckets);
  const bool own_bucket = buckets == map + sizeof node.attrs.dict - kSingleBucketBytes;
  MXSymbolFree(symbol);
  return !own_bucket;
}

// Empty if the build is supported.
std::string DescribeUnsupportedBuild() {
  int version = 0;
  MXGetVersion(&version);
  const std::string name = "MXNet " + std::to_string(version / 10000) + "." +
                           std::to_string(version / 100 % 100) + "." +
                           std::to_string(version % 100);
  if (version / 100 != MXNET_VERSION / 100) return name;
  if (!HasFeature("MKLDNN")) return name + " built without MKLDNN";
  if (HasFeature("INT64_TENSOR_SIZE")) return name + " built with INT64_TENSOR_SIZE";
  if (HasFeature("CUDA") && !HasFeature("CUDNN")) return name + " built with CUDA but no cuDNN";
  for (const char* symbol : kTelltaleSymbols) {
    if (!dlsym(RTLD_DEFAULT, symbol)) return name + " built without the symbol " + symbol;
  }
  return HasGcc48Maps() ? "" : name + " built with a compiler newer than GCC 4.8";
}

}  // namespace

bool HasFeature(const std::string& name) {
  const LibFeature* features = nullptr;
  size_t count = 0;
  if (MXLibInfoFeatures(&features, &count) != 0) return false;
  for (size_t i = 0; i < count; ++i) {
    if (name == features[i].name) return features[i].enabled;
  }
  return false;
}

void CheckBuild() {
  static const std::string found = DescribeUnsupportedBuild();
  if (found.empty()) return;
  throw std::runtime_error("found " + found +
                           ", but mxop supports only the Linux x86-64 wheels of mxnet and "
                           "mxnet-cu112, versions 1.9.0 and 1.9.1");
}

const dmlc::any* AttributeMap(const std::string& key) { return nnvm::Op::GetAttrMap(key); }

size_t SlotIndex(const nnvm::Op& op) { return op.index_; }

NodeLinks& LinksOf(nnvm::Node& node) {
  char* links = reinterpret_cast<char*>(&node) + sizeof(nnvm::NodeAttrs) - kSingleBucketBytes;
  return *reinterpret_cast<NodeLinks*>(links);
}

nnvm::ObjectPtr MakeNode(const nnvm::Op& op, const std::string& name, const Arguments& arguments) {
  std::vector<const char*> keys, texts;
  for (const auto& [key, text] : arguments) {
    keys.push_back(key.c_str());
    texts.push_back(text.c_str());
  }
  SymbolHandle symbol = nullptr;
  errno = 0;  // stock's parser refuses "inf" if a kernel on this thread has left ERANGE there
  if (MXSymbolCreateAtomicSymbol(const_cast<nnvm::Op*>(&op), keys.size(), keys.data(), texts.data(),
                                 &symbol) != 0) {
    throw dmlc::Error(MXGetLastError());
  }
  const nnvm::ObjectPtr node = static_cast<nnvm::Symbol*>(symbol)->outputs.front().node;
  MXSymbolFree(symbol);
  node->attrs.name = name;
  return node;
}

mxnet::OpStatePtr MakeState(std::shared_ptr<void> value) {
  using State = mxnet::OpStatePtr::OpState;
  // An array that is never allocated makes the variable, and deletes it.
  const mxnet::NDArray owner(mxnet::TShape(1, 1), mxnet::Context::CPU(), true);
  mxnet::OpStatePtr state;
  state.ptr_.reset(new State(owner.var(), value.get()), [owner, value](State* own) { delete own; });
  return state;
}

Memory MemoryOf(const mxnet::NDArray& array) {
  const void* const address = AddressOf(array);
  if (!address || array.ptr_->static_data) return {address, std::nullopt};
  return {address, array.ptr_};
}

const void* AddressOf(const mxnet::NDArray& array) {
  const char* const start = static_cast<const char*>(array.ptr_->shandle.dptr);
  return start ? start + array.byte_offset() : nullptr;
}

const mkldnn::memory::desc* MkldnnDescriptor(const mxnet::NDArray& array) {
  // The start of mxnet::MKLDNNMemory. MKLDNN's own accessors are not exported.
  struct Head {
    std::shared_ptr<mkldnn::memory> memory;
    mkldnn::memory::desc descriptor;
  };
  if (!array.IsMKLDNNData()) return nullptr;
  return &reinterpret_cast<const Head*>(array.ptr_->mkl_mem_.get())->descriptor;
}

void MakePlainInPlace(const mxnet::NDArray& array) { array.ptr_->Reorder2Default(); }

void FlushMkldnn() { mxnet::MKLDNNStream::Get()->Submit(true); }

bool HasThreadedEngine() {
  static const auto* flag =
      static_cast<const volatile char*>(dlsym(RTLD_DEFAULT, kEngineHasStarted));
  return *flag;
}

EngineError& ErrorOf(mxnet::engine::VarHandle variable) {
  return reinterpret_cast<ThreadedVar*>(variable)->error;
}

EngineError& ErrorOfWriter(mxnet::engine::VarHandle written) {
  return reinterpret_cast<ThreadedVar*>(written)->pending_write->trigger->operation->error;
}

int PendingJobs() {
  struct ThreadedEngine {
    const void* virtual_functions;
    std::atomic<int> pending;
  };
  return reinterpret_cast<ThreadedEngine*>(mxnet::Engine::Get())->pending;
}

bool IsReadable(mxnet::engine::VarHandle variable) {
  return !__atomic_load_n(&reinterpret_cast<ThreadedVar*>(variable)->pending_write,
                          __ATOMIC_RELAXED);
}

int ThreadCount() { return mxnet::engine::OpenMP::Get()->GetRecommendedOMPThreadCount(true); }

void* TempSpace(const mxnet::Resource& resource, size_t bytes) {
  struct SpaceAllocator {  // of MXNet's src/resource.cc
    mxnet::Context context;
    mxnet::Storage::Handle block;
  };
  try {
    return resource.get_space_internal(bytes);
  } catch (const dmlc::Error&) {
    static_cast<SpaceAllocator*>(resource.ptr_)->block = {};
    throw;
  }
}

}  // namespace mxop::abi
