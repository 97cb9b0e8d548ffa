#include "mxnet/moving_statistics.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "mxnet/arguments.h"
#include "mxnet/array_notes.h"
#include "mxnet/python.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

enum class Setting { kUnset, kForward, kStock };

Setting setting = Setting::kUnset;

// Never freed, since the engine's threads outlive static objects.
ArrayNotes<Role>& roles = *new ArrayNotes<Role>;

Role RoleAt(const void* address) { return roles.Read(address).value_or(Role::kLearns); }

// To save memory, MXNET_BACKWARD_DO_MIRROR runs a copy of the node on the same batch again. Only
// the copy's moments are kept.
bool MayBeMirrored(const nnvm::NodeAttrs& attrs) {
  return FindArgument(attrs, "__force_mirroring__") || dmlc::GetEnv("MXNET_BACKWARD_DO_MIRROR", 0);
}

bool IsMirror(const nnvm::NodeAttrs& attrs) {
  constexpr std::string_view kSuffix = "_mirror";
  const std::string_view name = attrs.name;
  return name.size() > kSuffix.size() && name.substr(name.size() - kSuffix.size()) == kSuffix &&
         MayBeMirrored(attrs);
}

bool IsFrozen(const BatchNormPass& pass) {
  if (!PythonIsPatched()) {
    // An executor that has gradients to compute, but no backward pass for this node. Gluon cannot
    // rely on this, as static_shape leaves need_grad uninitialized.
    return !pass.saves_moments && pass.context.need_grad && !MayBeMirrored(pass.attrs);
  }
  const Role gamma = pass.gamma ? RoleAt(pass.gamma) : Role::kConstant, beta = RoleAt(pass.beta);
  return gamma != Role::kLearns && beta != Role::kLearns &&
         (gamma == Role::kFrozen || beta == Role::kFrozen);
}

void WarnOnce() {
  static std::atomic_flag warned = ATOMIC_FLAG_INIT;
  if (warned.test_and_set()) return;
  std::fputs(
      "mxop: warning: a training pass that is not recorded has changed BatchNorm's moving "
      "statistics, which stock MXNet would leave alone on a CPU. Set MXOP_MOVING_STATISTICS=stock "
      "to keep them, or MXOP_MOVING_STATISTICS=forward to change them without this warning.\n",
      stderr);
}

}  // namespace

void ReadMovingStatisticsSetting() {
  const std::string word = SettingWord("MXOP_MOVING_STATISTICS");
  if (!word.empty() && word != "forward" && word != "stock") {
    throw std::runtime_error(std::string("MXOP_MOVING_STATISTICS is '") +
                             std::getenv("MXOP_MOVING_STATISTICS") +
                             "'; valid values: forward, stock");
  }
  setting = word.empty() ? Setting::kUnset : word == "stock" ? Setting::kStock : Setting::kForward;
}

// Only the nodes of a graph have names, and only they leave out what nothing reads.
bool IsRecorded(const BatchNormPass& pass) {
  return pass.attrs.name.empty() ? pass.context.need_grad : pass.saves_moments;
}

Update ChooseUpdate(const BatchNormPass& pass, bool changes) {
  if (setting == Setting::kStock) {
    return pass.through_cudnn ? Update::kForwardUnbiased : Update::kBackward;
  }
  if (!changes) return Update::kNever;
  const bool is_careful = setting == Setting::kUnset && !pass.on_gpu;
  if (is_careful && IsFrozen(pass)) return Update::kBackward;
  if (IsMirror(pass.attrs)) return Update::kNever;
  if (is_careful && !IsRecorded(pass) && !MayBeMirrored(pass.attrs)) WarnOnce();
  return Update::kForward;
}

int SetRole(NDArrayHandle parameter, Role role) {
  const auto& array = *static_cast<const mxnet::NDArray*>(parameter);
  const bool matters = setting == Setting::kUnset && !array.is_none() &&
                       array.storage_type() == mxnet::kDefaultStorage &&
                       array.ctx().dev_mask() == mshadow::cpu::kDevMask;
  if (!matters || RoleAt(abi::MemoryOf(array).address) == role) return 0;
  // Passes that are still queued keep the role that they were queued with.
  if (const int status = MXNDArrayWaitToWrite(parameter)) return status;
  if (abi::MemoryOf(array).address) roles.Write(abi::MemoryOf(array), role);
  return 0;
}

}  // namespace mxop
