// How Winograd's passes cut images into tiles, and hold the transformed ones.
#pragma once

#include <vector>

#include "cpu/gemm/gemm.h"
#include "kernels/convolution/convolution.h"
#include "kernels/convolution/winograd.h"

namespace mxop::winograd {

using namespace cpu;

// The indices from 0 to `count` times a step, for an IndexedMatrix.
inline std::vector<int64_t> Steps(int64_t count, int64_t step) {
  std::vector<int64_t> steps(count);
  for (int64_t i = 0; i < count; ++i) steps[i] = i * step;
  return steps;
}

// A square of pixels, which may reach beyond its image. It holds their offsets in a plane.
struct Square {
  int64_t image;
  int64_t first, row_step, column_step;
  Range rows, columns;  // those within the image

  bool Has(int row, int column) const {
    return rows.begin <= row && row < rows.end && columns.begin <= column && column < columns.end;
  }
  bool IsWhole(int side) const { return rows.size() == side && columns.size() == side; }
  int64_t Offset(int row, int column) const {
    return first + row * row_step + column * column_step;
  }
};

// A dilated convolution is several plain ones on interleaved grids, so a tile's pixels are
// `dilation` apart. Tiles are numbered through the batch.
class Tiling {
 public:
  Tiling(int side, const Image& output, Window rows, Window columns)
      : side_(side),
        rows_(rows),
        columns_(columns),
        first_rows_(Starts(output.height, rows.dilation)),
        first_columns_(Starts(output.width, columns.dilation)) {}

  int64_t per_image() const { return first_rows_.size() * first_columns_.size(); }

  Square Inputs(const Image& input, int64_t tile) const {
    return SquareOf(input, tile, side_ + 2, rows_.pad, columns_.pad);
  }
  Square Outputs(const Image& output, int64_t tile) const {
    return SquareOf(output, tile, side_, 0, 0);
  }

 private:
  std::vector<int64_t> Starts(int64_t length, int64_t dilation) const {
    std::vector<int64_t> starts;
    for (int64_t at = 0; at < length; ++at) {
      if (at / dilation % side_ == 0) starts.push_back(at);
    }
    return starts;
  }

  static Range Within(int64_t start, int64_t dilation, int side, int64_t length) {
    Range range{0, side};
    while (range.size() && start + range.begin * dilation < 0) ++range.begin;
    while (range.size() && start + (range.end - 1) * dilation >= length) --range.end;
    return range;
  }

  Square SquareOf(const Image& image, int64_t tile, int side, int64_t top, int64_t left) const {
    const int64_t across = first_columns_.size(), within = tile % per_image();
    const int64_t row = first_rows_[within / across] - top;
    const int64_t column = first_columns_[within % across] - left;
    return {tile / per_image(),
            (row * image.width + column) * image.block,
            rows_.dilation * image.width * image.block,
            columns_.dilation * image.block,
            Within(row, rows_.dilation, side, image.height),
            Within(column, columns_.dilation, side, image.width)};
  }

  const int side_;  // of a tile of outputs
  const Window rows_, columns_;
  const std::vector<int64_t> first_rows_, first_columns_;
};

// Calls visit(read), where read(row, column) gives a pixel of the square, or zero beyond the image.
template <int kSide, class Visitor>
MXOP_INLINE void VisitSquare(const float* plane, const Square& given, Visitor&& visit) {
  Square square = given;
  Pixel padded[kSide][kSide];
  if (!square.IsWhole(kSide)) {
    Unrolled<kSide * kSide>([&](int i)
                                MXOP_INLINE_LAMBDA { padded[i / kSide][i % kSide] = Pixel{}; });
    for (int row = square.rows.begin; row < square.rows.end; ++row) {
      for (int column = square.columns.begin; column < square.columns.end; ++column) {
        padded[row][column] = Load<float>(plane + square.Offset(row, column));
      }
    }
    plane = reinterpret_cast<const float*>(padded);
    square.first = 0, square.row_step = kSide * kPixelLanes, square.column_step = kPixelLanes;
  }
  visit([&](int row, int column)
            MXOP_INLINE_LAMBDA { return Load<float>(plane + square.Offset(row, column)); });
}

// The columns that the third tile to the right adds. A tile takes too long for the processor to
// look that far ahead by itself.
template <int kRows, int kColumns>
MXOP_INLINE void PrefetchLaterTile(const float* plane, const Square& square) {
  constexpr int kInALine = 64 / sizeof(Pixel);
  Unrolled<kRows * kColumns>([&](int i) MXOP_INLINE_LAMBDA {
    if (i % kInALine == 0)
      __builtin_prefetch(plane + square.Offset(i / kColumns, 3 * kColumns + i % kColumns));
  });
}

// For each point of a transformed tile, a matrix of vectors.
template <int kInputs>
struct TransformedTiles {
  // A transform touches all the points, which must not fall in the same sets of the cache.
  static int64_t PointStep(int64_t vectors) {
    constexpr int64_t kLine = 64 / sizeof(Pixel);
    return (DivideUp(vectors, kLine) | 1) * kLine;
  }
  static int64_t Size(int64_t vectors) { return kInputs * kInputs * PointStep(vectors); }

