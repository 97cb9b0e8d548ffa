#include "kernels/image/resample.h"

#include "cpu/huge_pages.h"
#include "cpu/planes.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {

using namespace cpu;

void Resample::Run(const Args& args, cpu::Context& context) {
  const Image &from = args.from, &to = args.to;
  const Grouping grouping = Grouping::Whole(to.channels);
  // Short rows would not fill the squares in which plain pixels are turned round. So a small image
  // is read whole, and several rows are written at once.
  const bool is_small = from.pixels() <= 8 * kPixelLanes;
  const int64_t rows = to.batch * grouping.vectors() * to.height,
                band = DivideUp(4 * kPixelLanes, to.width);
  const int64_t copied = is_small ? from.pixels() : from.width,
                each = copied + from.width + band * to.width;
  const int threads = ThreadsFor(from.size() + to.size(), context.threads);
  Pixel* const scratch = context.Allocate<Pixel>(threads * each);
  AdviseHugePages(to);
  ParallelFor(threads, threads, [&](int64_t thread, int64_t) {
    Pixel *const copy = scratch + thread * each, *const blend = copy + copied,
                 *const results = blend + from.width;
    const Range own = Range::Part(rows, threads, thread);
    for (int64_t at = own.begin; at < own.end;) {
      const int64_t image = at / to.height / grouping.vectors(),
                    vector = at / to.height % grouping.vectors();
      const Plane in(from, grouping, image, vector), out(to, grouping, image, vector);
      const Pixel* const whole = is_small ? in.Read(0, copied, copy) : nullptr;
      const int64_t end = std::min(to.height, at % to.height + own.end - at);
      Pixel* result = results;
      for (int64_t row = at % to.height; row < end; ++row, ++at) {
        std::fill_n(blend, from.width, Pixel{});
        for (const Tap tap : args.rows[row]) {
          const Pixel* const line = whole ? whole + tap.input * from.width
                                          : in.Read(tap.input * from.width, from.width, copy);
          for (int64_t i = 0; i < from.width; ++i) blend[i] += tap.weight * line[i];
        }
        for (const std::vector<Tap>& taps : args.columns) {
          Pixel sum = {};
          if (taps.size() == 2) {
            sum = taps[0].weight * blend[taps[0].input] + taps[1].weight * blend[taps[1].input];
          } else {
            for (const Tap tap : taps) sum += tap.weight * blend[tap.input];
          }
          *result++ = sum;
        }
        const int64_t count = result - results;
        if (count < band * to.width && row + 1 < end) continue;
        out.Write((row + 1) * to.width - count, count, result = results);
      }
    }
  });
}

MXOP_CPU_KERNEL(Resample);

}  // namespace mxop
