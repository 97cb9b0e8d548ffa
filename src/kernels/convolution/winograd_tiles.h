// How Winograd's passes cut images into tiles, and hold the transformed ones.
#pragma once

#include <vector>

#include "cpu/gemm/gemm.h"
#include "kernels/convolution/sides.h"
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

// A piece of the rows times one of the columns, at one tap of the slices.
struct Term {
  Term(int64_t slice_offset, int64_t slice_tap, const Piece& down, const Piece& across,
       const ConvolutionArgs& args)
      : offsets{slice_offset, down.offset, across.offset} {
    int64_t last = 0;
    for (int i = 0; i < kWindow; ++i) {
      const int64_t row = down.taps[i / kTaps], column = across.taps[i % kTaps];
      taps[i] = row < 0 || column < 0
                    ? -1
                    : (slice_tap * args.rows.size + row) * args.columns.size + column;
      if (taps[i] >= 0) first_tap = std::min(first_tap, taps[i]), last = std::max(last, taps[i]);
    }
    span = last - first_tap + 1;
  }

  // The weights' first point is their first tap, and their last point is their last tap.
  bool Has(int point, int side) const {
    const auto has = [&](int at, int first, int last) {
      return at == 0 ? taps[first] >= 0 : at < side - 1 || taps[last] >= 0;
    };
    return has(point / side, 1, 7) && has(point % side, 3, 5);
  }

  std::array<int64_t, 3> offsets;  // of its first input
  int64_t taps[kWindow];           // in a filter, or -1
  int64_t first_tap = INT64_MAX, span;
};

struct Phase {
  std::array<int64_t, 3> firsts;  // its first output
  std::vector<Term> terms;
};

// A dilated convolution is several plain ones on interleaved grids, so a tile's pixels may lie
// apart. All phases have the same tiles, which are numbered through the batch.
class Tiling {
 public:
  Tiling(int side, const ConvolutionArgs& args, const Reading& reading)
      : side_(side), sides_(reading.sides) {
    const bool turns = reading.is_turned();
    const Axis axes[] = {{args.slices, turns}, {args.rows, turns}, {args.columns, turns}};
    for (int k = 0; k < 3; ++k) {
      grids_[k] = k ? GridOf(sides_[k].window) : 1;
      for (int64_t at = 0; at < axes[k].InAPhase(sides_[k].outputs); ++at) {
        if (k == 0 || at / grids_[k] % side == 0) starts_[k].push_back(at);
      }
    }
    for (const Axis::Phase& deep : axes[0].phases) {
      for (const Axis::Phase& down : axes[1].phases) {
        for (const Axis::Phase& across : axes[2].phases) AddPhase(deep, down, across, args);
      }
    }
  }

  int64_t per_image() const { return starts_[0].size() * starts_[1].size() * starts_[2].size(); }

  Square Inputs(const Image& input, int64_t tile, const Term& term) const {
    return SquareOf(input, tile, true, term.offsets);
  }
  Square Outputs(const Image& output, int64_t tile, const Phase& phase) const {
    return SquareOf(output, tile, false, phase.firsts);
  }

  std::vector<Phase> phases;
  int64_t most_terms = 0, most_span = 0;

 private:
  void AddPhase(const Axis::Phase& deep, const Axis::Phase& down, const Axis::Phase& across,
                const ConvolutionArgs& args) {
    std::vector<Term>& terms =
        phases.emplace_back(Phase{{deep.first, down.first, across.first}, {}}).terms;
    const std::vector<Piece> rows = PiecesOf(down, sides_[1].in_step() * grids_[1]);
    const std::vector<Piece> columns = PiecesOf(across, sides_[2].in_step() * grids_[2]);
    for (size_t t = 0; t < deep.taps.size(); ++t) {
      for (const Piece& row : rows) {
        for (const Piece& column : columns)
          most_span = std::max(
              most_span, terms.emplace_back(deep.offsets[t], deep.taps[t], row, column, args).span);
      }
    }
    most_terms = std::max<int64_t>(most_terms, terms.size());
  }

  static Range Within(int64_t start, int64_t step, int side, int64_t length) {
    Range range{0, side};
    while (range.size() && start + range.begin * step < 0) ++range.begin;
    while (range.size() && start + (range.end - 1) * step >= length) --range.end;
    return range;
  }

  Square SquareOf(const Image& image, int64_t tile, bool is_input,
                  std::array<int64_t, 3> at) const {
    int64_t steps[3], lengths[3];
    for (int k = 2; k >= 0; --k) {
      const int64_t count = starts_[k].size(), rest = count > 1 ? tile / count : tile;
      const int64_t step = is_input ? sides_[k].in_step() : sides_[k].out_step();
      at[k] += starts_[k][tile - rest * count] * step, steps[k] = step * grids_[k];
      lengths[k] = is_input ? sides_[k].inputs : sides_[k].outputs, tile = rest;
    }
    const int side = side_ + 2 * is_input;
    return {tile,
            ((at[0] * lengths[1] + at[1]) * image.width + at[2]) * image.block,
            steps[1] * image.width * image.block,
            steps[2] * image.block,
            Within(at[1], steps[1], at[0] >= 0 && at[0] < lengths[0] ? side : 0, lengths[1]),
            Within(at[2], steps[2], side, lengths[2])};
  }

  const int side_;  // of a tile of outputs
  const std::array<Side, 3> sides_;
  int64_t grids_[3];
  std::vector<int64_t> starts_[3];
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

}  // namespace mxop::winograd
