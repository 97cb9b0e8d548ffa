// A path is in one state at each step: a symbol of the label, or a blank before, between or after
// them. Probabilities are kept as logarithms, in float64.
#include "kernels/training/ctc.h"

#include <algorithm>
#include <cmath>

#include "cpu/math.h"
#include "cpu/parallel.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;
using V = Vec<double>;
using Math = VectorMath<double>;

constexpr int kCount = kLanes<double>;
constexpr double kNever = -1e200;  // the logarithm of 0, but such that differences are numbers

MXOP_INLINE V Larger(V a, V b) { return a > b ? a : b; }

MXOP_INLINE V LogOfSum(V a, V b, V c) {
  const V most = Larger(Larger(a, b), c);
  return most + Math::Log(Math::Exp(a - most) + Math::Exp(b - most) + Math::Exp(c - most));
}

// Returns the logarithm of the sum of exp(scores), and writes their softmax unless `to` is null.
double Softmax(const float* scores, int64_t count, float* to) {
  Vec<float> largest = Broadcast(scores[0]);
  ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    const Vec<float> own = Load<float>(scores + i, extent);
    largest = (own > largest) & ZeroBeyond(Vec<int32_t>{} - 1, extent) ? own : largest;
  });
  float most = largest[0];
  for (int lane = 1; lane < kLanes<float>; ++lane) most = std::max(most, largest[lane]);
  double totals[kLanes<float>] = {};
  ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    const Vec<float> below = ZeroBeyond(Load<float>(scores + i, extent) - most, extent);
    const Vec<float> terms = ZeroBeyond(VectorMath<float>::Exp(below), extent);
    AddToTotals<float>(totals, terms);
    if (to) Store<float>(to + i, terms, extent);
  });
  const double sum = SumTotals<float>(totals);
  const float share = 1 / sum;
  for (int64_t i = 0; to && i < count; ++i) to[i] *= share;
  return most + std::log(sum);
}

// A row has a value for each state, and before and after them some that are never reached.
int64_t PitchOf(const CtcLoss::Sequence& sequence) {
  return RoundUp(2 * sequence.label.size() + 1, kCount) + kCount;
}

int64_t ScratchOf(const CtcLoss::Sequence& sequence) {
  return (sequence.steps + 5) * PitchOf(sequence) + kCount + sequence.steps;
}

void RunSequence(const CtcLoss::Args& args, int64_t index, double* scratch) {
  const auto& [steps, label] = args.sequences[index];
  const int64_t states = 2 * label.size() + 1, pitch = PitchOf(args.sequences[index]);
  std::fill_n(scratch, ScratchOf(args.sequences[index]), kNever);
  // Row t of `before` has all the paths that end in each state after t steps.
  double *const skips = scratch + kCount, *const emitted = skips + pitch;
  double *const after = emitted + pitch, *const next = after + pitch, *const before = next + pitch;
  double* const log_sums = before + (steps + 1) * pitch;
  const auto symbol_of = [&, &label = label](int64_t state) {
    return state % 2 ? label[state / 2] : args.blank;
  };
  const auto offset_of = [&](int64_t step) {
    return (step * args.sequences.size() + index) * args.symbols;
  };
  const auto emit = [&](int64_t step) {
    const float* const scores = args.scores + offset_of(step);
    for (int64_t s = 0; s < states; ++s)
      emitted[s] = std::max(scores[symbol_of(s)] - log_sums[step], kNever);
  };
  // The blank between two symbols may be left out unless they are equal.
  for (int64_t s = 3; s < states; s += 2) {
    if (symbol_of(s) != symbol_of(s - 2)) skips[s] = 0;
  }
  before[0] = 0;
  for (int64_t step = 0; step < steps; ++step) {
    log_sums[step] = Softmax(args.scores + offset_of(step), args.symbols,
                             args.gradient ? args.gradient + offset_of(step) : nullptr);
    emit(step);
    for (int64_t s = 0; s < states; s += kCount) {
      double* const from = before + step * pitch + s;
      const V skipping = Load<double>(from - 2) + Load<double>(skips + s);
      const V arriving = LogOfSum(Load<double>(from), Load<double>(from - 1), skipping);
      Store<double>(from + pitch, arriving + Load<double>(emitted + s));
    }
  }
  const double* const last = before + steps * pitch + states - 1;
  const double total = LogOfSum(Broadcast(last[0]), Broadcast(last[-1]), Broadcast(kNever))[0];
  const bool is_impossible = total < kNever / 2;
  args.losses[index] = is_impossible ? INFINITY : 0 - total;
  if (!args.gradient) return;
  for (int64_t step = is_impossible ? 0 : steps; step < args.steps; ++step)
    std::fill_n(args.gradient + offset_of(step), args.symbols, 0);

  // The gradient is the softmax, less the share of the paths that emit each symbol at that step.
  after[states - 1] = 0;
  for (int64_t step = is_impossible ? -1 : steps - 1; step >= 0; --step) {
    emit(step);
    for (int64_t s = 0; s < states; s += kCount) {
      const V skipping = Load<double>(after + s + 2) + Load<double>(skips + s + 2);
      const V leaving = LogOfSum(Load<double>(after + s), Load<double>(after + s + 1), skipping);
      const V through = Load<double>(before + (step + 1) * pitch + s) + leaving - total;
      Store<double>(after + s, leaving + Load<double>(emitted + s));
      Store<double>(next + s, Math::Exp(through > 0 ? V{} : through));
    }
    float* const gradient = args.gradient + offset_of(step);
    double of_blanks = next[0];
    for (int64_t s = 1; s < states; s += 2)
      gradient[symbol_of(s)] -= next[s], of_blanks += next[s + 1];
    gradient[args.blank] -= of_blanks;
  }
}

}  // namespace

void CtcLoss::Run(const Args& args, cpu::Context& context) {
  int64_t each = 0;
  for (const Sequence& sequence : args.sequences) each = std::max(each, ScratchOf(sequence));
  const int64_t batch = args.sequences.size();
  const int threads =
      std::min<int64_t>(ThreadsFor(batch * (8 * each + args.steps * args.symbols), context.threads),
                        batch > 1 ? context.threads : 1);
  double* const scratch = context.Allocate<double>(threads * each);
  ForEachTask(batch, threads, [&](int64_t index, int thread) {
    RunSequence(args, index, scratch + thread * each);
  });
}

MXOP_CPU_KERNEL(CtcLoss);

}  // namespace mxop
