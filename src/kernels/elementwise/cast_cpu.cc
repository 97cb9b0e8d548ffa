#include "kernels/elementwise/cast.h"

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int64_t kRun = 2048;

// Float16 goes through float32, and a fraction goes to a byte through int32, and so wraps.
template <class To, class From>
void CastRun(To* to, const From* from, int64_t count) {
  constexpr bool kHasHalves = kIs16Bit<To> || kIs16Bit<From>;
  if constexpr (kHasHalves && (kIs16Bit<To> || std::is_same_v<To, float>) &&
                (kIs16Bit<From> || std::is_same_v<From, float>)) {
    ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      Store<float>(to + i, Load<float>(from + i, extent), extent);
    });
  } else if constexpr (kHasHalves) {
    float floats[kRun];
    CastRun(floats, from, count), CastRun(to, floats, count);
  } else {
    using Through = std::conditional_t<sizeof(To) == 1 && !std::is_integral_v<From>, int32_t, To>;
    for (int64_t i = 0; i < count; ++i) to[i] = To(Through(from[i]));
  }
}

}  // namespace

void Cast::Run(const Args& args, cpu::Context& context) {
  AdviseHugePages({args.to, Request::kWrite}, args.size * SizeOf(args.to_dtype));
  const auto cast_run = [&](int64_t first) {
    VisitNumber(args.to_dtype, [&](auto to) {
      VisitNumber(args.from_dtype, [&](auto from) {
        CastRun(static_cast<decltype(to)*>(args.to) + first,
                static_cast<const decltype(from)*>(args.from) + first,
                std::min(kRun, args.size - first));
      });
    });
  };
  ParallelFor(DivideUp(args.size, kRun), ThreadsFor(args.size / 2, context.threads),
              [&](int64_t run, int64_t end) {
                for (; run < end; ++run) cast_run(run * kRun);
              });
}

MXOP_CPU_KERNEL(Cast);

}  // namespace mxop
