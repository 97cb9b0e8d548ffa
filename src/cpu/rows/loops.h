// Makes the RowLoops of a formula. They know only the type of the arithmetic, and no dtype.
#pragma once

#include "cpu/math.h"
#include "cpu/rows/rows.h"

namespace mxop::cpu {

template <class A>
struct Largest {
  using V = Vec<A>;
  static constexpr A kNeutral = -std::numeric_limits<A>::infinity();
  V most = Broadcast(kNeutral);

  template <class W>
  static MXOP_INLINE W Join(W a, W b) {
    return a > b ? a : b;
  }
  MXOP_INLINE void Take(V value) { most = Join(most, value); }
  MXOP_INLINE V ByLane() const { return most; }
};

// Keeps what each addition loses, so the error does not grow with the length.
template <class A>
struct CompensatedSum {
  using V = Vec<A>;
  static constexpr A kNeutral = 0;
  V sum = {}, lost = {};

  template <class W>
  static MXOP_INLINE W Join(W a, W b) {
    return a + b;
  }
  MXOP_INLINE void Take(V value) {
    const V before = sum;
    sum += value;
    lost += value - (sum - before);
  }
  MXOP_INLINE V ByLane() const { return sum + lost; }
};

template <class Reducer, class V>
MXOP_INLINE auto JoinLanes(V value) {
  if constexpr (sizeof(V) == 2 * sizeof(value[0])) {
    return Reducer::Join(value[0], value[1]);
  } else if constexpr (sizeof(V) == 16) {
    value = Reducer::Join(value, __builtin_shuffle(value, decltype(value < value){2, 3, 0, 1}));
    return Reducer::Join(value, __builtin_shuffle(value, decltype(value < value){1, 0, 3, 2}))[0];
  } else {
    const auto halves = BitCast<Halves<V>>(value);
    return JoinLanes<Reducer>(Reducer::Join(halves.low, halves.high));
  }
}

template <class Formula, bool kContiguous>
class TileLoops {
  using A = typename Formula::Number;
  using V = Vec<A>;
  using Math = VectorMath<A>;

 public:
  static void Peak(const void* given, const Tile<A>& tile, A* peaks) {
    const Formula formula = *static_cast<const Formula*>(given);
    const A* x = tile.x;
    Reduce<Largest<A>>(tile, peaks, [&](int) MXOP_INLINE_LAMBDA {
      return [&](int64_t i, auto extent)
                 MXOP_INLINE_LAMBDA { return formula.Key(Load<A>(x + i, extent)); };
    });
  }

  static void Sum(const void* given, const Tile<A>& shared, const A* peaks, A* sums) {
    const Formula formula = *static_cast<const Formula*>(given);
    const Tile<A> tile = shared;
    Reduce<CompensatedSum<A>>(tile, sums, [&](int row) MXOP_INLINE_LAMBDA {
      return [&, peak = PeakOf(peaks, row), terms = TermsOf(tile, row)](int64_t i, auto extent)
                 MXOP_INLINE_LAMBDA {
                   Fetch(tile.next, tile.next.x, i);
                   if (Formula::kInputs == 1 && !tile.streams) Fetch(tile.next, tile.next.out, i);
                   const V term = formula.template Term<Math>(Load<A>(tile.x + i, extent),
                                                              Load<A>(tile.dy + i, extent), peak);
                   if constexpr (Formula::kMapsTerms) Store<A>(terms + i, term, extent);
                   return term;
                 };
    });
  }

  static void Solve(const void* given, int rows, A* values) {
    const Formula formula = *static_cast<const Formula*>(given);
    for (int row = 0; row < rows; row += kLanes<A>) {
      Store<A>(values + row, formula.template Factor<Math>(Load<A>(values + row)));
    }
  }

