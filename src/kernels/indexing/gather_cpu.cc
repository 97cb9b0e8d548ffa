#include "kernels/indexing/gather.h"

#include <algorithm>
#include <cmath>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

// A place costs about as much as this many elements of a row.
constexpr int64_t kElementsPerPlace = 8;

// NaN counts as far below zero.
template <class T>
int64_t IndexOf(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    constexpr double kFar = 0x1p62;
    const double index = Convert<double>(value);
    return index > -kFar ? std::min(index, kFar) : -kFar;
  }
}

int64_t PlaceOutside(int64_t index, int64_t length, Outside outside) {
  if (length == 0 || outside == Outside::kSkip || outside == Outside::kRefuse) return kNowhere;
  if (outside == Outside::kClip) return index < 0 ? 0 : length - 1;
  if (outside == Outside::kWrap) return (index % length + length) % length;
  return index < 0 && index >= -length ? index + length : kNowhere;
}

// The longest stretch of columns that lie side by side in the table too, as inside padding.
Range LongestRun(const Selection::Axis& columns) {
  if (!columns.places) return {0, columns.count};
  Range longest{0, 0};
  for (int64_t begin = 0, end; begin < columns.count; begin = end) {
    if (end = begin + 1; columns.places[begin] == kNowhere) continue;
    while (end < columns.count && columns.places[end] == columns.places[end - 1] + 1) ++end;
    if (end - begin > longest.size()) longest = {begin, end};
  }
  return longest;
}

template <bool kAdds, class To, class From>
MXOP_INLINE void Put(To& slot, From value) {
  if constexpr (kAdds && !std::is_integral_v<To>) {
    slot = Convert<To>(Convert<Compute<To>>(slot) + Convert<Compute<To>>(value));
  } else {
    slot = kAdds ? To(slot + value) : value;
  }
}

template <bool kAdds, class To, class From>
MXOP_INLINE void PutRun(To* __restrict to, const From* __restrict from, int64_t count) {
  if constexpr (std::is_same_v<To, float>) {
    ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      const Vec<float> values = Load<float>(from + i, extent);
      Store<float>(to + i, kAdds ? Load<float>(to + i, extent) + values : values, extent);
    });
  } else {
    for (int64_t i = 0; i < count; ++i) Put<kAdds>(to[i], from[i]);
  }
}

template <class T, bool kAdds>
void GatherAs(const Gather::Args& args, T fill, int threads) {
  const auto [outer, rows, columns] = args.selection;
  const Range run = LongestRun(columns);
  ParallelFor(
      outer * rows.count, threads,
      [&, run, fill, rows = rows, columns = columns](int64_t at, int64_t end) {
        const T* table =
            static_cast<const T*>(args.table) + at / rows.count * rows.length * columns.length;
        T* to = static_cast<T*>(args.dense.data) + at * columns.count;
        for (int64_t row = at % rows.count; at < end; ++at, ++row, to += columns.count) {
          if (row == rows.count) row = 0, table += rows.length * columns.length;
          const int64_t place = rows.places ? rows.places[row] : row;
          if (place == kNowhere) {
            for (int64_t i = 0; i < columns.count; ++i) Put<kAdds>(to[i], fill);
            continue;
          }
          const T* const from = table + place * columns.length;
          if (!columns.places) {
            columns.count == 1 ? Put<kAdds>(*to, *from) : PutRun<kAdds>(to, from, columns.count);
            continue;
          }
          if (run.size())
            PutRun<kAdds>(to + run.begin, from + columns.places[run.begin], run.size());
          for (const Range rest : {Range{0, run.begin}, Range{run.end, columns.count}}) {
            for (int64_t i = rest.begin; i < rest.end; ++i)
              Put<kAdds>(to[i], columns.places[i] == kNowhere ? fill : from[columns.places[i]]);
          }
        }
      });
}

// Serves the places that lie in a band of the table's rows, which starts at `band`.
template <bool kAdds, class To, class T>
void ScatterToBand(const Selection& selection, Range run, const T* dense, To* band, Range own) {
  const auto [outer, rows, columns] = selection;
  const Range all = rows.places ? Range{0, rows.count} : own;
  for (int64_t row = all.begin; row < all.end; ++row) {
    const int64_t place = rows.places ? rows.places[row] : row;
    if (place < own.begin || place >= own.end) continue;
    const T* const from = dense + row * columns.count;
    To* const to = band + (place - own.begin) * columns.length;
    if (!columns.places) {
      columns.count == 1 ? Put<kAdds>(*to, *from) : PutRun<kAdds>(to, from, columns.count);
      continue;
    }
    const auto put_each = [&, places = columns.places](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        if (places[i] != kNowhere) Put<kAdds>(to[places[i]], from[i]);
      }
    };
    put_each(0, run.begin);
    if (run.size()) PutRun<kAdds>(to + columns.places[run.begin], from + run.begin, run.size());
    put_each(run.end, columns.count);
  }
}

