// How the direct kernels find an output's inputs where they lie, as offsets for the matrix kernel.
//
// If every tap of every output meets an input, the windows are whole, and one product takes them
// all. Otherwise each tap gets a product of its own, over just the outputs at which it is not in
// the padding. That also serves any stride of a turned pass.
#pragma once

#include <optional>

#include "cpu/gemm/pairs.h"
#include "cpu/planes.h"
#include "kernels/convolution/sides.h"

namespace mxop::direct {

using namespace cpu;

// Within an image.
inline int64_t OffsetOf(const Image& image, int64_t channel) {
  const int64_t lane = image.block == 1    ? 0
                       : image.block == 16 ? channel % 16
                                           : channel % image.block;
  return (channel - lane) * image.pixels() + lane;
}

class Windows {
 public:
  // Of one tap: the outputs that have it, counted from the start of their range, and their inputs.
  struct Pairs {
    int64_t tap, count;
    const int64_t *outputs, *inputs;
  };

  explicit Windows(const Reading& reading) : from(reading.from), sides_(reading.sides) {
    for (int k = 0; k < 3; ++k) {
      for (int64_t tap = 0; tap < sides_[k].window.size; ++tap) {
        is_whole &= runs_[k].emplace_back(sides_[k].RunOf(tap)).count == sides_[k].outputs;
      }
    }
  }

  // For whole windows: from an output's corner to its input at each tap.
  template <class Visitor>
  void ForEachTap(Visitor&& visit) const {
    int64_t tap = 0;
    for (const Side::Run& slice : runs_[0]) {
      for (const Side::Run& row : runs_[1]) {
        for (const Side::Run& column : runs_[2])
          visit(tap++, PixelAt(slice.input, row.input, column.input));
      }
    }
  }

  // Outputs are numbered through the batch.
  void FindCorners(Range outputs, int64_t* corners) const {
    const int64_t step = sides_[2].in_step() * from.block;
    ForEachLine(outputs, [&](int64_t image, int64_t slice, int64_t row, Range columns, int64_t at) {
      const int64_t first =
          image + PixelAt(slice * sides_[0].in_step(), row * sides_[1].in_step(), 0);
      for (int64_t j = columns.begin; j < columns.end; ++j) corners[at + j] = first + j * step;
    });
  }

  // `memory` has two numbers for each output and tap. The outputs are given times `step`.
  void FindPairs(Range outputs, int64_t step, int64_t* memory, std::vector<Pairs>& all) const {
    const int64_t size = outputs.size(), across = runs_[2].size(), down = runs_[1].size();
    all.resize(runs_[0].size() * down * across);
    for (int64_t tap = 0; tap < int64_t(all.size()); ++tap)
      all[tap] = {tap, 0, memory + 2 * tap * size, memory + (2 * tap + 1) * size};
    const int64_t out_step = sides_[2].out_step(), in_step = sides_[2].in_step() * from.block;
    const auto steps_to = [&](int64_t length) {
      return out_step == 1 ? length : DivideUp(length, out_step);
    };
    ForEachLine(outputs, [&](int64_t image, int64_t slice, int64_t row, Range columns, int64_t at) {
      for (int64_t line = 0, t = 0; t < int64_t(runs_[0].size()); ++t) {
        const int64_t z = InputOf(0, t, slice);
        for (int64_t r = 0; r < down; ++r, ++line) {
          const int64_t y = z < 0 ? -1 : InputOf(1, r, row);
          for (int64_t s = 0; y >= 0 && s < across; ++s) {
            const Side::Run run = runs_[2][s];
            const int64_t begin = steps_to(std::max<int64_t>(columns.begin - run.output, 0));
            const int64_t end =
                std::min(steps_to(std::max<int64_t>(columns.end - run.output, 0)), run.count);
            Pairs& pairs = all[line * across + s];
            int64_t* const to = memory + 2 * pairs.tap * size + pairs.count;
            const int64_t output = (at + run.output + begin * out_step) * step,
                          apart = out_step * step;
            const int64_t input = image + PixelAt(z, y, run.input) + begin * in_step;
            for (int64_t i = 0; i < end - begin; ++i)
              to[i] = output + i * apart, to[size + i] = input + i * in_step;
            pairs.count += std::max<int64_t>(end - begin, 0);
          }
        }
      }
    });
    all.erase(std::remove_if(all.begin(), all.end(), [](const Pairs& each) { return !each.count; }),
              all.end());
  }

  const Image from;
  bool is_whole = true;

 private:
  int64_t PixelAt(int64_t slice, int64_t row, int64_t column) const {
    return ((slice * sides_[1].inputs + row) * sides_[2].inputs + column) * from.block;
  }

