// The gradient of the weights as products over pixels. The rows of A are channels of x at one tap,
// and B is dy, with a channel in each lane. If dy has too few for that, the two swap their roles.
//
// The pixels are cut into slices by the shape alone. Each slice has sums of its own, and those are
// added in order, so the thread count changes no bit.
#include "cpu/gemm/gemm.h"
#include "cpu/huge_pages.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/windows.h"

namespace mxop {
namespace direct {
namespace {

constexpr int64_t kBlockPixels =
    (24 << 10) / (kMostVectors * sizeof(Pixel));  // for the nearest cache
constexpr int64_t kMostSums = (192 << 10) / (kMostVectors * sizeof(Pixel));  // rows, for the second
constexpr int64_t kMostSlices = 16, kMostElementsOfSums = 1 << 19, kLeastTasks = 8;

struct alignas(64) Scratch {
  Pixel *block, *copy, *sums;
  int64_t *windows, *rows;
  std::vector<Windows::Pairs> pairs = {};
};

class WeightGradient {
 public:
  WeightGradient(const ConvolutionArgs& args, Context& context)
      : args_(args),
        source_(given_, !args.in_bfloat16, false, false, context),
        threads_(
            ThreadsFor(args.y.size() * inputs_ * taps_ / 8 + args.weight_size(), context.threads)) {
    const int64_t pixels = source_.at_once * given_.to.pixels();
    while (2 * slices_ <= std::min(pixels / (4 * kBlockPixels), kMostSlices) &&
           2 * slices_ * of_slice_ * kPixelLanes <= kMostElementsOfSums) {
      slices_ *= 2;
    }
    const int64_t wanted = DivideUp(kLeastTasks * (threads_ > 1), slices_ * args.groups * panels_);
    chunk_ =
        EvenPart(inputs_,
                 RoundUp(std::min(kMostSums / taps_,
                                  std::max<int64_t>(inputs_ / std::max<int64_t>(wanted, 1), 48)) +
                             1,
                         kTileRows),
                 kTileRows);
    chunks_ = DivideUp(inputs_, chunk_);
    const bool is_one_piece = slices_ == 1 && source_.at_once == args.x.batch;
    if (!is_one_piece) sums_ = context.Allocate<Pixel>(slices_ * of_slice_);
    for (int thread = 0; thread < threads_; ++thread) {
      scratch_.push_back(
          {context.AllocateFor<Pixel>(thread, kBlockPixels * kMostVectors),
           context.AllocateFor<Pixel>(thread, kBlockPixels),
           context.AllocateFor<Pixel>(thread, is_one_piece * chunk_ * taps_ * kMostVectors),
           context.AllocateFor<int64_t>(thread, 2 * kBlockPixels * taps_),
           context.AllocateFor<int64_t>(thread, chunk_ * (taps_ + 1))});
    }
  }

  void Run() {
    const int64_t batch = args_.x.batch, parts = args_.groups * panels_ * chunks_;
    for (int64_t first = 0; first < batch; first += source_.at_once) {
      const Range images{first, std::min(first + source_.at_once, batch)};
      const float* const data = source_.Read(images);
      ForEachTask(slices_ * parts, threads_, [&](int64_t task, int thread) {
        const Part part = PartAt(task % parts, task / parts, scratch_[thread]);
        for (int j = 0; first == 0 && j < part.vectors; ++j)
          std::fill_n(part.sums + j * part.vector_step, part.channels.size() * taps_, Pixel{});
        const Range pixels = Range::Part(images.size() * given_.to.pixels(), slices_, task / parts);
        Add(part, data, first, pixels, scratch_[thread]);
        if (!sums_) Write(part);
      });
    }
    ForEachTask(sums_ ? parts : 0, threads_, [&](int64_t task, int thread) {
      const Part part = PartAt(task, 0, scratch_[thread]);
      for (int64_t j = 0; j < part.vectors; ++j) {
        Pixel* const total = part.sums + j * part.vector_step;
        for (int64_t slice = 1; slice < slices_; ++slice) {
          for (int64_t i = 0; i < part.channels.size() * taps_; ++i)
            total[i] += total[slice * of_slice_ + i];
        }
      }
      Write(part);
    });
  }

