// What mx.library.load calls.
#include <mxnet/c_api.h>
#include <mxnet/ndarray.h>

// After the others, or it declares DLPack's types a second time.
#include <mxnet/lib_api.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "mxnet/abi/memory_pool.h"
#include "mxnet/abi/spin_count.h"
#include "mxnet/binding/parsers.h"
#include "mxnet/binding/registry.h"
#include "mxnet/binding/rendezvous.h"
#include "mxnet/load/python.h"
#include "mxnet/ops/normalization/moving_statistics.h"
#include "mxnet/precision.h"
#include "mxnet/repairs/repairs.h"
#include "mxnet/settings.h"
#include "src_cuda/selftest/self_test.h"

namespace mxop {
namespace {

// MXNet registers its older operators, L2Normalization among them, only when a front end first
// asks for the list. That list is thread-local, and the caller may still be reading its own.
void FinishStockRegistrations() {
  std::thread([] {
    uint32_t count = 0;
    const char** names = nullptr;
    MXListAllOpNames(&count, &names);
  }).join();
}

std::atomic<bool> registered = false;

// Checks all that can fail before it changes anything. False if another copy of this library was
// loaded first.
bool RegisterOnce() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  abi::CheckBuild();
  if (dmlc::Registry<nnvm::Op>::Find("mxop_batch_norm")) return registered;
  FinishStockRegistrations();
  ReadMovingStatisticsSetting();
  std::map<std::string, std::string> replaceable;
  for (const Operator& op : Operators()) {
    if (op.origin == Origin::kReplaces) replaceable[op.name] = op.feature ? op.feature : "";
  }
  ReadReplaceSetting(replaceable);
  UseOfGpus();
  cuda::SelfTestTimeout();
  SyncTimeout();
  cpu::ActiveInstructionSet();
  RoundsProducts();
  // The engine's threads read the registry without a lock.
  if (abi::HasThreadedEngine() && MXNDArrayWaitAll() != 0) {
    throw std::runtime_error(std::string("an earlier operation failed: ") + MXGetLastError());
  }
  // These come first, for the calls that are handed back too.
  if (IsReplaced("repairs")) RepairGradients(), RepairAdding();
  for (const Operator& op : Operators()) Register(op);
  if (IsReplaced("repairs")) RepairSamplers(), RepairChecks(), RepairReshapes();
  if (IsReplaced("calls")) RememberParsedArguments();
  if (IsReplaced("memory_pool")) PoolCpuMemory();
  if (IsReplaced("spin_count")) ManageSpinCount();
  return registered = true;
}

}  // namespace
}  // namespace mxop

mxnet::ext::MXReturnValue initialize(int) {
  try {
    if (mxop::RegisterOnce()) mxop::PatchPython();
    return mxnet::ext::MX_SUCCESS;
  } catch (const std::exception& error) {
    mxnet::ext::MXerrorMsgs::get()->add("mxop", 0) << error.what();
    return mxnet::ext::MX_FAIL;
  }
}

// An operator's explicit name and the stock name that it replaces; either may be null. Returns
// false after the last. It needs no load.
extern "C" bool mxop_operator(size_t index, const char** explicit_name, const char** stock_name) {
  if (index >= mxop::Operators().size()) return false;
  const mxop::Operator& op = mxop::Operators()[index];
  *explicit_name = op.explicit_name;
  *stock_name = op.origin == mxop::Origin::kReplaces ? op.name : nullptr;
  return true;
}

extern "C" int mxop_is_loaded() { return mxop::registered; }

// These are for `mxop doctor`, the report and the benchmark, and are valid after a successful load.
extern "C" const char* mxop_instruction_set() {
  return mxop::cpu::kInstructionSetNames[int(mxop::cpu::ActiveInstructionSet())];
}

extern "C" int mxop_thread_count() { return mxop::abi::ThreadCount(); }

extern "C" int mxop_is_replaced(const char* name) { return mxop::IsReplaced(name); }

// Null after the last.
extern "C" const char* mxop_turned_off(size_t index) {
  return index < mxop::TurnedOff().size() ? mxop::TurnedOff()[index].c_str() : nullptr;
}