  // -1 if it has none.
  int64_t InputOf(int axis, int64_t tap, int64_t output) const {
    const Side::Run run = runs_[axis][tap];
    const int64_t step = sides_[axis].out_step(), distance = output - run.output;
    const int64_t number = step == 1 ? distance : distance / step;
    const bool has_one = number >= 0 && number < run.count && number * step == distance;
    return has_one ? run.input + number * sides_[axis].in_step() : -1;
  }

  // Calls visit(where the image starts, slice, row, columns, the number in the range of column 0).
  template <class Visitor>
  MXOP_INLINE void ForEachLine(Range outputs, Visitor&& visit) const {
    const int64_t width = sides_[2].outputs, height = sides_[1].outputs,
                  line = outputs.begin / width;
    int64_t row = line % height, slice = line / height % sides_[0].outputs;
    int64_t image = line / height / sides_[0].outputs;
    for (int64_t at = line * width - outputs.begin; at < outputs.size(); at += width) {
      visit(image * from.channels * from.pixels(), slice, row,
            Range{std::max<int64_t>(-at, 0), std::min(width, outputs.size() - at)}, at);
      if (++row == height) row = 0, ++slice;
      if (slice == sides_[0].outputs) slice = 0, ++image;
    }
  }

  const std::array<Side, 3> sides_;
  std::vector<Side::Run> runs_[3];
};

// A copy of some images at a time, where that repays itself. With few channels a product for each
// tap would be too short, so the copy has the padding, and its windows are whole. Plain images of
// many channels are turned into blocks, in which those lie side by side. In bfloat16, each of
// the copy's channels is a pair of the image's, and it has the padding if that is thin. For a
// window of one tap with a stride, it has just the pixels that are read: spread out, those would
// crowd a few of the cache's sets.
class Source {
 public:
  Source(const Reading& given, bool may_pad, bool may_block, bool pairs, Context& context)
      : reading(given),
        at_once(given.from.batch),
        given_(given.from),
        pairs_(pairs),
        threads_(context.threads) {
    constexpr int64_t kMostElements = 1 << 20;
    Reading padded = given;
    const double useful = given.Useful(), products = useful * given.taps * given.to.pixels();
    for (int k = 0; k < 3; ++k) {
      Side& side = padded.sides[k];
      const int64_t reach = (side.window.size - 1) * side.window.dilation;
      margins_[k] =
          side.is_turned ? std::max<int64_t>(reach - side.window.pad, 0) : side.window.pad;
      side.inputs += 2 * margins_[k],
          side.window.pad += side.is_turned ? margins_[k] : -margins_[k];
      may_pad &= side.out_step() == 1;
    }
    // Copying a line takes about as long as skipping the padding at 16 taps.
    const int64_t lines =
        DivideUp(given.inputs, given_.block) * padded.sides[0].inputs * padded.sides[1].inputs;
    may_pad &= pairs || 16 * lines < products * DivideUp(given.outputs, kPanelLanes);
    is_padded = may_pad && RepaysPadding(given.inputs, given.taps, useful, pairs);
    if (is_padded) {
      reading = padded;
      reading.from.height = padded.sides[0].inputs * padded.sides[1].inputs;
      reading.from.width = padded.sides[2].inputs;
    }
    if (may_block && RepaysThinning(given)) {
      thinned_ = given.sides;
      for (Side& side : reading.sides) side = {{}, false, side.outputs, side.outputs};
      reading.from.height = given.to.height, reading.from.width = given.to.width;
    }
    if (pairs || thinned_ ||
        (may_block && given_.block == 1 && given.inputs >= 16 &&
         given_.pixels() >= 4 * kPixelLanes && given.outputs * products >= 48 * given_.pixels())) {
      reading.from.block = kPixelLanes;
      reading.from.channels = RoundUp(given_.channels >> pairs, kPixelLanes);
    } else if (!is_padded) {
      return;
    }
    const int64_t each = reading.from.channels * reading.from.pixels();
    at_once = std::clamp<int64_t>(kMostElements / each, 1, given_.batch);
    reading.from.data = context.Allocate<float>(at_once * each);
  }

  // Returns where the first of them then starts.
  const float* Read(Range images) const {
    const Image& copy = reading.from;
    if (copy.data == given_.data) return given_.At(images.begin, 0);
    const int64_t planes = copy.channels / copy.block, count = images.size() * planes;
    const int threads = ThreadsFor(count * copy.block * copy.pixels(), threads_);
    // A thread takes the pixels that it is likely to have written, and to multiply.
    ParallelFor(count * threads, threads, [&](int64_t task, int64_t end) {
      for (; task < end; ++task) {
        const int64_t part = task / planes, plane = task % planes;
        CopyPlane(images.begin + part / threads, plane,
                  Range::Part(is_padded || thinned_ ? copy.height : copy.pixels(), threads,
                              part % threads),
                  copy.At(part / threads, plane * copy.block));
      }
    });
    return copy.data;
  }

