#include "src_cuda/backend/plan.h"

#include <algorithm>
#include <numeric>

namespace mxop::cuda {
namespace {

constexpr int64_t kFullGrid = 1024;  // blocks that fill the largest devices
constexpr int64_t kFairGrid = 256;   // so many blocks are not worth two more launches to add to
constexpr int64_t kBurstSteps = 4;   // the loads that a thread has in flight

// The least b with 2^b >= count, up to a whole block.
int BitsFor(int64_t count) {
  int bits = 0;
  while (bits < kBlockBits && int64_t(1) << bits < count) ++bits;
  return bits;
}

Teams ChooseTeams(const Plan& plan, int64_t rows) {
  const int for_one_burst = BitsFor(DivideUp(plan.fiber_packs, kBurstSteps));
  const int64_t line_packs = plan.line_packs.value();
  if (!plan.across && (line_packs > 1 || rows == 1)) {
    // Neighbours should cover whole 32-byte sectors.
    const int for_sectors = BitsFor(std::min<int64_t>(line_packs, plan.aligned ? 2 : 16));
    return Teams(std::max(for_one_burst, for_sectors), /*members_adjacent=*/true);
  }
  // Here it takes several teams to cover adjacent memory. Fewer will do if that saves splitting.
  const int wanted = plan.aligned ? 4 : 5, least = wanted - 2;
  const int to_stay_whole = BitsFor(DivideUp(plan.fiber_packs, kMostSteps));
  const bool narrow = to_stay_whole <= kBlockBits - least;
  const int largest = std::max(kBlockBits - wanted, narrow ? to_stay_whole : 0);
  return Teams(std::max(std::min(for_one_burst, largest), kBlockBits - BitsFor(plan.fibers)));
}

Plan PlanLines(const Channels& channels, int lanes, bool aligned, bool has_sums, int fold) {
  const int64_t width = channels.width.value(), run = channels.run.value();
  Plan plan{};
  plan.across = run == 1;
  plan.fold = fold;
  plan.line = plan.across ? width * fold : run;
  plan.line_stride = width * run * fold;
  plan.aligned = aligned && plan.line % lanes == 0;
  const int64_t line_packs = DivideUp(plan.line, lanes);
  plan.line_packs = Divisor(line_packs);
  plan.least_lanes = line_packs ? plan.line / line_packs : 0;
  plan.fuller_packs = plan.line - plan.least_lanes * line_packs;
  plan.fibers = plan.across ? channels.count / width * line_packs : channels.count;
  plan.fiber_packs = plan.across ? channels.rows / fold : channels.rows * line_packs;

  plan.teams = ChooseTeams(plan, channels.rows);
  plan.tiles = DivideUp(plan.fibers, plan.teams.count());
  int64_t steps = std::max<int64_t>(DivideUp(plan.fiber_packs, plan.teams.size()), 1);
  const bool whole = has_sums && steps <= (plan.tiles >= kFairGrid ? kMostSteps : kMostSteps / 2);
  if (!whole) {
    const int64_t bursts = steps * plan.tiles / (kFullGrid * kBurstSteps);
    steps = std::clamp<int64_t>(bursts * kBurstSteps, (has_sums ? 2 : 1) * kBurstSteps,
                                has_sums ? kMostSteps : kMostSteps / 2);
  }
  plan.split_packs = steps * plan.teams.size();
  plan.splits = std::max<int64_t>(DivideUp(plan.fiber_packs, plan.split_packs), 1);
  return plan;
}

}  // namespace

Plan PlanSweep(const Channels& channels, int lanes, bool aligned, bool has_sums, bool may_fold) {
  const Plan plain = PlanLines(channels, lanes, aligned, has_sums, 1);
  // Rows such as three channels are not whole packs, but a few of them together are. A channel is
  // then in several fibers, whose sums only SolveSplits can merge.
  const int fold = lanes / std::gcd<int64_t>(channels.width.value(), lanes);
  const bool can_fold =
      may_fold && plain.across && aligned && fold > 1 && channels.rows % fold == 0;
  return can_fold && plain.splits > 1 ? PlanLines(channels, lanes, aligned, has_sums, fold) : plain;
}

Teams PlanSolve(int64_t channels, int64_t parts) {
  const int for_one_burst = BitsFor(DivideUp(parts, kBurstSteps));
  const int least_teams = std::min(BitsFor(channels), 3);  // neighbours then read whole sectors
  return Teams(std::min(for_one_burst, kBlockBits - least_teams));
}

// These blocks are launched whether or not there is a repair, so they are no more than start at
// once.
unsigned PlanPortions(const Channels& channels, int64_t planes) {
  const int64_t for_two_bursts = DivideUp(channels.size(), 2 * kBurstSteps * kBlock);
  return std::clamp<int64_t>(std::min(for_two_bursts, kFairGrid / planes), 1, kBlock);
}

unsigned PlanPortions(const Channels& channels, int64_t planes, int64_t parts) {
  constexpr int64_t kMostPartsRead = 1 << 19;
  return std::clamp<int64_t>(kMostPartsRead / (parts * channels.count), 1,
                             PlanPortions(channels, planes));
}

Teams PlanGammaBetaSums(int64_t parameters, const Channels& channels) {
  const int for_one_burst = BitsFor(DivideUp(channels.count, kBurstSteps));
  if (channels.run.value() == 1) return Teams(for_one_burst, /*members_adjacent=*/true);
  return Teams(std::min(for_one_burst, kBlockBits - std::min<int>(BitsFor(parameters), kWarpBits)));
}

}  // namespace mxop::cuda
