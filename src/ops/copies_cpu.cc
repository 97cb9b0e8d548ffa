#include "ops/copies.h"

#include <cstring>

#include "core/visit.h"
#include "cpu/huge_pages.h"
#include "cpu/many_tensors.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {

using namespace cpu;

void CopyRows::Run(const Args& args, cpu::Context& context) {
  const int64_t bytes = SizeOf(args.dtype);
  const auto copy_segment = [&](const ManyTensors::Segment& segment) {
    const RowCopy copy = args.copies[segment.tensor];
    int64_t row = segment.begin / copy.width, column = segment.begin % copy.width;
    for (int64_t left = segment.size, count; left > 0; left -= count, ++row, column = 0) {
      count = std::min(left, copy.width - column);
      const int64_t source = row * copy.from_stride + column,
                    target = row * copy.to_stride + column;
      if (copy.to.adds()) {
        const float* from = static_cast<const float*>(copy.from) + source;
        float* to = static_cast<float*>(copy.to.data) + target;
        for (int64_t i = 0; i < count; ++i) to[i] += from[i];
        continue;
      }
      const char* from = static_cast<const char*>(copy.from) + source * bytes;
      char* to = static_cast<char*>(copy.to.data) + target * bytes;
      // A lone float32 is moved without a call.
      count* bytes == 4 ? std::memmove(to, from, 4) : std::memmove(to, from, count * bytes);
    }
  };
  ManyTensors(args.copies, args.count)
      .ForEach(context.threads, ManyTensors::Order::kForwards, copy_segment);
}

void FillWithZeros::Run(const Args& args, cpu::Context& context) {
  AdviseHugePages({args.data, Request::kWrite}, args.bytes);
  const int team = ThreadsFor(args.bytes / sizeof(double), context.threads);
  ParallelFor(args.bytes, team, [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(args.data) + begin, 0, end - begin);
  });
}

MXOP_CPU_KERNEL(CopyRows);
MXOP_CPU_KERNEL(FillWithZeros);

}  // namespace mxop
