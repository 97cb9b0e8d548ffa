#include "cpu/gemm/epilogue.h"

#include <cmath>

#include "cpu/strided/instructions.h"

namespace mxop::cpu {
namespace {

constexpr int64_t kRun = 512 / kPixelLanes;  // the pixels that a program takes at a time

template <bool kAdds>
void ScaleAndActivate(const Epilogue& epilogue, const Finisher::Channels& channels,
                      const Pixel* sums, const Pixel* addends, Pixel* results, int64_t count) {
  const Pixel scale = channels.scale, shift = channels.shift, slope = channels.slope;
  const auto loop = [&](auto activate) MXOP_INLINE_LAMBDA {
    for (int64_t i = 0; i < count; ++i) {
      const Pixel value = sums[i] * scale + shift;
      results[i] = activate(kAdds ? value + addends[i] : value);
    }
  };
  const Pixel low = Broadcast(epilogue.low), high = Broadcast(epilogue.high);
  if (epilogue.leaks) return loop([&](Pixel value) { return Leak(value, slope); });
  if (epilogue.nan_is_low) return loop([&](Pixel value) { return value > low ? value : low; });
  loop([&](Pixel value) { return Clip(value, low, high); });
}

}  // namespace

Finisher::Finisher(const Epilogue& epilogue, const Grouping& grouping)
    : epilogue_(epilogue),
      grouping_(grouping),
      only_shifts_(!epilogue.norm.mean && !epilogue.addend.data && !epilogue.program &&
                   !epilogue.leaks && epilogue.low == -INFINITY && epilogue.high == INFINITY) {
  if (!epilogue.program) return;
  const std::vector<Instruction>& instructions = epilogue.program->instructions;
  std::vector<bool> is_needed(instructions.size());
  is_needed[epilogue.result.index] = true;
  epilogue.program->MarkOperands(is_needed);
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (!is_needed[i]) continue;
    steps_.push_back(i);
    if (instructions[i].opcode == Opcode::kConstant)
      constants_.insert(constants_.end(), kRun, Broadcast(float(instructions[i].constant)));
  }
}

Finisher::Channels Finisher::ChannelsOf(int64_t vector) const {
  const int64_t first = vector * kPixelLanes;
  const bool is_whole = (grouping_.width == grouping_.padded || grouping_.groups == 1) &&
                        first + kPixelLanes <= grouping_.groups * grouping_.width;
  const auto read = [&](const float* values, float otherwise) {
    if (values && is_whole) {
      __builtin_prefetch(values + first + 32);  // for the next panel
      return Load<float>(values + first);
    }
    Pixel pixel = Broadcast(otherwise);
    for (int lane = 0; values && lane < kPixelLanes; ++lane) {
      const int64_t channel = grouping_.ChannelOf(first + lane);
      if (channel >= 0) pixel[lane] = values[channel];
    }
    return pixel;
  };
  const auto& [gamma, beta, mean, variance, eps] = epilogue_.norm;
  const Pixel scale = mean ? read(gamma, 1) / SquareRoot(read(variance, 1) + eps) : Broadcast(1.f);
  const Pixel shift = (read(epilogue_.bias, 0) - read(mean, 0)) * scale + read(beta, 0);
  return {vector, scale, shift, read(epilogue_.slopes, epilogue_.slope)};
}

void Finisher::Apply(const Channels& channels, const Pixel* sums, const Pixel* addends,
                     Pixel* results, int64_t count) const {
  const auto apply = epilogue_.adds_first ? ScaleAndActivate<true> : ScaleAndActivate<false>;
  apply(epilogue_, channels, sums, addends, results, count);
  if (epilogue_.program) RunProgram(channels.slope, addends, results, count);
}

void Finisher::RunProgram(Pixel slope, const Pixel* addends, Pixel* values, int64_t count) const {
  const std::vector<Instruction>& instructions = epilogue_.program->instructions;
  Pixel registers[steps_.size() * kRun];
  const Pixel* places[instructions.size()];
  for (int64_t at = 0; at < count; at += kRun) {
    const int64_t run = std::min(kRun, count - at);
    Pixel* next = registers;
    const Pixel* constant = constants_.data();
    for (const int i : steps_) {
      const auto& [opcode, operands, number] = instructions[i];
      Pixel* const own = i == steps_.back() ? values + at : std::exchange(next, next + kRun);
      places[i] = own;
      if (opcode == Opcode::kConstant) {
        places[i] = std::exchange(constant, constant + kRun);
      } else if (opcode != Opcode::kInput) {
        const auto operand = [&, &operands = operands](int k) {
          return operands[k] < 0 ? nullptr : reinterpret_cast<const float*>(places[operands[k]]);
        };
        RunInstruction<float>(opcode, {operand(0), operand(1), operand(2)},
                              reinterpret_cast<float*>(own), run * kPixelLanes);
      } else if (number < 2) {
        places[i] = (number == 0 ? values : addends) + at;
      } else if (at == 0) {
        std::fill_n(own, run, slope);
      }
    }
  }
}

void Finisher::Write(const Image& out, int64_t image, const Channels& channels, int64_t first,
                     int64_t count, Pixel* sums, Pixel* scratch) const {
  const int64_t vector = channels.vector;
  const Image& addend = epilogue_.addend;
  const Pixel* const addends =
      addend.data ? Plane(addend, grouping_, image, vector).Read(first, count, scratch) : nullptr;
  const Plane plane(out, grouping_, image, vector);
  Pixel* const results = plane.Place(first, sums);
  Apply(channels, sums, addends, results, count);
  plane.Write(first, count, results);
}

