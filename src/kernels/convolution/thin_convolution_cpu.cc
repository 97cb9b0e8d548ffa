// For outputs of a few channels, as in a last layer to RGB or the data's gradient of a stem.
//
// The lanes are pixels, and the rows of A are the filters where they lie. B is a padded plain copy
// of a box of the input. The sums have the same pitch, so each tap reads that copy at one offset,
// and the few sums in the margins are thrown away.
#include "cpu/gemm/epilogue.h"
#include "cpu/huge_pages.h"
#include "cpu/strided/move.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/sides.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int64_t kChannels = 16;  // that are copied at a time
constexpr int64_t kBoxPixels = 2048, kMostColumns = 256, kLeastTasks = 8;
constexpr int64_t kPanel = kMostVectors * kPixelLanes;

// The terms of one phase of the rows and columns, as (channel, tap).
struct Stencil {
  int64_t row, column, taps;
  std::vector<int64_t> weights, inputs;
};

class Thin {
 public:
  Thin(const ConvolutionArgs& args, Context& context) : args_(args) {
    const int64_t planes = to_.batch * args.groups * reading_.sides[0].outputs;
    const int64_t fitting = std::max(kBoxPixels / pitch_, 2 * (rows_.reach - 1));
    const int64_t to_share = std::max(DivideUp(all_rows_, DivideUp(kLeastTasks, planes * across_)),
                                      4 * (rows_.reach - 1));
    height_ = EvenPart(all_rows_, std::max<int64_t>(std::min(fitting, to_share), 1), 1);
    size_ = RoundUp(height_ * pitch_, kPixelLanes);
    // An odd number of lines, or the channels would fall in the same sets of the cache.
    plane_ = (DivideUp(size_ + rows_.reach * pitch_, 16) | 1) * 16;
    for (const Axis::Phase& down : rows_.phases) {
      for (const Axis::Phase& along : columns_.phases) stencils_.push_back(StencilOf(down, along));
    }
    for (int64_t k = 0; k < reading_.outputs; ++k) filters_.push_back(k * reading_.out_stride);
    tasks_ = planes * DivideUp(all_rows_, height_) * across_;
    threads_ = ThreadsFor(to_.size() * reading_.inputs * reading_.taps / 16, context.threads);
    line_ = RoundUp(height_ * width_ * stencils_.size(), kPixelLanes);
    each_ = chunk_ * plane_ + stencils_.size() * reading_.outputs * size_ + 2 * line_;
    scratch_ = context.Allocate<float>(threads_ * each_);
  }

  void Run() const {
    const int64_t down = DivideUp(all_rows_, height_), slices = reading_.sides[0].outputs;
    ForEachTask(tasks_, threads_, [&](int64_t task, int thread) {
      const int64_t plane = task / across_ / down, top = task / across_ % down * height_;
      const int64_t left = task % across_ * width_;
      RunBox({plane / slices / args_.groups,
              plane / slices % args_.groups,
              plane % slices,
              {top, std::min(top + height_, all_rows_)},
              {left, std::min(left + width_, all_columns_)}},
             scratch_ + thread * each_);
    });
  }

 private:
  struct Box {
    int64_t image, group, slice;
    Range rows, columns;  // within each phase
  };

  Stencil StencilOf(const Axis::Phase& down, const Axis::Phase& along) const {
    Stencil stencil{down.first, along.first, int64_t(down.taps.size() * along.taps.size()), {}, {}};
    for (int64_t c = 0; c < chunk_; ++c) {
      for (size_t r = 0; r < down.taps.size(); ++r) {
        for (size_t s = 0; s < along.taps.size(); ++s) {
          stencil.weights.push_back(c * reading_.in_stride + down.taps[r] * args_.columns.size +
                                    along.taps[s]);
          stencil.inputs.push_back(c * plane_ + (down.offsets[r] - rows_.least) * pitch_ +
                                   along.offsets[s] - columns_.least);
        }
      }
    }
    return stencil;
  }

  // The margins of the copy stay as they are.
  void Copy(const Box& box, int64_t slice, Range channels, float* copy) const {
    const Image& from = reading_.from;
    const int64_t height = reading_.sides[1].inputs;
    const int64_t top = box.rows.begin + rows_.least, left = box.columns.begin + columns_.least;
    const Range rows{std::max<int64_t>(top, 0),
                     std::min(box.rows.end + rows_.least + rows_.reach - 1, height)};
    const Range columns{std::max<int64_t>(left, 0), std::min(left + pitch_, from.width)};
    for (int64_t c = channels.begin, count;
         c < channels.end && columns.size() > 0 && rows.size() > 0; c += count) {
      count = std::min(channels.end - c, from.block - c % from.block);
      const float* first =
          from.At(box.image, c) +
          ((slice * height + rows.begin) * from.width + columns.begin) * from.block;
      float* to =
          copy + (c - channels.begin) * plane_ + (rows.begin - top) * pitch_ + columns.begin - left;
      if (from.block == 1) {
        Move<float, float>(PatchOf(to, pitch_, 1), PatchOf(first, from.width, 1), rows.size(),
                           columns.size());
        continue;
      }
      for (int64_t row = rows.begin; row < rows.end;
           ++row, to += pitch_, first += from.width * from.block)
        Move<float, float>(PatchOf(to, plane_, 1), PatchOf(first, 1, from.block), count,
                           columns.size());
    }
  }

