// y = (x - mean) / std
// dx = dy / std, which is the same operation on dy with a mean of 0
#pragma once

#include <vector>

#include "core/view.h"

namespace mxop {

struct NormalizeArgs {
  Operands operands;
  std::vector<double> mean;  // one value, or one per channel
  std::vector<double> std;
};

inline double ForChannel(const std::vector<double>& values, int64_t channel) {
  return values[values.size() == 1 ? 0 : channel];
}

}  // namespace mxop
