#include "cpu/sweep/plan.h"

#include <numeric>

#include "core/visit.h"
#include "cpu/parallel.h"

namespace mxop::cpu {
namespace {

constexpr int64_t kTinyRun = 4;                 // elements
constexpr int64_t kTinyPlane = 256;             // elements, where a plane would be a panel
constexpr int64_t kShortRun = 256;              // elements
constexpr int64_t kManyRows = 16;               // enough to pay for setting up a line
constexpr int64_t kRunPanelBytes = 16384;       // two inputs of this size stay in L1
constexpr int64_t kStripBytes = 384 << 10;      // two inputs of this size stay in L2
constexpr int64_t kSmallPanelBytes = 96 << 10;  // two inputs of two panels stay in L2
constexpr int64_t kLargePanelBytes = 3 << 20;
constexpr int64_t kWideRow = 128;         // elements
constexpr int64_t kMinStripBytes = 1024;  // of each row
// With its input, a larger output would not still be in the cache when the next operator reads it.
constexpr int64_t kStreamingBytes = 12'000'000;
constexpr int64_t kSlabElements = 1 << 15;
constexpr int64_t kMaxPieces = 256;  // panels times slabs, where panels alone are fewer

// Each chunk has totals for every parameter, which must cost little beside the data.
constexpr int64_t kMaxChunks = 64;
constexpr int64_t kChunkChannels = 64;     // at least
constexpr int64_t kChunkTotals = 1 << 19;  // chunks times parameters, at most
constexpr int64_t kGammaBetaSumRows = 4;   // summed in registers for each visit to the totals

// The same channels in the same memory, with the longest possible contiguous pieces.
View Simplify(View view) {
  if (view.inner == 1 && view.planes > 1) return {1, 1, view.outer, view.channels()};
  if (view.planes == 1) return {1, 1, view.channel_size(), view.lanes};
  return view;
}

}  // namespace

Plan::Plan(const Operands& operands, int vector_lanes, bool has_sums, bool sums_by_parameter)
    : view_(Simplify(operands.view)),
      has_sums_(has_sums),
      panel_lanes_(view_.lanes),
      rows_(view_.channel_size()),
      stretch_rows_(view_.inner),
      row_stride_(view_.lanes) {
  const int64_t element_bytes = SizeOf(operands.dtype);
  const bool is_ragged = view_.lanes > 1 && view_.lanes != vector_lanes;
  const bool tiny_runs = view_.planes > 1 && plane_stride() <= (is_ragged ? kTinyPlane : kTinyRun);
  const bool long_runs = plane_stride() >= kSlabElements / 2;
  const bool weighted = operands.gamma_beta.gamma;  // so a vector must keep to one row or channel
  if (!weighted && (tiny_runs || (plane_stride() < kShortRun && view_.outer >= kManyRows))) {
    // Runs too short to read one by one: a line is several whole planes, and rows follow outer.
    panel_planes_ = DivideUp(view_.planes, DivideUp(view_.planes, kMaxWidth / plane_stride()));
    repeats_ = view_.inner;
    rows_ = stretch_rows_ = view_.outer;
    row_stride_ = outer_stride();
  } else if (view_.lanes == 1 || (view_.lanes == vector_lanes && !weighted)) {
    by_runs_ = true;
    // With no second pass nothing has to stay in cache, so only what is contiguous counts.
    const int64_t plane_bytes = (has_sums ? rows_ : view_.inner) * view_.lanes * element_bytes;
    panel_planes_ = std::clamp<int64_t>(kRunPanelBytes / plane_bytes, 1, kMaxWidth / view_.lanes);
    if (sums_by_parameter) {
      // Long rows miss L2 in any case, and so do their totals, which are then worth fewer visits.
      panel_planes_ =
          std::max(panel_planes_, long_runs ? 2 * kGammaBetaSumRows : kGammaBetaSumRows);
    }
    panel_planes_ = std::min(panel_planes_, view_.planes);
  } else {
    ChooseLines(vector_lanes, element_bytes, !weighted);
  }
  panels_ = DivideUp(view_.planes, panel_planes_) * strips_;
  if (sums_by_parameter) {
    const int64_t affordable = std::min(view_.channels() / kChunkChannels, kChunkTotals / rows_);
    chunk_panels_ = DivideUp(panels_, std::clamp<int64_t>(affordable, 1, kMaxChunks));
  }

  const int64_t panel_elements = view_.channel_size() * panel_planes_ * panel_lanes_;
  const int64_t most_slabs = DivideUp(kMaxPieces, chunks());
  const int64_t wanted_slabs = std::clamp<int64_t>(panel_elements / kSlabElements, 1, most_slabs);
  const bool whole_runs = by_runs_ && panel_planes_ > 1 && !long_runs;
  slab_rows_ =
      RoundUp(DivideUp(rows_, wanted_slabs), whole_runs ? view_.inner : 64 * rows_per_line_);
  slabs_ = DivideUp(rows_, slab_rows_);
  panel_bytes_ = panel_elements * element_bytes;
  if (has_sums && panels_ > 1 && panel_bytes_ <= kSmallPanelBytes) next_panel_ = PanelAt(1).offset;
  streaming_ = ShouldStream(operands);
}

// The way that keeps clearly more threads busy. In a tie, large panels are shared, because one of
// them may stay in L3 where one for each thread would not.
bool Plan::SharesSlabs(int threads) const {
  const int64_t steps_by_chunk = DivideUp(chunks(), threads) * slabs_;
  const int64_t steps_by_slab = DivideUp(slabs_, threads) * chunks();
  return steps_by_slab * 8 < steps_by_chunk * (panel_bytes_ < kLargePanelBytes ? 7 : 9);
}

bool Plan::ShouldStream(const Operands& operands) const {
  const Output out = operands.out;
  const int64_t element_bytes = SizeOf(operands.dtype);
  // An output that is also read is in the cache already.
  if (operands.reads_out() || view_.size() * element_bytes < kStreamingBytes) return false;
  const bool aligned = reinterpret_cast<uintptr_t>(out.data) % kCacheLine == 0;
  // Here a vector must start at the first lane, so it cannot be moved to a cache line's start.
  if (by_runs_ && view_.lanes > 1 && !aligned) return false;
  const int64_t piece = by_runs_ ? plane_stride() : panel_planes_ * repeats_ * panel_lanes_;
  const int64_t bytes = piece * element_bytes;
  return bytes >= 8 * kCacheLine || (aligned && bytes % kCacheLine == 0);
}

void Plan::ChooseLines(int vector_lanes, int64_t element_bytes, bool may_join) {
  const int64_t lanes = view_.lanes;
  if (lanes < kWideRow) {
    // Narrow rows are joined until a line is whole cache lines, and long enough to pay for its
    // loop.
    const int64_t unit = kCacheLine / element_bytes;
    const int64_t whole = unit / std::gcd(lanes, unit);
    for (const int vectors : {4, 16}) {
      const int64_t joined = RoundUp(DivideUp(vectors * vector_lanes, lanes), whole);
      if (may_join && joined * lanes <= kMaxWidth && view_.inner >= joined &&
          rows_ >= kManyRows * joined) {
        repeats_ = rows_per_line_ = joined;
      }
    }
    return;
  }
  // Wide rows are cut into strips that fit the cache. If none would, long lines read fastest.
  const int64_t fitting = kStripBytes / (rows_ * element_bytes);
  const int64_t widest =
      fitting * element_bytes < kMinStripBytes || fitting > kMaxWidth ? kMaxWidth : fitting;
  panel_lanes_ = std::min(lanes, RoundUp(DivideUp(lanes, DivideUp(lanes, widest)), 32));
  strips_ = DivideUp(lanes, panel_lanes_);
}

}  // namespace mxop::cpu
