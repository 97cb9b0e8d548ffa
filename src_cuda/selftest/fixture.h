// What a self-test runs on: small arrays that hold the same fixed values on the device and on the
// CPU.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/view.h"
#include "src_cuda/runtime/queue.h"

namespace mxop::cuda {

// The answer to each choice that a self-test makes, in order. Any that are missing are zeros.
using Variant = std::vector<int>;

class Fixture {
 public:
  using Runner = std::function<void(const Work& on_gpu, const std::function<void()>& on_cpu)>;

  Fixture(const Variant& variant, std::optional<DType> dtype, const Stream& stream, void* memory,
          Runner runner)
      : stream(stream), variant_(variant), dtype_(dtype), memory_(memory), runner_(runner) {}

  const Stream& stream;

  // ---- Choices. A self-test has one variant for each combination of them.

  int Choose(int options);
  bool Either() { return Choose(2); }
  DType AnyDType();  // the one that is being tested, or else each floating-point one

  // Between them, the shapes lead to every form of a sweep: along or across, aligned or not, and
  // whole or split. Channels either run through a batch, or lie within a sample.
  View ByAxis(DType dtype);
  View BySample(DType dtype);

  // ---- Arrays. All of them are compared afterwards.

  // Positive, and close to `size`. Integers are close to 64 times that.
  void* Parameters(DType dtype, int64_t count, double size = 1);

  // Of either sign. If they are floats, one channel is far from zero and one has squares beyond
  // the dtype's range, so that the repairs run too.
  void* Data(DType dtype, const View& view);

  // Of either sign, and with no such channels.
  void* Gradient(DType dtype, int64_t count);

  Output Result(DType dtype, int64_t count, Request request = Request::kWrite) {
    return {Parameters(dtype, count), request};
  }

  // Data and a result, for a pass with one input.
  Operands Forward(DType dtype, const View& view);

  // The same data, with a gradient and another result.
  Operands Backward(Operands forward, Request request);

  void RunOnBoth(const Work& on_gpu, const std::function<void()>& on_cpu) {
    runner_(on_gpu, on_cpu);
  }

  // ---- Once the self-test has run

  Fixture Again(void* memory, Runner runner) const {
    return {variant_, dtype_, stream, memory, runner};
  }

  size_t bytes() const { return bytes_; }
  std::optional<Variant> NextVariant() const;

  // Writes the arrays' first values into a copy of the memory.
  void Fill(char* memory) const;

  // Says where the two copies disagree by more than rounding explains, if they do.
  std::optional<std::string> Difference(const char* of_gpu, const char* of_cpu) const;

 private:
  struct Array {
    DType dtype;
    size_t offset;
    View view;
    double low;
    double high;
    bool has_hard_channels;
  };

  void* Add(Array array);

  Variant variant_;
  std::vector<int> options_;  // of each choice so far
  const std::optional<DType> dtype_;
  void* const memory_;
  const Runner runner_;
  std::vector<Array> arrays_;
  size_t bytes_ = 0;
};

}  // namespace mxop::cuda