 private:
  // Some channels of A and some vectors of B. Its sums are (vector, channel, tap).
  struct Part {
    int64_t group, first_vector;
    int vectors;
    Range channels;
    Pixel* sums;
    int64_t vector_step;
  };

  static bool TurnsRound(const ConvolutionArgs& args) {
    const auto waste = [&](const Image& image) {
      return double(RoundUp(image.channels / args.groups, kPixelLanes)) / image.channels;
    };
    return !args.has_channels_last && waste(args.y) > 1.4 * waste(args.x);
  }

  Part PartAt(int64_t index, int64_t slice, const Scratch& scratch) const {
    const int64_t group = index / chunks_ / panels_, first = index % chunks_ * chunk_;
    const Range vectors = Range::Part(vectors_, panels_, index / chunks_ % panels_);
    Part part{group,
              vectors.begin,
              int(vectors.size()),
              {first, std::min(first + chunk_, inputs_)},
              scratch.sums,
              chunk_ * taps_};
    if (!sums_) return part;
    part.sums =
        sums_ + slice * of_slice_ + ((group * vectors_ + vectors.begin) * inputs_ + first) * taps_;
    part.vector_step = inputs_ * taps_;
    return part;
  }

  // As (pixel, vector). False if a value is not finite.
  bool ReadBlock(const Part& part, int64_t first_image, Range pixels, Scratch& scratch) const {
    const int64_t in_image = given_.to.pixels();
    Bits32 all = {};
    for (int64_t at = pixels.begin, count; at < pixels.end; at += count) {
      count = std::min(pixels.end - at, in_image - at % in_image);
      for (int j = 0; j < part.vectors; ++j) {
        const Pixel* const from = Plane(given_.to, lanes_, first_image + at / in_image,
                                        part.group * vectors_ + part.first_vector + j)
                                      .Read(at % in_image, count, scratch.copy);
        Pixel* const to = scratch.block + (at - pixels.begin) * part.vectors + j;
        for (int64_t i = 0, step = part.vectors; i < count; ++i)
          all |= Bits32((to[i * step] = from[i]) * 0);
      }
    }
    return !AnyIsNotFinite(Pixel(all));
  }

  void Add(const Part& part, const float* data, int64_t first_image, Range pixels,
           Scratch& scratch) const {
    const int64_t count = part.channels.size(), first = part.group * inputs_ + part.channels.begin;
    int64_t *const channels = scratch.rows, *const all_rows = channels + count;
    for (int64_t c = 0; c < count; ++c) {
      channels[c] = OffsetOf(given_.from, first + c);
      const int64_t own = OffsetOf(windows_.from, first + c);
      if (windows_.is_whole)
        windows_.ForEachTap(
            [&](int64_t tap, int64_t offset) { all_rows[c * taps_ + tap] = own + offset; });
    }
    float* const sums = reinterpret_cast<float*>(part.sums);
    const int64_t blocks = DivideUp(pixels.size(), kBlockPixels),
                  pitch = part.vectors * kPixelLanes;
    for (int64_t block = 0; block < blocks; ++block) {
      Range own = Range::Part(pixels.size(), blocks, block);
      own.begin += pixels.begin, own.end += pixels.begin;
      const bool is_finite = ReadBlock(part, first_image, own, scratch);
      TileProduct<float> product{
          {data, all_rows, count * taps_, scratch.windows, own.size(), kBlockPixels},
          {reinterpret_cast<float*>(scratch.block), pitch},
          {sums, kPixelLanes, part.vector_step * kPixelLanes},
          part.vectors,
          true};
      product.has_pairs = args_.in_bfloat16;
      // Zeros of padding would turn an infinity into NaN.
      if (windows_.is_whole && (is_finite || !source_.is_padded)) {
        windows_.FindCorners(own, scratch.windows);
        Multiply(product);
        continue;
      }
      unpadded_.FindPairs(own, pitch, scratch.windows, scratch.pairs);
      for (const Windows::Pairs& pairs : scratch.pairs) {
        product.a = {given_.from.At(first_image, 0),
                     channels,
                     count,
                     pairs.inputs,
                     pairs.count,
                     kBlockPixels};
        product.rows_of_b = pairs.outputs;
        product.c.data = sums + pairs.tap * kPixelLanes, product.c.row_step = taps_ * kPixelLanes;
        Multiply(product);
      }
    }
  }

