// The CPU's side of core/backend.h, for the instruction set that it is compiled for.
#pragma once

#include "core/copy.h"
#include "core/transpose.h"
#include "cpu/context.h"
#include "cpu/rows/loops.h"
#include "cpu/sweep/loops.h"

namespace mxop::cpu {

void Copy(const CopyArgs& args, int threads);

class Backend {
 public:
  template <class T>
  using Parameters = const Compute<T>*;
  template <class T>
  using Wide = Wider<Compute<T>>;
  using MeanStdTable = MeanStdLists;

  template <class T>
  struct Results {
    T* values;

    template <class S>
    void Set(int64_t index, S value) const {
      values[index] = Convert<T>(value);
    }
  };

  explicit Backend(Context& context) : context_(context) {}

  template <class Visitor>
  static void VisitFloat(DType dtype, Visitor&& visit) {
    mxop::VisitFloat(dtype, visit);
  }

  template <class V>
  V* Allocate(int64_t count) {
    return context_.Allocate<V>(count);
  }

  // Values that repeat are written out for as far as one panel can reach.
  template <class T>
  [[gnu::noinline]] Parameters<T> Read(const void* given, int64_t period, int64_t channels,
                                       int missing) {
    using P = Compute<T>;
    if (std::is_same_v<T, P> && given && period == channels) return static_cast<const P*>(given);
    const int64_t count = std::min(period + kMaxWidth, channels);
    P* values = Allocate<P>(count);
    if (!given) return std::fill_n(values, count, missing), values;
    for (int64_t c = 0; c < count; ++c) {
      values[c] = c < period ? Convert<P>(static_cast<const T*>(given)[c]) : values[c - period];
    }
    return values;
  }

  static MeanStdTable Upload(const MeanStdLists& lists) { return lists; }
  void DivideIntegers(const Operands& operands, const MeanStdTable& table) const;
  void Transpose(const TransposeArgs& args) const;
  void Copy(const CopyArgs& args) const { cpu::Copy(args, context_.threads); }

  template <class Task>
  [[gnu::cold, gnu::noinline]] void ForEach(int64_t count, const Task& task) const {
    for (int64_t index = 0; index < count; ++index) task(index);
  }

  template <class T, class Pass>
  void Sweep(const Operands& operands, const Pass& pass, const SweepOptions& options = {}) const {
    static constexpr auto kLoops = LoopsOf<T, Pass>();
    SweepWith<T>(operands, kLoops, &pass, options);
  }

  template <class Formula>
  void Rows(const RowOperands& operands, const Formula& formula) const {
    RunRows(operands, RowLoopsOf(formula), &formula, context_.threads);
  }

  template <class T>
  [[gnu::noinline]] static void SumShares(const GradientShare* shares, int64_t rows,
                                          int64_t columns, Output dgamma, Output dbeta) {
    for (int64_t column = 0; column < columns; ++column) {
      long double of_gamma = 0, of_beta = 0;
      for (int64_t row = 0; row < rows; ++row) {
        of_gamma += shares[row * columns + column].dgamma;
        of_beta += shares[row * columns + column].dbeta;
      }
      Put<T>(dgamma, column, of_gamma);
      Put<T>(dbeta, column, of_beta);
    }
  }

 private:
  // Not inlined, since a copy for each pass would only slow the build.
  template <class T, class A>
  [[gnu::noinline]] void SweepWith(const Operands& operands, const Loops<A>& own, const void* pass,
                                   const SweepOptions& options) const {
    const Loops<A> loops = operands.activation ? WithActivation(own, operands.dtype) : own;
    const GammaBetaTotals totals = cpu::Sweep(operands, loops, pass, options, context_.threads);
    for (int64_t i = 0; options.wants_gamma_beta_sums() && i < operands.view.inner; ++i) {
      Put<T>(options.dgamma, i, totals.Sum(GammaBetaTotals::kDgamma, i));
      Put<T>(options.dbeta, i, totals.Sum(GammaBetaTotals::kDbeta, i));
    }
  }

  template <class T, class S>
  static void Put(const Output& out, int64_t index, S value) {
    if (!out.wanted()) return;
    T& slot = static_cast<T*>(out.data)[index];
    slot = Convert<T>(out.adds() ? Convert<S>(slot) + value : value);
  }

  Context& context_;
};

}  // namespace mxop::cpu
