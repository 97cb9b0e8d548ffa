// How the blocks and threads of a sweep share an array. src_cuda/backend/plan.cc chooses it.
//
// Memory is seen as lines, which are cut into packs of 16 bytes. There are two ways:
//
//   along    A line is one run of a channel. A fiber is all the packs of one channel.
//   across   Runs are single elements. A line is a row, and each lane of a pack is in another
//            channel. A fiber is the packs at one position of every row of a batch.
//
// A team of threads walks down one fiber, or one split of it. The fibers of a block are a tile.
#pragma once

#include "src_cuda/device/job.h"
#include "src_cuda/device/reduce.h"

namespace mxop::cuda {

struct Plan {
  bool across;
  bool aligned;  // packs move in one instruction; otherwise lanes are line_packs apart
  int fold;      // across: the rows that count as one line, so that it is a whole number of packs
  int64_t line;
  int64_t line_stride;
  Divisor line_packs;
  int least_lanes;       // in any pack
  int64_t fuller_packs;  // the first packs of a line, which have one lane more

  Teams teams;
  int64_t fibers;
  int64_t fiber_packs;
  int64_t split_packs;
  unsigned tiles;
  unsigned splits;
};

// The most packs that a thread adds up, which bounds the rounding error of a float32 sum.
inline constexpr int kMostSteps = 32;

// A channel, and which of the rows of a folded line it is seen in.
struct Column {
  int64_t channel;  // -1 if there is none
  int copy;
};

// One thread's way through the array.
template <class T, bool kAcross, bool kAligned>
class Walk {
 public:
  MXOP_DEVICE Walk(const Plan& plan, const Channels& channels, unsigned block)
      : plan_(plan),
        channels_(channels),
        first_fiber_(int64_t(block % plan.tiles) << plan.teams.count_bits()),
        split_(block / plan.tiles) {
    const int64_t fiber = first_fiber_ + plan.teams.team(), begin = split_ * plan.split_packs;
    first_pack_ = begin + plan.teams.member();
    const int64_t end = Min(plan.fiber_packs, begin + plan.split_packs);
    length_ = fiber < plan.fibers ? end - first_pack_ : 0;
    if constexpr (kAcross) {
      const auto [batch, position] = plan.line_packs.Divide(fiber);
      start_ = batch * channels.rows * channels.width.value();
      position_ = position;
    } else {
      start_ = fiber * plan.line;
    }
  }

  MXOP_DEVICE int64_t split() const { return split_; }
  MXOP_DEVICE bool Reaches(int step) const { return step * plan_.teams.size() < length_; }

  MXOP_DEVICE PackPlace<T, kAligned> At(int step) const {
    const int64_t pack = first_pack_ + step * plan_.teams.size();
    const auto [line, position] =
        kAcross ? Divisor::Result{pack, position_} : plan_.line_packs.Divide(pack);
    const int lanes = kAligned ? 1 : plan_.least_lanes + (position < plan_.fuller_packs);
    return {start_ + line * plan_.line_stride + position * (kAligned ? kPackLanes<T> : 1),
            plan_.line_packs.value(), Reaches(step) ? lanes : 0};
  }

  // The gamma and beta that the pack at this step meets. Lines must not be folded.
  MXOP_DEVICE Pack<T> GammaBetaAt(int step, const T* parameters) const {
    if constexpr (kAcross) {
      const T parameter = Reaches(step) ? parameters[first_pack_ + step * plan_.teams.size()] : T();
      Pack<T> pack;
      MXOP_UNROLL
      for (int lane = 0; lane < kPackLanes<T>; ++lane) pack.lanes[lane] = parameter;
      return pack;
    } else {
      PackPlace<T, kAligned> place = At(step);
      place.offset -= start_;
      return place.Load(parameters);
    }
  }

  // What any team of this block has in one lane of its packs.
  MXOP_DEVICE Column ColumnAt(int team, int lane) const {
    const int64_t fiber = first_fiber_ + team;
    if (fiber >= plan_.fibers) return {-1, 0};
    if (!kAcross) return {fiber, 0};
    const auto [batch, position] = plan_.line_packs.Divide(fiber);
    const int64_t in_line =
        kAligned ? position * kPackLanes<T> + lane : position + lane * plan_.line_packs.value();
    if (in_line >= plan_.line) return {-1, 0};
    const auto [copy, column] = channels_.width.Divide(in_line);
    return {batch * channels_.width.value() + column, int(copy)};
  }

 private:
  const Plan& plan_;
  const Channels& channels_;
  const int64_t first_fiber_;
  const int64_t split_;
  int64_t first_pack_;
  int64_t start_;
  int64_t position_ = 0;
  int length_;  // in packs, from first_pack_ to the end of the split
};

}  // namespace mxop::cuda