Finish<float> Finisher::Activation() const {
  Finish<float> finish;
  finish.addend = {};
  finish.low = Broadcast(epilogue_.low), finish.high = Broadcast(epilogue_.high);
  finish.nan_is_low = epilogue_.nan_is_low, finish.leaks = epilogue_.leaks;
  finish.clips = !finish.nan_is_low && (epilogue_.low != -INFINITY || epilogue_.high != INFINITY);
  return finish;
}

void Finisher::MultiplyAndWrite(TileProduct<float> product, const Image& out, int64_t image,
                                const Channels* channels, int64_t first) const {
  const Image& addend = epilogue_.addend;
  const int64_t vector = channels->vector;
  // With its channels last, an image lacks only the last of its vectors.
  const auto has_vectors = [&](const Image& array) {
    return grouping_.Suits(array) || (grouping_.groups == 1 && array.block == array.channels &&
                                      (vector + product.vectors) * kPixelLanes <= array.channels);
  };
  if (epilogue_.program || out.adds || !has_vectors(out) || (addend.data && !has_vectors(addend))) {
    Multiply(product);
    const auto sums = [&](int j) {
      return reinterpret_cast<Pixel*>(product.c.data + j * product.c.vector_step);
    };
    for (int j = 0; j < product.vectors; ++j) {
      Write(out, image, channels[j], first, product.a.row_count, sums(j), sums(kTileVectors));
    }
    return;
  }
  const auto rows_of = [&](const Image& array) -> VectorRows<float> {
    float* const start = array.At(image, vector * kPixelLanes);
    return {start + first * array.block, array.block,
            array.At(image, (vector + 1) * kPixelLanes) - start};
  };
  Finish<float> finish = Activation();
  for (int j = 0; j < product.vectors; ++j) {
    finish.scale[j] = channels[j].scale, finish.shift[j] = channels[j].shift;
    finish.slope[j] = channels[j].slope;
  }
  if (addend.data) {
    const VectorRows<float> rows = rows_of(addend);
    finish.addend = {rows.data, rows.row_step, rows.vector_step};
  }
  finish.out = rows_of(out), product.finish = &finish;
  Multiply(product);
}

PlainFinisher::PlainFinisher(const Epilogue& epilogue, const Image& out)
    : Finisher(epilogue, Grouping::Whole(out.channels)),
      out_(out),
      scales_(grouping_.padded),
      shifts_(grouping_.padded),
      slopes_(grouping_.padded) {
  for (int64_t first = 0; first < out.channels; first += kPixelLanes) {
    const Channels own = ChannelsOf(first / kPixelLanes);
    Store<float>(&scales_[first], own.scale), Store<float>(&shifts_[first], own.shift);
    Store<float>(&slopes_[first], own.slope);
  }
}

void PlainFinisher::Write(int64_t image, int64_t channel, Range pixels, Pixel* sums,
                          Pixel* scratch) const {
  const int64_t first = (image * out_.channels + channel) * out_.pixels() + pixels.begin;
  if (const float* const addends = epilogue_.addend.data) {
    ForEachVector<float>(pixels.size(), [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      scratch[i / kPixelLanes] = Load<float>(addends + first + i, extent);
    });
  }
  Apply({0, Broadcast(scales_[channel]), Broadcast(shifts_[channel]), Broadcast(slopes_[channel])},
        sums, scratch, sums, DivideUp(pixels.size(), kPixelLanes));
  float* const to = out_.data + first;
  const bool adds = out_.adds;
  ForEachVector<float>(pixels.size(), [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    const Pixel result = sums[i / kPixelLanes];
    Store<float>(to + i, adds ? result + Load<float>(to + i, extent) : result, extent);
  });
}

void PlainFinisher::MultiplyAndWrite(TileProduct<float> product, int64_t image, int64_t channel,
                                     Range pixels) const {
  const bool is_simple = !epilogue_.program && !epilogue_.slopes && !out_.adds;
  const int64_t plane = (image * out_.channels + channel) * out_.pixels();
  Finish<float> finish = Activation();
  finish.row_scales = &scales_[channel], finish.row_shifts = &shifts_[channel];
  std::fill_n(finish.slope, kMostVectors, Broadcast(epilogue_.slope));
  for (int64_t first = pixels.begin, count; first < pixels.end; first += count) {
    count = std::min<int64_t>(pixels.end - first, kMostVectors * kPixelLanes);
    product.vectors = DivideUp(count, kPixelLanes);
    product.finish = is_simple && count % kPixelLanes == 0 ? &finish : nullptr;
    if (const float* const addends = epilogue_.addend.data)
      finish.addend = {addends + plane + first, out_.pixels(), kPixelLanes};
    finish.out = {out_.data + plane + first, out_.pixels(), kPixelLanes};
    Multiply(product);
    product.b.data += count;
    Pixel scratch[kMostVectors];
    for (int64_t row = 0; !product.finish && row < product.a.row_count; ++row) {
      float* const sums = product.c.data + row * product.c.row_step;
      Write(image, channel + row, {first, first + count}, reinterpret_cast<Pixel*>(sums), scratch);
    }
  }
}

}  // namespace mxop::cpu
