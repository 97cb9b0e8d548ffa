#include "src_cuda/normalize_table.h"

#include <algorithm>

#include "ops/normalize.h"

namespace mxop::cuda {

NormalizeTable MakeTable(const std::vector<double>& mean, const std::vector<double>& std,
                         Scratch& scratch, const Stream& stream) {
  const int64_t count = std::max(mean.size(), std.size());
  const auto values_for = [&](int64_t c) {
    return MeanStd{ForChannel(mean, c), ForChannel(std, c)};
  };
  MeanStd* many = scratch.At(scratch.Add<MeanStd>(count > NormalizeTable::kFew ? count : 0));
  NormalizeTable table{{}, many};
  for (int64_t c = 0; c < NormalizeTable::kFew; ++c)
    table.few[c] = values_for(std::min(c, count - 1));
  for (int64_t first = 0; many && first < count; first += FillNormalizeTable::kMost) {
    FillNormalizeTable fill{{}, many + first, 0};
    fill.count = std::min<int64_t>(count - first, FillNormalizeTable::kMost);
    for (unsigned i = 0; i < fill.count; ++i) fill.values[i] = values_for(first + i);
    stream.Launch(1, fill);
  }
  return table;
}

}  // namespace mxop::cuda
