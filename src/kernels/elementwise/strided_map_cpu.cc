// A program runs on one tile at a time. Its intermediate values stay in the nearest cache, so a
// chain of operators costs one pass over memory.
#include <bitset>

#include "cpu/huge_pages.h"
#include "cpu/strided/instructions.h"
#include "cpu/strided/move.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;
using Result = StridedMap::Result;

constexpr int64_t kTileElements = 512;
constexpr int kStepsInAFunction = 4;  // such as erf or tanh, which repay threads sooner
constexpr int64_t kLeastTasks = 32, kLeastTilesInATask = 16;  // where a few long sums are shared

bool IsSummed(const Space& space, const Result& result) {
  for (int axis = 0; axis < space.rank; ++axis) {
    if (space.extents[axis] > 1 && result.strides[axis] == 0) return true;
  }
  return result.divisor != 1;
}

bool IsInARow(Patch patch, int64_t height, int64_t width) {
  return (patch.step == 1 || width == 1) && (patch.row_step == width || height == 1);
}

// The compiler makes vectors of several such rows at once.
template <int kWidth>
void SumShortRows(double* totals, int64_t height) {
  double sums[kTileElements / kWidth];
  for (int64_t row = 0; row < height; ++row) {
    sums[row] = totals[row * kWidth];
    Unrolled<kWidth - 1>([&](int i)
                             MXOP_INLINE_LAMBDA { sums[row] += totals[row * kWidth + i + 1]; });
  }
  std::copy_n(sums, height, totals);
}

// Leaves the sums side by side at the start.
void SumRows(double* totals, int64_t height, int64_t width) {
  constexpr decltype(&SumShortRows<2>) kShort[] = {SumShortRows<2>, SumShortRows<3>,
                                                   SumShortRows<4>};
  if (width >= 2 && width <= 4) return kShort[width - 2](totals, height);
  for (int64_t row = 0; row < height; ++row) {
    Vec<double> sum = {};
    ForEachVector<double>(width, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      sum += Load<double>(totals + row * width + i, extent);
    });
    totals[row] = SumLanes(sum);
  }
}

// One pass over the space, for any results that are not summed and at most one that is.
// A is the type of its arithmetic.
template <class A>
class Pass {
 public:
  Pass(const StridedMap::Args& args, const Result* const* results, int count, const Result* summed)
      : instructions_(args.program.instructions),
        results_(results),
        result_count_(count),
        summed_(summed) {
    std::bitset<kMostInstructions> is_needed;
    const auto add = [&](const Result* result) {
      is_needed[result->value.index] = true, arrays_[array_count_++] = result;
    };
    std::for_each(results, results + count, add);
    if (summed) add(summed);
    std::bitset<kMostInstructions> is_read_later = is_needed;
    args.program.MarkOperands(is_needed);
    // Backwards, so a register is taken at a value's last use, and freed where the value is made.
    std::bitset<kMostInstructions> is_taken;
    const auto take = [&](int value) {
      // Inputs and constants keep theirs from tile to tile.
      int free = instructions_[value].opcode <= Opcode::kConstant ? registers_ : 0;
      while (is_taken[free] || is_kept_[free]) ++free;
      is_kept_[free] = instructions_[value].opcode <= Opcode::kConstant;
      is_taken[register_of_[value] = free] = true;
      registers_ = std::max(registers_, free + 1);
    };
    for (size_t i = 0; i < instructions_.size(); ++i) {
      if (is_read_later[i]) take(i);
    }
    for (int i = instructions_.size() - 1; i >= 0; --i) {
      if (!is_needed[i]) continue;
      steps_[step_count_++] = i;
      work_ += instructions_[i].opcode >= Opcode::kPower ? kStepsInAFunction : 1;
      is_taken[register_of_[i]] = false;
      for (const int operand : instructions_[i].operands) {
        if (operand >= 0 && !is_read_later[operand]) is_read_later[operand] = true, take(operand);
      }
      if (instructions_[i].opcode != Opcode::kInput) continue;
      array_of_[i] = array_count_;
      arrays_[array_count_++] = &args.inputs[int(instructions_[i].constant)];
    }
    std::reverse(steps_, steps_ + step_count_);
  }