// Each task owns a band of the table, and looks through all the places for those in it. Small
// bands stay in the cache from their zeros to their sums, but each costs another look.
template <class T, bool kAdds>
void ScatterAs(const Scatter::Args& args, cpu::Context& context, int threads) {
  constexpr int64_t kBandElements = 1 << 16;
  const Selection& selection = args.selection;
  const int64_t length = selection.rows.length, width = selection.columns.length;
  const int64_t plane = length * width, dense_plane = selection.dense_size() / selection.outer;
  const int64_t affordable = selection.rows.places && !kIs16Bit<T>
                                 ? plane / (4 * kElementsPerPlace * selection.rows.count + 1)
                                 : length;
  const int64_t shares = DivideUp(threads, selection.outer);
  const int64_t wanted = RoundUp(std::min(plane / kBandElements, affordable) + 1, shares);
  const int64_t bands = std::min(length, wanted), most = DivideUp(length, bands) * width;
  float* const scratch = kIs16Bit<T> ? context.Allocate<float>(threads * most) : nullptr;
  const Range run = LongestRun(selection.columns);
  ForEachTask(selection.outer * bands, threads, [&](int64_t task, int thread) {
    const Range own = Range::Part(length, bands, task % bands);
    const int64_t size = own.size() * width;
    const T* const dense = static_cast<const T*>(args.dense) + task / bands * dense_plane;
    T* const band = static_cast<T*>(args.table.data) + task / bands * plane + own.begin * width;
    if (!args.table.adds()) std::memset(band, 0, size * sizeof(T));
    if constexpr (kIs16Bit<T>) {
      float* const sums = scratch + thread * most;
      PutRun<false>(sums, band, size);
      ScatterToBand<true>(selection, run, dense, sums, own);
      ForEachVector<float>(size, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
        Store<float>(band + i, Load<float>(sums + i, extent), extent);
      });
    } else {
      ScatterToBand<kAdds>(selection, run, dense, band, own);
    }
  });
}

// Gives a type that moves the dtype's bits, and one that also adds it. Four bytes move as a float.
template <class Visitor>
void VisitBits(DType dtype, Visitor&& visit) {
  const int bytes = SizeOf(dtype);
  bytes == 4   ? visit(float())
  : bytes == 8 ? visit(uint64_t())
  : bytes == 2 ? visit(uint16_t())
               : visit(uint8_t());
}

template <class Visitor>
void VisitAddable(DType dtype, Visitor&& visit) {
  if (IsFloat(dtype)) return VisitFloat(dtype, visit);
  const int bytes = SizeOf(dtype);
  bytes == 4 ? visit(uint32_t()) : bytes == 8 ? visit(uint64_t()) : visit(uint8_t());
}

int ThreadsForSelection(const Selection& selection, int64_t zeros, int threads) {
  const int64_t rows = selection.outer * selection.rows.count;
  return ThreadsFor(zeros + selection.dense_size() + rows * kElementsPerPlace, threads);
}

}  // namespace

void FindPlaces::Run(const Args& args, cpu::Context& context) {
  std::atomic<bool> has_nowhere = false;
  VisitNumber(args.dtype, [&](auto element) {
    const auto* const indices = static_cast<const decltype(element)*>(args.indices);
    ParallelFor(args.count, ThreadsFor(args.count, context.threads),
                [&, args](int64_t i, int64_t end) {
                  for (; i < end; ++i) {
                    int64_t place = IndexOf(indices[i]);
                    if (uint64_t(place) >= uint64_t(args.length)) {
                      place = PlaceOutside(place, args.length, args.outside);
                      if (place == kNowhere) has_nowhere.store(true, std::memory_order_relaxed);
                    }
                    const bool follows = args.follows && place != kNowhere;
                    args.places[i] = follows ? args.places[i] * args.length + place : place;
                  }
                });
  });
  *args.refused = has_nowhere && args.outside != Outside::kSkip
                      ? std::find(args.places, args.places + args.count, kNowhere) - args.places
                      : kNowhere;
}

void Gather::Run(const Args& args, cpu::Context& context) {
  const int64_t size = args.selection.dense_size();
  if (size == 0 || !args.dense.wanted()) return;
  AdviseHugePages(args.dense, size * SizeOf(args.dtype));
  const int threads = ThreadsForSelection(args.selection, 0, context.threads);
  const auto gather = [&](auto element, auto adds) {
    VisitNumber(args.dtype, [&](auto own) {
      const auto fill = Convert<decltype(own)>(args.fill);
      std::memcpy(&element, &fill, std::min(sizeof element, sizeof fill));
    });
    GatherAs<decltype(element), adds>(args, element, threads);
  };
  args.dense.adds() ? VisitAddable(args.dtype, [&](auto each) { gather(each, std::true_type()); })
                    : VisitBits(args.dtype, [&](auto each) { gather(each, std::false_type()); });
}

void Scatter::Run(const Args& args, cpu::Context& context) {
  const int64_t size = args.selection.table_size();
  if (size == 0 || !args.table.wanted()) return;
  AdviseHugePages(args.table, size * SizeOf(args.dtype));
  const int threads =
      ThreadsForSelection(args.selection, args.table.adds() ? 0 : size, context.threads);
  const auto scatter = [&](auto element, auto adds) {
    ScatterAs<decltype(element), adds>(args, context, threads);
  };
  args.sums ? VisitAddable(args.dtype, [&](auto each) { scatter(each, std::true_type()); })
            : VisitBits(args.dtype, [&](auto each) { scatter(each, std::false_type()); });
}

MXOP_CPU_KERNEL(FindPlaces);
MXOP_CPU_KERNEL(Gather);
MXOP_CPU_KERNEL(Scatter);

}  // namespace mxop
