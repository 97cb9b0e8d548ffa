// What mx.library.load calls.
#include <mxnet/c_api.h>
#include <mxnet/ndarray.h>

// After the others, or it declares DLPack's types a second time.
#include <mxnet/lib_api.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>
#include <sstream>
#include <thread>

#include "mxnet/moving_statistics.h"
#include "mxnet/operators.h"
#include "mxnet/python.h"

namespace mxop {
namespace {

const nnvm::Op* FindOp(const std::string& name) { return dmlc::Registry<nnvm::Op>::Find(name); }

// Takes aliases too, such as _npx_batch_norm.
const Operator* OperatorNamed(const std::string& name) {
  std::string valid;
  for (const Operator* op : kOperators) {
    if (!op->replaces_stock) continue;
    if (FindOp(name) == FindOp(op->stock_name)) return op;
    valid += std::string(valid.empty() ? "" : ", ") + op->stock_name;
  }
  throw std::runtime_error("MXOP_REPLACE names '" + name +
                           "'; valid values: all, none, or a comma-separated list of " + valid);
}

std::set<const Operator*> OperatorsToReplace() {
  const char* variable = std::getenv("MXOP_REPLACE");
  std::string list = variable ? variable : "";
  std::set<const Operator*> chosen;
  if (list.empty() || list == "all") {
    std::copy_if(std::begin(kOperators), std::end(kOperators), std::inserter(chosen, chosen.end()),
                 [](const Operator* op) { return op->replaces_stock; });
    return chosen;
  }
  if (list == "none") return {};
  std::replace(list.begin(), list.end(), ',', ' ');
  std::istringstream names(list);
  for (std::string name; names >> name;) chosen.insert(OperatorNamed(name));
  return chosen;
}

std::set<const Operator*> replaced;

// MXNet registers its older operators, L2Normalization among them, only when a front end first
// asks for the list. That list is thread-local, and the caller may still be reading its own.
void FinishStockRegistrations() {
  std::thread([] {
    uint32_t count = 0;
    const char** names = nullptr;
    MXListAllOpNames(&count, &names);
  }).join();
}

// Checks all that can fail before it changes anything. False if another copy of this library was
// loaded first.
bool RegisterOnce() {
  static std::mutex mutex;
  static bool registered = false;
  const std::lock_guard lock(mutex);
  abi::CheckBuild();
  if (FindOp(kOperators[0]->explicit_name)) return registered;
  FinishStockRegistrations();
  ReadMovingStatisticsSetting();
  std::set<const Operator*> chosen = OperatorsToReplace();
  cpu::ActiveKernels();
  // The engine's threads read the registry without a lock.
  if (MXNDArrayWaitAll() != 0) {
    throw std::runtime_error(std::string("an earlier operation failed: ") + MXGetLastError());
  }
  replaced = std::move(chosen);
  for (const Operator* op : kOperators) Register(*op, replaced.count(op));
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

// An operator's explicit name, and the stock name that it replaces or else null. Returns false
// after the last. It needs no load.
extern "C" bool mxop_operator(size_t index, const char** explicit_name, const char** stock_name) {
  if (index >= std::size(mxop::kOperators)) return false;
  const mxop::Operator& op = *mxop::kOperators[index];
  *explicit_name = op.explicit_name;
  *stock_name = op.replaces_stock ? op.stock_name : nullptr;
  return true;
}

// These are for `mxop doctor` and the benchmark, and are valid after a successful load.
extern "C" const char* mxop_instruction_set() { return mxop::cpu::ActiveKernels().instruction_set; }

extern "C" int mxop_thread_count() { return mxop::abi::ThreadCount(); }

extern "C" int mxop_is_replaced(const char* stock_name) {
  return std::any_of(mxop::replaced.begin(), mxop::replaced.end(), [&](const mxop::Operator* op) {
    return std::string_view(op->stock_name) == stock_name;
  });
}