  Reading reading;  // of the copy
  int64_t at_once;
  bool is_padded;

 private:
  static constexpr int64_t kRun = 128;  // the pixels that are read at a time

  static bool RepaysThinning(const Reading& given) {
    const auto has_padding = [](const Side& side) { return side.window.pad > 0; };
    return given.taps == 1 && given.sides[2].in_step() > 1 && given.inputs >= 16 &&
           given.outputs >= 32 && std::none_of(given.sides.begin(), given.sides.end(), has_padding);
  }

  void Thin(const Plane& low, const Plane& high, Range lines, Pixel* to) const {
    const auto& [slices, rows, columns] = *thinned_;
    const int64_t step = columns.in_step(), most = DivideUp(kRun, step);
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t source = line / rows.outputs * slices.in_step() * rows.inputs +
                             line % rows.outputs * rows.in_step();
      for (int64_t at = 0; at < columns.outputs; at += most) {
        Pixel scratch[2][kRun];
        const int64_t count = std::min(most, columns.outputs - at);
        const int64_t first = source * columns.inputs + at * step, span = (count - 1) * step + 1;
        const Pixel* const a = low.Read(first, span, scratch[0]);
        const Pixel* const b = pairs_ ? high.Read(first, span, scratch[1]) : nullptr;
        Pixel* const own = to + line * columns.outputs + at;
        for (int64_t j = 0; j < count; ++j)
          own[j] = b ? PairNeighbours(a[j * step], b[j * step]) : a[j * step];
      }
    }
  }

  // `part` is some lines of the copy if that is padded or thinned, or else some pixels.
  void CopyPlane(int64_t image, int64_t plane, Range part, float* to) const {
    const auto copy_all = [&](auto copy) {
      is_padded ? Pad(copy, to, part)
                : copy(part.begin, part.size(), to + part.begin * kPixelLanes);
    };
    if (is_padded && !pairs_ && reading.from.block == given_.block) {
      const float* const from = given_.At(image, plane * given_.block);
      return copy_all([&](int64_t first, int64_t count, float* own) {
        std::copy_n(from + first * given_.block, count * given_.block, own);
      });
    }
    // A last half that no channel fills repeats the first.
    const Grouping all = Grouping::Whole(given_.channels);
    const Plane low(given_, all, image, plane << pairs_);
    const Plane high(given_, all, image, std::min((plane << pairs_) + 1, all.vectors() - 1));
    if (thinned_) return Thin(low, high, part, reinterpret_cast<Pixel*>(to));
    copy_all([&](int64_t first, int64_t count, float* floats) {
      Pixel* const own = reinterpret_cast<Pixel*>(floats);
      if (!pairs_) return void(low.Read(first, count, own));
      for (int64_t at = 0; at < count; at += kRun) {
        Pixel scratch[2][kRun];
        const int64_t run = std::min(kRun, count - at);
        const Pixel* const a = low.Read(first + at, run, scratch[0]);
        const Pixel* const b = high.Read(first + at, run, scratch[1]);
        for (int64_t i = 0; i < run; ++i) own[at + i] = PairNeighbours(a[i], b[i]);
      }
    });
  }

  // copy(first, count, to) moves some pixels of the image.
  template <class Copy>
  void Pad(Copy copy, float* to, Range lines) const {
    const int64_t line = given_.width * reading.from.block,
                  margin = margins_[2] * reading.from.block;
    const int64_t height = reading.sides[1].inputs, inside = height - 2 * margins_[1];
    int64_t slice = lines.begin / height - margins_[0], row = lines.begin % height;
    for (int64_t at = lines.begin; at < lines.end; ++at, ++row) {
      if (row == height) row = 0, ++slice;
      float* const own = to + at * (line + 2 * margin);
      const int64_t source = slice * inside + row - margins_[1];
      const bool has_pixels =
          slice >= 0 && uint64_t(row - margins_[1]) < uint64_t(inside) && source < given_.height;
      std::fill_n(own, has_pixels ? margin : line + 2 * margin, 0);
      if (!has_pixels) continue;
      copy(source * given_.width, given_.width, own + margin);
      std::fill_n(own + margin + line, margin, 0);
    }
  }

  const Image given_;
  const bool pairs_;
  const int threads_;
  int64_t margins_[3];
  std::optional<std::array<Side, 3>> thinned_;  // the given sides, if it is
};

}  // namespace mxop::direct