  void Run(const Space& space, Context& context) const {
    const Tiles tiles(space, arrays_, array_count_, kTileElements, summed_);
    // One step costs so little that a second thread would only take a core from Python.
    const int64_t work = work_ <= 4 ? space.size() / 2 : space.size() * DivideUp(work_, 4);
    const int threads = ThreadsFor(work, context.threads);
    if (!summed_) {
      return ParallelFor(tiles.size(), threads, [&](int64_t at, int64_t end) {
        Worker worker(*this, tiles);
        for (Tiles::Tile tile(tiles, at); at < end; ++at, tile.Next()) worker.Run(tile, nullptr);
      });
    }
    const int64_t sums = tiles.size() / tiles.per_sum();
    const int64_t slices =
        std::max<int64_t>(std::min(kLeastTasks / sums, tiles.per_sum() / kLeastTilesInATask), 1);
    double* const partial =
        slices > 1 ? context.Allocate<double>(sums * slices * kPaddedTile) : nullptr;
    ParallelFor(sums * slices, threads, [&](int64_t task, int64_t end) {
      Worker worker(*this, tiles);
      double own[kPaddedTile];
      for (; task < end; ++task) {
        const Range range = slices > 1 ? Range::Part(tiles.per_sum(), slices, task % slices)
                                       : Range{0, tiles.per_sum()};
        const Tiles::Tile first(tiles, task / slices * tiles.per_sum() + range.begin);
        double* const totals = partial ? partial + task * kPaddedTile : own;
        std::fill_n(totals, RoundUp(tiles.most_elements(), kLanes<A>), 0.0);
        Tiles::Tile tile = first;
        for (int64_t left = range.size(); left--; tile.Next()) worker.Run(tile, totals);
        if (!partial) WriteSums(tiles, first, totals);
      }
    });
    for (int64_t sum = 0; partial && sum < sums; ++sum) {
      double* const totals = partial + sum * slices * kPaddedTile;
      for (int64_t slice = 1; slice < slices; ++slice) {
        for (int64_t i = 0; i < tiles.most_elements(); ++i)
          totals[i] += totals[slice * kPaddedTile + i];
      }
      WriteSums(tiles, Tiles::Tile(tiles, sum * tiles.per_sum()), totals);
    }
  }

 private:
  static constexpr DType kDType = sizeof(A) == 4 ? DType::kFloat32 : DType::kFloat64;
  static constexpr int64_t kPaddedTile =
      kTileElements + 16;  // so that registers do not share cache sets

  // What one thread needs to run the program.
  class Worker {
   public:
    Worker(const Pass& pass, const Tiles& tiles) : pass_(pass) {
      thread_local std::vector<Vec<A>> memory;
      memory.resize(std::max<size_t>(memory.size(), pass.registers_ * kPaddedTile / kLanes<A>));
      registers_ = reinterpret_cast<A*>(memory.data());
      for (int step = 0; step < pass.step_count_; ++step) {
        const int i = pass.steps_[step];
        values_[i] = RegisterOf(i);
        if (pass.instructions_[i].opcode != Opcode::kConstant) continue;
        std::fill_n(RegisterOf(i), tiles.most_elements(), A(pass.instructions_[i].constant));
      }
      std::fill_n(held_, pass.array_count_, Held{});
    }