  void RunBox(const Box& box, float* copy) const {
    const int64_t outputs = reading_.outputs,
                  size = RoundUp((box.rows.size() - 1) * pitch_ + box.columns.size(), kPixelLanes);
    float* const sums = copy + chunk_ * plane_;
    std::fill_n(copy, chunk_ * plane_ + stencils_.size() * outputs * size_, 0);
    const Axis::Phase& deep = slices_.phases[box.slice % slices_.out_step];
    for (size_t t = 0; t < deep.taps.size(); ++t) {
      const int64_t slice = box.slice / slices_.out_step * slices_.in_step + deep.offsets[t];
      for (int64_t c = 0; c < reading_.inputs && slice >= 0 && slice < reading_.sides[0].inputs;
           c += chunk_) {
        const int64_t count = std::min(chunk_, reading_.inputs - c),
                      first = box.group * reading_.inputs + c;
        Copy(box, slice, {first, first + count}, copy);
        const float* const weights = args_.weight + reading_.WeightAt(box.group, 0, c) +
                                     deep.taps[t] * args_.rows.size * args_.columns.size;
        for (int64_t at = 0; at < size; at += kPanel) {
          float* own = sums + at;
          for (const Stencil& stencil : stencils_) {
            TileProduct<float> product{
                {weights, filters_.data(), outputs, stencil.weights.data(), count * stencil.taps,
                 128},
                {copy + at, 0},
                {std::exchange(own, own + outputs * size_), size_, kPixelLanes},
                int(std::min(size - at, kPanel) / kPixelLanes),
                true};
            product.rows_of_b = stencil.inputs.data();
            if (stencil.taps) Multiply(product);
          }
        }
      }
    }
    for (int64_t k = 0; k < outputs; ++k)
      Write(box, k, sums, sums + stencils_.size() * outputs * size_);
  }

  // Weaves the phases together. Whole rows follow each other in the output, and go at once.
  void Write(const Box& box, int64_t output, const float* sums, float* line) const {
    const int64_t height = reading_.sides[1].outputs, down = rows_.out_step,
                  along = columns_.out_step;
    const Range rows{box.rows.begin * down, std::min(box.rows.end * down, height)};
    const Range columns{box.columns.begin * along, std::min(box.columns.end * along, to_.width)};
    const int64_t width = columns.size(), together = across_ == 1 ? rows.size() : 1;
    const int64_t of_phase = reading_.outputs * size_;
    for (int64_t top = rows.begin; top < rows.end; top += together) {
      for (int64_t row = top; row < top + together; ++row) {
        const float* const from = sums + row % down * along * of_phase + output * size_ +
                                  (row / down - box.rows.begin) * pitch_;
        float* const to = line + (row - top) * width;
        const auto weave = [&](int64_t phases) MXOP_INLINE_LAMBDA {
          for (int64_t j = 0; j < box.columns.size(); ++j) {
            for (int64_t phase = 0; phase < phases; ++phase)
              to[phases * j + phase] = from[phase * of_phase + j];
          }
        };
        along == 1 ? weave(1) : along == 2 ? weave(2) : weave(along);
      }
      const int64_t first = (box.slice * height + top) * to_.width + columns.begin;
      finisher_.Write(box.image, box.group * reading_.outputs + output,
                      {first, first + together * width}, reinterpret_cast<Pixel*>(line),
                      reinterpret_cast<Pixel*>(line + line_));
    }
  }

  const ConvolutionArgs& args_;
  const Reading reading_{args_};
  const Image& to_ = reading_.to;
  const PlainFinisher finisher_{args_.epilogue, to_};
  const Axis slices_{args_.slices, args_.is_backward}, rows_{args_.rows, args_.is_backward},
      columns_{args_.columns, args_.is_backward};
  const int64_t all_rows_ = rows_.InAPhase(reading_.sides[1].outputs),
                all_columns_ = columns_.InAPhase(to_.width);
  const int64_t width_ = EvenPart(
      all_columns_, std::max(all_rows_ > 1 ? kMostColumns : kBoxPixels, 4 * columns_.reach), 1);
  const int64_t across_ = DivideUp(all_columns_, width_), pitch_ = width_ + columns_.reach - 1;
  const int64_t chunk_ = std::min(reading_.inputs, kChannels);
  int64_t height_, tasks_;
  int64_t size_, plane_, line_,
      each_;  // floats: of one channel's sums, its copy, its results, and a thread
  int threads_;
  std::vector<Stencil> stencils_;
  std::vector<int64_t> filters_;
  float* scratch_;
};

}  // namespace

void ThinConvolution::Run(const Args& args, cpu::Context& context) {
  if ((*args.has_given_up = !AreFinite(args.weight, args.weight_size()))) return;
  AdviseHugePages(args.is_backward ? args.dx : args.y);
  Thin(args, context).Run();
}

MXOP_CPU_KERNEL(ThinConvolution);

}  // namespace mxop
