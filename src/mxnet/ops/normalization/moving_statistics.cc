#include "mxnet/ops/normalization/moving_statistics.h"

#include <cstdlib>
#include <stdexcept>
#include <string_view>

#include "mxnet/binding/arguments.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

enum class Timing { kUnset, kForward, kStock };

Timing timing = Timing::kUnset;

// To save memory, MXNET_BACKWARD_DO_MIRROR runs a copy of the node on the same batch again.
bool IsMirror(const nnvm::NodeAttrs& attrs) {
  constexpr std::string_view kSuffix = "_mirror";
  const std::string_view name = attrs.name;
  return name.size() > kSuffix.size() && name.substr(name.size() - kSuffix.size()) == kSuffix &&
         (FindArgument(attrs, "__force_mirroring__") ||
          dmlc::GetEnv("MXNET_BACKWARD_DO_MIRROR", 0));
}

}  // namespace

void ReadMovingStatisticsSetting() {
  const std::string word = SettingWord("MXOP_MOVING_STATISTICS");
  if (!word.empty() && word != "forward" && word != "stock") {
    throw std::runtime_error(std::string("MXOP_MOVING_STATISTICS is '") +
                             std::getenv("MXOP_MOVING_STATISTICS") +
                             "'; valid values: forward, stock");
  }
  timing = word.empty() ? Timing::kUnset : word == "stock" ? Timing::kStock : Timing::kForward;
}

Update ChooseUpdate(const nnvm::NodeAttrs& attrs, bool through_cudnn) {
  if (timing != Timing::kForward && !through_cudnn) return Update::kBackward;
  return IsMirror(attrs) ? Update::kNever : Update::kForward;
}

bool TracksNonAffineNorms() { return timing == Timing::kUnset; }

}  // namespace mxop
