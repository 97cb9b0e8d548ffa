// The build fuses no multiplication with a sum here, so that a box at the threshold fares as in
// stock.
#include "kernels/image/detection.h"

#include <cfloat>
#include <cmath>

#include "cpu/huge_pages.h"
#include "cpu/planes.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

// Calls visit(pixel, weight) for the taps of a bin.
template <class A, class Visitor>
MXOP_INLINE void ForEachTap(const AlignRegions::Args& args, const AlignRegions::Region& region,
                            int64_t row, int64_t column, Visitor&& visit) {
  const int64_t *rows = &args.starts[region.bins + row],
                *columns = &args.starts[region.bins + args.pooled.height + column];
  const AlignRegions::Tap* const taps = args.taps.data();
  for (const auto* down = taps + rows[0]; down < taps + rows[1]; ++down) {
    const int64_t first = down->input * args.map.width;
    for (const auto* across = taps + columns[0]; across < taps + columns[1]; ++across)
      visit(first + across->input, A(down->weight * across->weight));
  }
}

// Calls visit(region's number, region) for those of an image. Image 0 also gets the padding.
template <class Visitor>
void ForEachRegion(const AlignRegions::Args& args, int64_t image, Visitor&& visit) {
  for (size_t k = 0; k < args.regions.size(); ++k) {
    const int64_t own = args.regions[k].image;
    if (own == image || (own < 0 && image == 0 && !args.is_backward)) visit(k, args.regions[k]);
  }
}

void AlignVectors(const AlignRegions::Args& args, cpu::Context& context, int threads) {
  const Image &map = args.map, &pooled = args.pooled;
  const Grouping grouping = Grouping::Whole(map.channels);
  const int64_t each = map.pixels() + pooled.pixels();
  Pixel* const scratch = context.Allocate<Pixel>(threads * each);
  ForEachTask(map.batch * grouping.vectors(), threads, [&](int64_t task, int thread) {
    const int64_t image = task / grouping.vectors(), vector = task % grouping.vectors();
    const Plane plane(map, grouping, image, vector);
    Pixel *const whole = scratch + thread * each, *const bins = whole + map.pixels();
    const Pixel* const x = args.is_backward ? nullptr : plane.Read(0, map.pixels(), whole);
    if (args.is_backward) std::fill_n(whole, map.pixels(), Pixel{});
    ForEachRegion(args, image, [&](int64_t number, const AlignRegions::Region& region) {
      const Plane own(pooled, grouping, number, vector);
      const Pixel* dy = args.is_backward ? own.Read(0, pooled.pixels(), bins) : nullptr;
      for (int64_t row = 0, bin = 0; row < pooled.height; ++row) {
        for (int64_t column = 0; column < pooled.width; ++column, ++bin) {
          Pixel sum = dy ? dy[bin] : Pixel{};
          if (dy) {
            ForEachTap<float>(args, region, row, column,
                              [&](int64_t at, float weight) { whole[at] += weight * sum; });
            continue;
          }
          ForEachTap<float>(args, region, row, column,
                            [&](int64_t at, float weight) { sum += weight * x[at]; });
          bins[bin] = sum;
        }
      }
      if (!dy) own.Write(0, pooled.pixels(), bins);
    });
    if (args.is_backward) plane.Write(0, map.pixels(), whole);
  });
}