  TransformedTiles(Pixel* data, int64_t vectors) : data(data), point_step(PointStep(vectors)) {}

  float* Point(int point, int64_t vector = 0) const {
    return reinterpret_cast<float*>(data + point * point_step + vector);
  }

  // For TransformSquare.
  auto Reader(int64_t vector) const {
    return [from = data + vector, step = point_step](int row, int column)
               MXOP_INLINE_LAMBDA { return from[(row * kInputs + column) * step]; };
  }
  auto Writer(int64_t vector) const {
    return [to = data + vector, step = point_step](int row, int column, Pixel value)
               MXOP_INLINE_LAMBDA { to[(row * kInputs + column) * step] = value; };
  }

  Pixel* data;
  int64_t point_step;
};

// The offsets of the channels in tiles that were transformed as (vector, tile).
inline std::vector<int64_t> ChannelOffsets(int64_t channels, int64_t tiles) {
  std::vector<int64_t> offsets(channels);
  for (int64_t c = 0; c < channels; ++c) {
    offsets[c] = c / kPixelLanes * tiles * kPixelLanes + c % kPixelLanes;
  }
  return offsets;
}

// Some images of a batch at a time, with pixels that are vectors. That is a copy unless the array
// has such pixels itself.
class StagedImages {
 public:
  // So many that their copies stay in the cache, but with enough tiles to keep the threads busy.
  static int64_t ImagesAtOnce(const Image& x, const ConvolutionArgs& args, const Tiling& tiling) {
    constexpr int64_t kMostElements = 1 << 20, kLeastTiles = 192;
    int64_t copied = 0;
    for (const Image* image : {&x, &args.y, &args.epilogue.addend}) {
      const Grouping grouping = Grouping::Whole(image->channels, args.groups);
      if (!grouping.Suits(*image)) copied += grouping.vectors() * kPixelLanes * image->pixels();
    }
    if (!copied) return args.x.batch;
    return std::min(std::max(kMostElements / copied, DivideUp(kLeastTiles, tiling.per_image())),
                    args.x.batch);
  }

  StagedImages(const Image& image, int64_t groups, int64_t at_once, Context& context)
      : grouping(Grouping::Whole(image.channels, groups)),
        whole_(image),
        threads_(context.threads) {
    if (grouping.Suits(image)) return;
    copy_ = context.Allocate<Pixel>(at_once * grouping.vectors() * image.pixels());
  }

  Image Place(Range images) const {
    Image part = whole_;
    part.batch = images.size();
    if (!copy_) return part.data = whole_.At(images.begin, 0), part;
    part.data = reinterpret_cast<float*>(copy_), part.channels = grouping.vectors() * kPixelLanes;
    part.block = kPixelLanes, part.adds = false;
    return part;
  }

  Image Read(Range images) const {
    ForEachCopy(images,
                [&](const Plane& plane, Pixel* copy) { plane.Read(0, whole_.pixels(), copy); });
    return Place(images);
  }

  void Write(Range images) const {
    ForEachCopy(images,
                [&](const Plane& plane, Pixel* copy) { plane.Write(0, whole_.pixels(), copy); });
  }

  const Grouping grouping;

 private:
  template <class Visitor>
  void ForEachCopy(Range images, Visitor&& visit) const {
    const int64_t vectors = grouping.vectors();
    ParallelFor(copy_ ? images.size() * vectors : 0, ThreadsFor(whole_.size(), threads_),
                [&](int64_t at, int64_t end) {
                  for (; at < end; ++at) {
                    visit(Plane(whole_, grouping, images.begin + at / vectors, at % vectors),
                          copy_ + at * whole_.pixels());
                  }
                });
  }

  const Image whole_;
  const int threads_;
  Pixel* copy_ = nullptr;
};

// A multiplication is so much cheaper than an element of memory.
inline int ThreadsForTiles(const ConvolutionArgs& args, int64_t tiles, int threads) {
  return ThreadsFor(tiles * args.weight_size() / 2, threads);
}

// False if it is not finite.
bool FindWeightGradient(const ConvolutionArgs& args, Context& context);

}  // namespace mxop::winograd
