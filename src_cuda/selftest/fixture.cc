#include "src_cuda/selftest/fixture.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "src_cuda/backend/visit.h"
#include "src_cuda/device/elements.h"

namespace mxop::cuda {
namespace {

constexpr size_t kGapBytes = 256;  // after each array, where a stray write shows
constexpr DType kFloats[] = {DType::kFloat16, DType::kFloat32, DType::kFloat64};
constexpr int64_t kFarChannel = 1, kHugeChannel = 2;

template <class T>
double Widened(T value) {
  if constexpr (std::is_same_v<T, Half>) {
    const int exponent = value.bits >> 10 & 31, fraction = value.bits & 1023;
    const double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                        : exponent == 0 ? std::ldexp(fraction, -24)
                                        : std::ldexp(fraction + 1024, exponent - 25);
    return value.bits >> 15 ? -size : size;
  } else {
    return value;
  }
}

// It truncates, and takes only values that T can hold.
template <class T>
T Narrowed(double value) {
  if constexpr (std::is_same_v<T, Half>) {
    int exponent = 0;
    const int fraction = std::frexp(std::max(std::abs(value), 0x1p-14), &exponent) * 2048 - 1024;
    return {uint16_t((value < 0) << 15 | (exponent + 14) << 10 | fraction)};
  } else {
    return std::is_integral_v<T> ? 64 * value : value;
  }
}

// Far above what another order of summing causes, and far below what a fault does.
double Tolerance(DType dtype) {
  return dtype == DType::kFloat16 ? 0x1p-7 : dtype == DType::kFloat64 ? 0x1p-32 : 0x1p-12;
}

std::vector<double> ValuesAt(const char* memory, DType dtype, int64_t count) {
  std::vector<double> values(count);
  VisitGpuNumber(dtype, [&](auto element) {
    const auto* elements = reinterpret_cast<const decltype(element)*>(memory);
    for (int64_t i = 0; i < count; ++i) values[i] = Widened(elements[i]);
  });
  return values;
}

// What a value that has cancelled to nearly zero is measured against. The hard channels are too
// few to move it.
double TypicalSize(const std::vector<double>& values) {
  std::vector<double> sizes;
  for (size_t i = 0, step = values.size() < 1000 ? 1 : 13; i < values.size(); i += step) {
    sizes.push_back(std::isfinite(values[i]) ? std::abs(values[i]) : 0);
  }
  const auto middle = sizes.begin() + (sizes.size() - 1) / 2;
  std::nth_element(sizes.begin(), middle, sizes.end());
  return *middle;
}

}  // namespace

int Fixture::Choose(int options) {
  options_.push_back(options);
  if (variant_.size() < options_.size()) variant_.push_back(0);
  return variant_[options_.size() - 1];
}

std::optional<Variant> Fixture::NextVariant() const {
  for (Variant next = variant_; !next.empty(); next.pop_back()) {
    if (++next.back() < options_[next.size() - 1]) return next;
  }
  return {};
}

DType Fixture::AnyDType() { return dtype_ ? *dtype_ : kFloats[Choose(std::size(kFloats))]; }

View Fixture::ByAxis(DType dtype) {
  const bool is_split = Either();
  if (Either()) {
    constexpr View kWhole[] = {{201, 8}, {201, 7}}, kSplit[] = {{4203, 8}, {4203, 7}, {4200, 6}};
    return is_split ? kSplit[Choose(std::size(kSplit))] : kWhole[Choose(std::size(kWhole))];
  }
  const int64_t packs = is_split ? 1377 : 100;
  return {3, 4, packs * kPackBytes / SizeOf(dtype) - Choose(2), 1};
}

View Fixture::BySample(DType dtype) {
  const View view = ByAxis(dtype);
  if (view.inner == 1) return {1, 1, view.outer, view.planes};
  return {1, view.planes, view.channel_size(), 1};
}

void* Fixture::Add(Array array) {
  array.offset = bytes_;
  arrays_.push_back(array);
  bytes_ += RoundedForScratch(array.view.size() * SizeOf(array.dtype)) + kGapBytes;
  return static_cast<char*>(memory_) + array.offset;
}

void* Fixture::Parameters(DType dtype, int64_t count, double size) {
  return Add({dtype, 0, {1, count}, 0.5 * size, 1.5 * size, false});
}

void* Fixture::Data(DType dtype, const View& view) {
  return IsFloat(dtype) ? Add({dtype, 0, view, -1.5, 2.5, true}) : Parameters(dtype, view.size());
}

void* Fixture::Gradient(DType dtype, int64_t count) {
  return Add({dtype, 0, {1, count}, -1, 1.25, false});
}

Operands Fixture::Forward(DType dtype, const View& view) {
  const void* x = Data(dtype, view);
  return {dtype, view, x, x, Result(dtype, view.size())};
}

Operands Fixture::Backward(Operands operands, Request request) {
  operands.dy = Gradient(operands.dtype, operands.view.size());
  operands.out = Result(operands.dtype, operands.view.size(), request);
  return operands;
}

void Fixture::Fill(char* memory) const {
  uint32_t random = 1;
  for (const Array& array : arrays_) {
    const View& view = array.view;
    const double huge = array.dtype == DType::kFloat64   ? 0x1p520
                        : array.dtype == DType::kFloat32 ? 0x1p70
                                                         : 1;
    VisitGpuNumber(array.dtype, [&](auto element) {
      using T = decltype(element);
      T* elements = reinterpret_cast<T*>(memory + array.offset);
      for (int64_t i = 0; i < view.size(); ++i) {
        random = random * 1'664'525 + 1'013'904'223;
        double value = array.low + (array.high - array.low) * random * 0x1p-32;
        if (array.has_hard_channels) {
          const int64_t plane = i / (view.inner * view.lanes) % view.planes;
          const int64_t channel = plane * view.lanes + i % view.lanes;
          value =
              channel == kFarChannel ? value + 500 : value * (channel == kHugeChannel ? huge : 1);
        }
        elements[i] = Narrowed<T>(value);
      }
    });
  }
}

std::optional<std::string> Fixture::Difference(const char* of_gpu, const char* of_cpu) const {
  for (size_t index = 0; index < arrays_.size(); ++index) {
    const Array& array = arrays_[index];
    const int64_t count = array.view.size();
    const size_t end = array.offset + count * SizeOf(array.dtype);
    const size_t next = index + 1 < arrays_.size() ? arrays_[index + 1].offset : bytes_;
    if (std::memcmp(of_gpu + end, of_cpu + end, next - end)) {
      return "wrote beyond the end of array " + std::to_string(index);
    }
    if (!std::memcmp(of_gpu + array.offset, of_cpu + array.offset, end - array.offset)) continue;
    const std::vector<double> got = ValuesAt(of_gpu + array.offset, array.dtype, count);
    const std::vector<double> wanted = ValuesAt(of_cpu + array.offset, array.dtype, count);
    const double typical = TypicalSize(wanted);
    for (int64_t i = 0; i < count; ++i) {
      // An integer is truncated, so the last bit of a float can change it by one.
      const double allowed =
          IsFloat(array.dtype) ? Tolerance(array.dtype) * (std::abs(wanted[i]) + typical) : 1;
      const bool is_close = std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= allowed;
      if (is_close || got[i] == wanted[i]) continue;
      char text[128];
      std::snprintf(text, sizeof text,
                    "gave %.9g where the CPU gives %.9g, at element %ld of array %zu", got[i],
                    wanted[i], i, index);
      return text;
    }
  }
  return {};
}

}  // namespace mxop::cuda