// One channel of the map at a time, where it lies.
template <class T>
void AlignScalars(const AlignRegions::Args& args, cpu::Context& context, int threads) {
  using A = Compute<T>;
  const Image &map = args.map, &pooled = args.pooled;
  const int64_t bins = pooled.pixels(), per_task = args.has_channel_per_bin ? 1 : bins;
  A* const scratch = context.Allocate<A>(args.is_backward * threads * map.pixels());
  ForEachTask(map.batch * map.channels, threads, [&](int64_t task, int thread) {
    const int64_t image = task / map.channels, channel = task % map.channels;
    T* const plane = reinterpret_cast<T*>(map.data) + (task - channel % map.block) * map.pixels() +
                     channel % map.block;
    A* const sums = scratch + args.is_backward * thread * map.pixels();
    for (int64_t i = 0; args.is_backward && i < map.pixels(); ++i)
      sums[i] = map.adds ? Convert<A>(plane[i]) : 0;
    const int64_t first = channel * per_task,
                  end = std::min(first + per_task, pooled.channels * bins);
    ForEachRegion(args, image, [&](int64_t number, const AlignRegions::Region& region) {
      T* const own = reinterpret_cast<T*>(pooled.data) + number * pooled.channels * bins;
      int64_t row = first % bins / pooled.width, column = first % pooled.width;
      for (int64_t bin = first; bin < end; ++bin, ++column) {
        if (column == pooled.width) column = 0, ++row;
        A sum = args.is_backward || pooled.adds ? Convert<A>(own[bin]) : 0;
        if (args.is_backward) {
          ForEachTap<A>(args, region, row, column,
                        [&](int64_t at, A weight) { sums[at] += weight * sum; });
          continue;
        }
        ForEachTap<A>(args, region, row, column, [&](int64_t at, A weight) {
          sum += weight * Convert<A>(plane[at * map.block]);
        });
        own[bin] = Convert<T>(sum);
      }
    });
    for (int64_t i = 0; args.is_backward && i < map.pixels(); ++i) plane[i] = Convert<T>(sums[i]);
  });
}

template <class T>
void SuppressInBatch(const SuppressBoxes::Args& args, int64_t index, std::pair<T, int32_t>* order,
                     T* scratch) {
  using V = Vec<T>;
  const T* const boxes = static_cast<const T*>(args.boxes) + index * args.count * args.width;
  int64_t valid = 0;
  for (int64_t i = 0; i < args.count; ++i) {
    const T* const box = boxes + i * args.width;
    order[valid] = {-box[args.score], i};
    valid += box[args.score] > args.least_score &&
             (args.label < 0 || box[args.label] != args.background);
  }
  const int64_t count = std::min(valid, args.most);
  std::nth_element(order, order + count, order + valid);
  std::sort(order, order + count);

  // Those that are kept, a vector of each of these at a time.
  enum { kLeft, kTop, kRight, kBottom, kArea, kLabel, kFields };
  V* const others = reinterpret_cast<V*>(scratch);
  int64_t* const kept = args.kept + index * args.count;
  int64_t size = 0;
  for (int64_t i = 0; i < count; ++i) {
    const T *const box = boxes + order[i].second * args.width, *const at = box + args.corners;
    const T width = args.has_centres ? at[2] : at[2] - at[0],
            height = args.has_centres ? at[3] : at[3] - at[1];
    T own[kFields] = {at[0],
                      at[1],
                      at[2],
                      at[3],
                      width < 0 || height < 0 ? 0 : width * height,
                      args.label < 0 || args.across_labels ? 0 : std::trunc(box[args.label])};
    for (int k = 0; args.has_centres && k < 2; ++k)
      own[kLeft + k] = at[k] - at[2 + k] / 2, own[kRight + k] = at[k] + at[2 + k] / 2;
    bool overlaps = false;
    for (int64_t first = 0; first < size && !overlaps; first += kLanes<T>) {
      const V* const other = others + first / kLanes<T> * kFields;
      const auto shared = [&](int low, int high) MXOP_INLINE_LAMBDA {
        const V length = (other[high] < own[high] ? other[high] : Broadcast(own[high])) -
                         (other[low] > own[low] ? other[low] : Broadcast(own[low]));
        return length > 0 ? length : V{};
      };
      const V both = shared(kLeft, kRight) * shared(kTop, kBottom);
      const V overlap = both / (other[kArea] + own[kArea] - both);
      overlaps = AnyLane((overlap > T(args.most_overlap)) & (other[kLabel] == own[kLabel]));
    }
    if (overlaps) continue;
    V* const last = others + size / kLanes<T> * kFields;
    if (size % kLanes<T> == 0) std::fill_n(last, kFields, Broadcast<T>(NAN));
    for (int k = 0; k < kFields; ++k) last[k][size % kLanes<T>] = own[k];
    kept[size++] = index * args.count + order[i].second;
  }
  std::fill(kept + size, kept + args.count, -1);
}

