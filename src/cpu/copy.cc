// Compiled once, for the baseline instruction set, since it serves only rare or small arrays.
#include "core/copy.h"

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/staging.h"

namespace mxop::cpu {
namespace {

constexpr int64_t kPart = 512;  // elements

template <class A>
void ConvertPart(const CopyArgs& args, int64_t source, int64_t index, int64_t count) {
  A values[kPart];
  Import(args.in, args.in_dtype, source, {1, count, 0, 0}, 0, values);
  Export(values, {1, count, 0, 0}, 0, args.out.data, args.out_dtype, index, args.out.adds());
}

}  // namespace

void Copy(const CopyArgs& args, int threads) {
  const int64_t size = args.size(), run = args.extents[args.rank - 1];
  const int64_t bytes = SizeOf(args.in_dtype);
  const bool only_moves = args.in_dtype == args.out_dtype && !args.out.adds();
  const bool is_wide = args.in_dtype == DType::kFloat64 || args.out_dtype == DType::kFloat64;
  ParallelFor(size, ThreadsFor(size, threads), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin, count; index < end; index += count) {
      count = std::min({kPart, end - index, run - index % run});
      const int64_t source = args.SourceOf(index);
      if (only_moves) {
        std::memcpy(static_cast<char*>(args.out.data) + index * bytes,
                    static_cast<const char*>(args.in) + source * bytes, count * bytes);
      } else {
        (is_wide ? ConvertPart<double> : ConvertPart<float>)(args, source, index, count);
      }
    }
  });
}

}  // namespace mxop::cpu