    // Adds each element of the summed result to its own total.
    void Run(const Tiles::Tile& tile, double* totals) {
      const int64_t height = tile.height(), width = tile.width(), count = height * width;
      for (int step = 0; step < pass_.step_count_; ++step) {
        const int i = pass_.steps_[step];
        const Instruction& instruction = pass_.instructions_[i];
        if (instruction.opcode == Opcode::kInput)
          Fetch(i, tile.In(pass_.array_of_[i]), height, width);
        if (instruction.opcode <= Opcode::kConstant) continue;
        const auto operand = [&](int k) {
          return instruction.operands[k] < 0 ? nullptr : values_[instruction.operands[k]];
        };
        const A* const operands[] = {operand(0), operand(1), operand(2)};
        // A lone result goes straight to its array, since no input is read after it.
        if (step + 1 == pass_.step_count_ && pass_.result_count_ == 1 && !totals) {
          const Result& result = *pass_.results_[0];
          const Patch patch = tile.In(0);
          if (!result.adds() && result.dtype == kDType && IsInARow(patch, height, width)) {
            return RunInstruction(instruction.opcode, operands, reinterpret_cast<A*>(patch.data),
                                  count);
          }
        }
        RunInstruction(instruction.opcode, operands, RegisterOf(i), count);
      }
      if (totals) {
        const A* const terms = values_[pass_.summed_->value.index];
        ForEachVector<A>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
          AddToTotals<A>(totals + i, Load<A>(terms + i, extent));
        });
      }
      // One result may overwrite an input that another one copies.
      for (const bool are_inputs : {true, false}) {
        for (int k = 0; k < pass_.result_count_; ++k) {
          const int i = pass_.results_[k]->value.index;
          if ((values_[i] != RegisterOf(i)) == are_inputs)
            Put(*pass_.results_[k], tile.In(k), values_[i], height, width);
        }
      }
    }

   private:
    struct Held {
      const char* data;
      int64_t height, width;
    };

    A* RegisterOf(int value) const { return registers_ + pass_.register_of_[value] * kPaddedTile; }

    void Fetch(int value, Patch patch, int64_t height, int64_t width) {
      const int array = pass_.array_of_[value];
      const DType dtype = pass_.arrays_[array]->dtype;
      if (dtype == kDType && IsInARow(patch, height, width)) {
        values_[value] = reinterpret_cast<const A*>(patch.data);
        return;
      }
      values_[value] = RegisterOf(value);
      // A broadcast input is often the same as in the tile before.
      const Held held = std::exchange(held_[array], {patch.data, height, width});
      if (held.data == patch.data && held.height == height && held.width == width) return;
      const auto move = dtype == kDType            ? Move<A, A>
                        : dtype == DType::kFloat16 ? Move<A, Half>
                                                   : Move<A, uint8_t>;
      move(PatchOf(RegisterOf(value), width, 1), patch, height, width);
    }

    const Pass& pass_;
    A* registers_;
    const A* values_[kMostInstructions];
    Held held_[kMostArrays];
  };

  static void Put(const Result& result, Patch patch, const A* values, int64_t height,
                  int64_t width) {
    const Patch source = PatchOf(values, width, 1);
    if (patch.data == source.data && !result.adds()) return;
    if (IsInARow(patch, height, width)) width *= std::exchange(height, 1), patch.step = 1;
    const auto move = result.dtype == kDType ? (result.adds() ? Move<A, A, true> : Move<A, A>)
                      : result.dtype == DType::kUint8 ? Move<uint8_t, A>
                      : result.adds()                 ? Move<Half, A, true>
                                                      : Move<Half, A>;
    move(patch, source, height, width);
  }

  // The first tile of a sum is its largest.
  void WriteSums(const Tiles& tiles, const Tiles::Tile& tile, double* totals) const {
    int64_t height = tile.height(), width = tile.width();
    if (tiles.sums_rows() && tiles.sums_columns()) width *= std::exchange(height, 1);
    for (; tiles.sums_rows() && height > 1; height = DivideUp(height, 2)) {
      const double* const upper = totals + DivideUp(height, 2) * width;
      for (int64_t i = 0; i < height / 2 * width; ++i) totals[i] += upper[i];
    }
    if (tiles.sums_columns()) SumRows(totals, height, std::exchange(width, 1));
    A sums[kTileElements];
    const double scale = 1 / summed_->divisor;
    for (int64_t i = 0; i < height * width; ++i) sums[i] = totals[i] * scale;
    Put(*summed_, tile.In(result_count_), sums, height, width);
  }

  const std::vector<Instruction>& instructions_;
  const Result* const* const results_;
  const int result_count_;
  const Result* const summed_;
  const StridedArray* arrays_[kMostArrays];  // the results, the summed one, and the inputs
  int array_count_ = 0, step_count_ = 0, work_ = 0, registers_ = 0;
  std::bitset<kMostInstructions> is_kept_;
  uint8_t steps_[kMostInstructions], register_of_[kMostInstructions], array_of_[kMostInstructions];
};

}  // namespace

// The results that are not summed come with the last pass, since they may overwrite an input.
void StridedMap::Run(const Args& args, cpu::Context& context) {
  if (args.program.instructions.size() > kMostInstructions)
    throw std::length_error("its formula is too long");
  const Result *mapped[kMostArrays], *summed = nullptr;
  const auto is_wide = [](const StridedArray& input) { return input.dtype == DType::kFloat64; };
  const auto run = [&](int count, const Result* sum) {
    std::any_of(args.inputs, args.inputs + args.input_count, is_wide)
        ? Pass<double>(args, mapped, count, sum).Run(args.space, context)
        : Pass<float>(args, mapped, count, sum).Run(args.space, context);
  };
  int count = 0;
  for (const Result* result = args.results; result < args.results + args.result_count; ++result) {
    if (!result->wanted()) continue;
    if (!IsSummed(args.space, *result)) {
      AdviseHugePages(*result, args.space.size() * SizeOf(result->dtype));
      mapped[count++] = result;
    } else if (const Result* earlier = std::exchange(summed, result)) {
      run(0, earlier);
    }
  }
  if (count || summed) run(count, summed);
}

MXOP_CPU_KERNEL(StridedMap);

}  // namespace mxop
