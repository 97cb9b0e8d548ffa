// Runs a formula of core/rows.h. A team of threads holds a row in its registers, so the row is read
// once. A longer one is split, and then its peak, its sum and its map each take a launch.
#pragma once

#include <cmath>

#include "core/rows.h"
#include "src_cuda/device/any_float.h"
#include "src_cuda/device/divisor.h"
#include "src_cuda/device/reduce.h"

namespace mxop::cuda {

inline constexpr int kHeld = 16;  // the elements of each input that a thread holds

struct RowPlan {
  Teams teams;
  Divisor lanes;
  Divisor splits;
};

enum class RowStage { kWhole, kPeak, kSum, kMap };

struct ScalarMath {
  template <class A>
  static MXOP_DEVICE A Exp(A value) {
    return std::exp(value);
  }
  template <class A>
  static MXOP_DEVICE A Log(A value) {
    return std::log(value);
  }
};

// Its sum is the larger of two, so that Teams can find a peak.
template <class A>
struct Peak {
  A value;

  MXOP_DEVICE void operator+=(Peak other) { value = other.value > value ? other.value : value; }
};

// Every thread must call this, at most once for each type.
template <class V>
MXOP_DEVICE V TeamSum(const Teams& teams, V value) {
  __shared__ V cells[1][kBlock];
  V values[1] = {value};
  teams.Deposit(values, cells);
  __syncthreads();
  return teams.Collect(cells[0], teams.team());
}

// For split rows: the result of each split, and then of each row.
template <class A>
struct RowPartials {
  A* of_splits;
  A* peaks;
  A* sums;
};

template <class Formula>
struct Rows {
  using A = typename Formula::Number;

  RowOperands operands;
  RowPlan plan;
  RowStage stage;
  RowPartials<A> partials;
  Formula formula;

  MXOP_DEVICE void operator()() const {
    const Place place = Locate();
    A x[kHeld], dy[kHeld] = {};
    Load(operands.arrays.x, place, formula.Padding(), x);
    if constexpr (Formula::kInputs == 2) Load(operands.arrays.dy, place, 0, dy);

    A peak = 0;
    if constexpr (Formula::kHasPeak) {
      if (stage == RowStage::kWhole || stage == RowStage::kPeak) {
        Peak<A> most{formula.Key(x[0])};
        MXOP_UNROLL
        for (int k = 1; k < kHeld; ++k) most += Peak<A>{formula.Key(x[k])};
        peak = TeamSum(plan.teams, most).value;
        if (stage == RowStage::kPeak) return Publish(place, peak);
      } else if (place.has_row) {
        peak = partials.peaks[place.row];
      }
    }

    A sum = 0;
    if (stage != RowStage::kMap || Formula::kMapsTerms) {
      A pairs[4] = {};
      MXOP_UNROLL
      for (int k = 0; k < kHeld; ++k) {
        const A term = formula.template Term<ScalarMath>(x[k], dy[k], peak);
        pairs[k % 4] += term;
        if constexpr (Formula::kMapsTerms) x[k] = term;
      }
      sum = (pairs[0] + pairs[1]) + (pairs[2] + pairs[3]);
    }
    if (stage != RowStage::kMap) {
      sum = TeamSum(plan.teams, sum);
      if (stage == RowStage::kSum) return Publish(place, sum);
    } else if (place.has_row) {
      sum = partials.sums[place.row];
    }

    const A factor = formula.template Factor<ScalarMath>(sum);
    MXOP_UNROLL
    for (int k = 0; k < kHeld; ++k) {
      x[k] = k < place.counted ? formula.template Of<ScalarMath>(x[k], dy[k], peak, factor) : 0;
    }
    Store(x, place);
  }

 private:
  // Of the elements that this thread holds.
  struct Place {
    int64_t row;
    int64_t split;
    bool has_row;
    int64_t offset;
    int64_t step;
    int present;  // in the array
    int counted;  // within the row's length
  };

  MXOP_DEVICE Place Locate() const {
    const View& view = operands.arrays.view;
    const auto tile = plan.splits.Divide(blockIdx.x);
    const int members = plan.teams.size();
    const int64_t row = tile.quotient * plan.teams.count() + plan.teams.team();
    const int64_t first = tile.remainder * members * kHeld + plan.teams.member();
    Place place{row, tile.remainder, row < view.channels(), 0, members * view.lanes, 0, 0};
    if (!place.has_row) return place;
    const auto plane = plan.lanes.Divide(row);
    place.offset = (plane.quotient * view.inner + first) * view.lanes + plane.remainder;
    const auto before = [&](int64_t end) {
      return end > first ? (int(Min<int64_t>(end - first, members * kHeld)) - 1) / members + 1 : 0;
    };
    place.present = before(view.inner);
    place.counted = before(operands.lengths.At(row, view.inner));
    return place;
  }

  MXOP_DEVICE void Load(const void* array, const Place& place, A padding, A (&to)[kHeld]) const {
    VisitAnyFloat(operands.arrays.dtype, [&](auto element) {
      const auto* from = static_cast<const decltype(element)*>(array) + place.offset;
      MXOP_UNROLL
      for (int k = 0; k < kHeld; ++k) {
        to[k] = k < place.counted ? Convert<A>(from[k * place.step]) : padding;
      }
    });
  }

  MXOP_DEVICE void Store(const A (&values)[kHeld], const Place& place) const {
    const Output& out = operands.arrays.out;
    VisitAnyFloat(operands.out_dtype, [&](auto element) {
      auto* to = static_cast<decltype(element)*>(out.data) + place.offset;
      MXOP_UNROLL
      for (int k = 0; k < kHeld; ++k) {
        if (k < place.present) Put(to[k * place.step], values[k], out.adds());
      }
    });
  }

  MXOP_DEVICE void Publish(const Place& place, A value) const {
    if (!place.has_row || plan.teams.member() != 0) return;
    partials.of_splits[place.split * operands.arrays.view.channels() + place.row] = value;
  }
};

// From the peaks or the sums of the splits to those of the rows.
template <class A>
struct MergeRowSplits {
  Teams teams;
  int64_t rows;
  int64_t splits;
  bool of_peaks;
  RowPartials<A> partials;

  MXOP_DEVICE void operator()() const {
    const int64_t row = int64_t(blockIdx.x) * teams.count() + teams.team();
    Peak<A> most{row < rows ? partials.of_splits[row] : 0};
    double sum = 0;
    for (int64_t split = teams.member(); row < rows && split < splits; split += teams.size()) {
      const A value = partials.of_splits[split * rows + row];
      most += Peak<A>{value};
      sum += value;
    }
    const A merged = of_peaks ? TeamSum(teams, most).value : A(TeamSum(teams, sum));
    if (row < rows && teams.member() == 0)
      (of_peaks ? partials.peaks : partials.sums)[row] = merged;
  }
};

}  // namespace mxop::cuda