template <class T>
void Suppress(const SuppressBoxes::Args& args, cpu::Context& context) {
  const int users =
      std::min<int64_t>(args.batch, ThreadsFor(64 * args.batch * args.count, context.threads));
  const int64_t each = 6 * RoundUp(std::min(args.most, args.count), kLanes<T>);
  auto* const orders = context.Allocate<std::pair<T, int32_t>>(users * args.count);
  T* const scratch = context.Allocate<T>(users * each);
  ParallelFor(users, context.threads, [&](int64_t user, int64_t) {
    for (int64_t index = user; index < args.batch; index += users)
      SuppressInBatch(args, index, orders + user * args.count, scratch + user * each);
  });
}

}  // namespace

void AlignRegions::Run(const Args& args, cpu::Context& context) {
  const int threads =
      ThreadsFor(4 * args.pooled.size() + args.is_backward * args.map.size(), context.threads);
  AdviseHugePages(args.is_backward ? args.map : args.pooled);
  // Vectors need all of the map turned round, which a few bins do not repay, nor a few channels.
  const bool takes_vectors = args.dtype == DType::kFloat32 && !args.has_channel_per_bin &&
                             args.map.channels >= kPixelLanes / 2 &&
                             (args.map.block > 1 || 32 * args.pooled.size() > args.map.size());
  if (takes_vectors) return AlignVectors(args, context, threads);
  VisitFloat(args.dtype, [&](auto each) { AlignScalars<decltype(each)>(args, context, threads); });
}

void PoolRegions::Run(const Args& args, cpu::Context& context) {
  const Image &map = args.map, &pooled = args.pooled;
  Image sources = pooled;  // its bits only move
  sources.data = reinterpret_cast<float*>(args.sources), sources.adds = false;
  const Grouping grouping = Grouping::Whole(map.channels);
  const int threads =
      ThreadsFor(8 * pooled.batch * pooled.channels * pooled.pixels(), context.threads);
  const int64_t each = map.pixels() + 2 * pooled.pixels();
  Pixel* const scratch = context.Allocate<Pixel>(threads * each);
  ForEachTask(map.batch * grouping.vectors(), threads, [&](int64_t task, int thread) {
    const int64_t image = task / grouping.vectors(), vector = task % grouping.vectors();
    Pixel *const bins = scratch + thread * each, *const places = bins + pooled.pixels();
    const Pixel* const x =
        Plane(map, grouping, image, vector).Read(0, map.pixels(), places + pooled.pixels());
    Bits32 planes;
    for (int lane = 0; lane < kPixelLanes; ++lane)
      planes[lane] = (image * map.channels + vector * kPixelLanes + lane) * map.pixels();
    for (int64_t region = 0; region < pooled.batch; ++region) {
      if (args.images[region] != image) continue;
      const Span* const spans = args.spans + region * (pooled.height + pooled.width);
      for (int64_t row = 0, bin = 0; row < pooled.height; ++row) {
        for (int64_t column = 0; column < pooled.width; ++column, ++bin) {
          const Span down = spans[row], across = spans[pooled.height + column];
          Pixel largest =
              Broadcast(down.begin < down.end && across.begin < across.end ? -FLT_MAX : 0);
          Bits32 source = ~Bits32{};
          for (int64_t first = down.begin * map.width; first < down.end * map.width;
               first += map.width) {
            for (int64_t at = first + across.begin; at < first + across.end; ++at) {
              source = x[at] > largest ? planes + uint32_t(at) : source;
              largest = x[at] > largest ? x[at] : largest;
            }
          }
          bins[bin] = largest, places[bin] = Pixel(source);
        }
      }
      Plane(pooled, grouping, region, vector).Write(0, pooled.pixels(), bins);
      Plane(sources, grouping, region, vector).Write(0, pooled.pixels(), places);
    }
  });
}

void SuppressBoxes::Run(const Args& args, cpu::Context& context) {
  args.dtype == DType::kFloat32 ? Suppress<float>(args, context) : Suppress<double>(args, context);
}

MXOP_CPU_KERNEL(AlignRegions);
MXOP_CPU_KERNEL(PoolRegions);
MXOP_CPU_KERNEL(SuppressBoxes);

}  // namespace mxop
