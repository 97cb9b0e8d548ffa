#include "cpu/huge_pages.h"
#include "cpu/strided/move.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int64_t kTileElements = 4096, kTaskElements = 1 << 17;

// Four bytes of any dtype move as a float, which changes no bit.
auto MoverOf(DType dtype) {
  const int bytes = SizeOf(dtype);
  return bytes == 4   ? Move<float, float>
         : bytes == 8 ? Move<uint64_t, uint64_t>
         : bytes == 2 ? Move<uint16_t, uint16_t>
                      : Move<uint8_t, uint8_t>;
}

auto AdderOf(DType dtype) {
  return dtype == DType::kFloat32   ? Move<float, float, true>
         : dtype == DType::kFloat64 ? Move<double, double, true>
                                    : Move<Half, Half, true>;
}

}  // namespace

void StridedCopy::Run(const Args& args, cpu::Context& context) {
  const StridedArray* const arrays[] = {&args.to, &args.from};
  // Tiles keep a transposition in the cache. Filling reads nothing, and takes larger ones.
  const bool fills = args.from.strides == Strides{};
  const Tiles tiles(args.space, arrays, 2, fills ? 8 * kTileElements : kTileElements);
  const auto move = args.to.adds() ? AdderOf(args.to.dtype) : MoverOf(args.to.dtype);
  // It is so quick that a second thread, which takes its core from Python, pays only from 1 MB on.
  const int threads = ThreadsFor(args.space.size() / (fills ? 8 : 1), context.threads);
  // Claiming a task waits for the stores of the one before.
  const int64_t each = std::clamp<int64_t>(args.space.size() / threads / kTaskElements, 1, 16);
  const int64_t tasks = std::min<int64_t>(tiles.size(), threads > 1 ? each * threads : 1);
  ForEachTask(tasks, threads, [&](int64_t task, int) {
    auto [at, end] = Range::Part(tiles.size(), tasks, task);
    for (Tiles::Tile tile(tiles, at); at < end; ++at, tile.Next())
      move(tile.In(0), tile.In(1), tile.height(), tile.width());
  });
}

// A tile of the whole array takes all its parts in turn, so it is in the cache for the narrow ones.
void JoinOrSplit::Run(const Args& args, cpu::Context& context) {
  int64_t pitch = 0;
  for (const Part& part : args.parts) pitch += part.width;
  const int64_t bytes = SizeOf(args.dtype), width = std::min(pitch, 4 * kTileElements);
  const int64_t height =
      std::max<int64_t>(kTileElements / width, std::min<int64_t>(args.parts.size(), 16));
  const int64_t across = DivideUp(pitch, width), count = across * DivideUp(args.rows, height);
  if (args.joins) AdviseHugePages(args.whole, args.rows * pitch * bytes);
  ParallelFor(count, ThreadsFor(args.rows * pitch, context.threads), [&](int64_t at, int64_t end) {
    for (; at < end; ++at) {
      const int64_t row = at / across * height, first = at % across * width;
      int64_t start = 0;
      for (const Part& part : args.parts) {
        const int64_t begin = std::max(start, first), skipped = begin - start;
        const int64_t columns = std::min(start += part.width, first + width) - begin;
        const Output& out = args.joins ? args.whole : part.array;
        if (columns <= 0 || !out.wanted()) continue;
        const Patch whole{static_cast<char*>(args.whole.data) + (row * pitch + begin) * bytes,
                          pitch, 1};
        const Patch own{static_cast<char*>(part.array.data) + (row * part.width + skipped) * bytes,
                        part.width, 1};
        (out.adds() ? AdderOf(args.dtype) : MoverOf(args.dtype))(
            args.joins ? whole : own, args.joins ? own : whole, std::min(height, args.rows - row),
            columns);
      }
    }
  });
}

MXOP_CPU_KERNEL(StridedCopy);
MXOP_CPU_KERNEL(JoinOrSplit);

}  // namespace mxop