  static void Map(const void* given, const Tile<A>& shared, const A* peaks, const A* factors) {
    const Formula formula = *static_cast<const Formula*>(given);
    const Tile<A> tile = shared;
    const auto mapper = [&](int row) MXOP_INLINE_LAMBDA {
      const A* x = Formula::kMapsTerms ? TermsOf(tile, row) : tile.x;
      return [&, x, peak = PeakOf(peaks, row), factor = OfRow(factors, row)](int64_t i, auto extent)
                 MXOP_INLINE_LAMBDA {
                   if constexpr (Formula::kInputs == 2) Fetch(tile.next, tile.next.dy, i);
                   const V result = formula.template Of<Math>(
                       Load<A>(x + i, extent), Load<A>(tile.dy + i, extent), peak, factor);
                   if (!Formula::kMapsTerms && tile.streams)
                     return StoreNontemporal<A>(tile.out + i, result);
                   if constexpr (Formula::kInputs == 2) Fetch(tile.next, tile.next.out, i);
                   Store<A>(tile.out + i, result, extent);
                 };
    };
    if constexpr (kContiguous) {
      for (int row = 0; row < tile.rows; ++row) {
        ForEachVector<A>(tile.length,
                         [&, map = mapper(row)](int64_t i, auto extent)
                             MXOP_INLINE_LAMBDA { map(row * tile.stride + i, extent); });
      }
    } else {
      for (int64_t i = 0; i < tile.length; ++i) {
        ForEachVector<A>(tile.rows, [&](int row, auto extent) MXOP_INLINE_LAMBDA {
          mapper(row)(i * tile.stride + row, extent);
        });
      }
    }
  }

 private:
  // A prefetch never faults, so the index may lie past the end.
  static MXOP_INLINE void Fetch(const NextTile& next, uintptr_t array, int64_t index) {
    __builtin_prefetch(reinterpret_cast<const void*>(array + index * next.element_bytes), 0, 2);
  }

  static MXOP_INLINE A* TermsOf(const Tile<A>& tile, int row) {
    return kContiguous ? tile.terms + row * tile.term_padding : tile.terms;
  }

  static MXOP_INLINE V OfRow(const A* values, int row) {
    return kContiguous ? Broadcast(values[row]) : Load<A>(values + row);
  }

  static MXOP_INLINE V PeakOf(const A* peaks, int row) {
    return Formula::kHasPeak ? OfRow(peaks, row) : V{};
  }

  // Takes `count` vectors, which are `step` apart.
  template <class Reducer, class Value>
  static MXOP_INLINE void Fold(Reducer& reducer, int64_t i, int64_t step, int count, Value value) {
    for (; count >= 4; count -= 4, i += 4 * step) {
      const V a = value(i), b = value(i + step), c = value(i + 2 * step), d = value(i + 3 * step);
      reducer.Take(Reducer::Join(Reducer::Join(a, b), Reducer::Join(c, d)));
    }
#pragma GCC unroll 1
    for (; count > 0; --count, i += step) reducer.Take(value(i));
  }

  // reader(row) gives a function from an index and an extent to what is reduced.
  template <class Reducer, class Reader>
  static MXOP_INLINE void Reduce(const Tile<A>& tile, A* results, Reader&& reader) {
    const int64_t stride = tile.stride;
    const int rows = tile.rows, length = tile.length;
    if constexpr (kContiguous) {
      const int vectors = length / kLanes<A>, rest = length % kLanes<A>;
      for (int row = 0; row < rows; ++row) {
        Reducer reducer;
        const auto read = reader(row);
        Fold(reducer, row * stride, kLanes<A>, vectors,
             [&](int64_t i) MXOP_INLINE_LAMBDA { return read(i, Whole()); });
        if (rest) {
          const V last = read(row * stride + length - rest, Part{rest});
          reducer.Take(FirstLanes<V>(rest) ? last : Broadcast(Reducer::kNeutral));
        }
        results[row] = JoinLanes<Reducer>(reducer.ByLane());
      }
    } else {
      ForEachVector<A>(rows, [&](int row, auto extent) MXOP_INLINE_LAMBDA {
        Reducer reducer;
        const auto read = reader(row);
        if constexpr (std::is_same_v<decltype(extent), Whole>) {
          Fold(reducer, row, stride, length,
               [&](int64_t i) MXOP_INLINE_LAMBDA { return read(i, extent); });
        } else {
          for (int64_t i = 0; i < length; ++i) reducer.Take(read(row + i * stride, extent));
        }
        Store<A>(results + row, reducer.ByLane());
      });
    }
  }
};

template <class Formula>
RowLoops<typename Formula::Number> RowLoopsOf(const Formula& formula) {
  using Interleaved = TileLoops<Formula, false>;
  using Contiguous = TileLoops<Formula, true>;
  RowLoops<typename Formula::Number> loops{Formula::kInputs == 2,
                                           Formula::kMapsTerms,
                                           formula.Padding(),
                                           {},
                                           {Interleaved::Sum, Contiguous::Sum},
                                           Contiguous::Solve,
                                           {Interleaved::Map, Contiguous::Map}};
  if constexpr (Formula::kHasPeak)
    loops.peak[0] = Interleaved::Peak, loops.peak[1] = Contiguous::Peak;
  return loops;
}

}  // namespace mxop::cpu