  // As an image whose channels are the lanes.
  void Write(const Part& part) const {
    const auto write = [&](int64_t first, int64_t pitch, int64_t count, int j, const Pixel* sums) {
      const Image weights{static_cast<float*>(args_.dweight.data) + first,
                          1,
                          given_.outputs,
                          1,
                          pitch,
                          1,
                          args_.dweight.adds()};
      Plane(weights, Grouping::Whole(given_.outputs), 0, part.first_vector + j)
          .Write(0, count, sums);
    };
    const int64_t first = given_.WeightAt(part.group, 0, part.channels.begin),
                  count = part.channels.size();
    std::vector<Pixel> of_tap(args_.has_channels_last * count);
    for (int j = 0; j < part.vectors; ++j) {
      const Pixel* const sums = part.sums + j * part.vector_step;
      if (given_.is_turned()) {
        for (int64_t c = 0; c < count; ++c)
          write(first + c * given_.in_stride, taps_, taps_, j, sums + c * taps_);
      } else if (!args_.has_channels_last) {
        write(first, given_.out_stride, count * taps_, j, sums);
      } else {
        for (int64_t tap = 0; tap < taps_; ++tap) {
          for (int64_t c = 0; c < count; ++c) of_tap[c] = sums[c * taps_ + tap];
          write(first + tap * given_.tap_stride, given_.out_stride, count, j, of_tap.data());
        }
      }
    }
  }

  const ConvolutionArgs& args_;
  const Reading given_{args_, TurnsRound(args_), TurnsRound(args_) ? args_.x : args_.y};
  const Source source_;
  const Windows windows_{source_.reading}, unpadded_{given_};
  const Grouping lanes_ = Grouping::Whole(given_.to.channels, args_.groups);
  // These are all of one group.
  const int64_t inputs_ = given_.inputs, taps_ = given_.taps,
                vectors_ = lanes_.padded / kPixelLanes;
  const int64_t panels_ = DivideUp(vectors_, kMostVectors);
  const int64_t of_slice_ = args_.groups * vectors_ * inputs_ * taps_;
  const int threads_;
  int64_t slices_ = 1, chunk_, chunks_;
  Pixel* sums_ = nullptr;  // as (slice, vector, channel, tap), unless each task has all its pixels
  std::vector<Scratch> scratch_;
};

// The batch is summed over too, so in bfloat16 two images become one whose pixels are pairs.
void AddInBfloat16(const ConvolutionArgs& given, Context& context) {
  constexpr int64_t kMostElements = 1 << 22;
  const int64_t batch = given.x.batch, each = (given.x.size() + given.y.size()) / batch;
  const int64_t at_once = std::clamp<int64_t>(kMostElements / each, 1, DivideUp(batch, 2));
  ConvolutionArgs args = given;
  for (Image* copy : {&args.x, &args.y})
    copy->data = context.Allocate<float>(at_once * copy->channels * copy->pixels());
  for (int64_t first = 0; first < batch; first += 2 * at_once) {
    args.x.batch = args.y.batch = std::min(at_once, DivideUp(batch - first, 2));
    const int threads = ThreadsFor(args.x.batch * each, context.threads);
    ParallelFor(args.x.batch * threads, threads, [&](int64_t task, int64_t end) {
      for (; task < end; ++task) {
        for (const auto member : {&ConvolutionArgs::x, &ConvolutionArgs::y}) {
          const Image &from = given.*member, &to = args.*member;
          const int64_t size = from.channels * from.pixels(), image = first + task / threads * 2;
          const Range own = Range::Part(size, threads, task % threads);
          const float* const start = from.At(image, 0) + own.begin;
          PairRuns(start, image + 1 < batch ? start + size : nullptr, own.size(),
                   to.At(task / threads, 0) + own.begin);
        }
      }
    });
    Context nested = context.Nested();
    WeightGradient(args, nested).Run();
    args.dweight.request = Request::kAdd;
  }
}

}  // namespace
}  // namespace direct

void DirectWeightGradient::Run(const Args& args, cpu::Context& context) {
  cpu::AdviseHugePages(args.dweight, args.weight_size() * sizeof(float));
  args.in_bfloat16 ? direct::AddInBfloat16(args, context)
                   : direct::WeightGradient(args, context).Run();
}

MXOP_CPU_KERNEL(DirectWeightGradient);

}  // namespace mxop
