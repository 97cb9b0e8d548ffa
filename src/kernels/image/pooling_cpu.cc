// Each lane of a vector is a channel. A plain image is turned into such vectors a band of rows at a
// time. If it has too few channels for that, or too large windows, it is read where it lies.
#include "kernels/image/pooling.h"

#include "cpu/huge_pages.h"
#include "cpu/planes.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

// The loops take a Pixel or a float as V. These are their places, which arrays of floats hold.
template <class V>
using Places = std::conditional_t<std::is_same_v<V, float>, int32_t, Vec<int32_t>>;

constexpr int64_t kBandPixels = (128 << 10) / sizeof(Pixel);  // of inputs, for the second cache
constexpr int64_t kLongRow = 4 * kPixelLanes;  // a window so wide fills vectors by itself

// Some rows of outputs, and the rows of inputs that they read. Arrays start at the first of each.
struct Band {
  Range outputs, inputs;
};

// The inputs of one output.
struct Box {
  // Calls visit(its first input, that one's number in the box) for each line.
  template <class Visitor>
  MXOP_INLINE void ForEachLine(Visitor&& visit) const {
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t line = 0; line < lines; ++line)
        visit(corner + row * row_step + line * line_step, (row * lines + line) * width);
    }
  }

  int64_t corner, row_step, line_step;
  int64_t height, lines, width;
  float count;
};

// Calls visit(output, box) for each window of a band. The usual sizes are constants, so that the
// loops over a window unroll.
template <class Visitor>
MXOP_INLINE void ForEachWindow(const Pool::Args& args, Band band, Visitor&& visit) {
  const Pool::Axis down = args.rows, across = args.columns;
  const int64_t pitch = args.x.width;
  int64_t output = 0;
  for (int64_t i = band.outputs.begin; i < band.outputs.end; ++i) {
    const Pool::Extent rows = down.At(i);
    for (int64_t k = 0; k < args.lines.outputs; ++k) {
      const Pool::Extent lines = args.lines.At(k);
      const int64_t top = (rows.begin - band.inputs.begin) * pitch + lines.begin * across.inputs;
      const int64_t height = rows.end - rows.begin, depth = lines.end - lines.begin;
      for (int64_t j = 0; j < across.outputs; ++j) {
        const Pool::Extent columns = across.At(j);
        const int64_t width = columns.end - columns.begin;
        const auto of_size = [&](int64_t height, int64_t depth, int64_t width) MXOP_INLINE_LAMBDA {
          visit(output++, Box{top + columns.begin, pitch, across.inputs, height, depth, width,
                              rows.count * lines.count * columns.count});
        };
        depth == 2 && width == 2    ? of_size(height, 2, 2)
        : depth > 1                 ? of_size(height, depth, width)
        : height == 2 && width == 2 ? of_size(2, 1, 2)
        : height == 3 && width == 3 ? of_size(3, 1, 3)
        : width == 1                ? of_size(height, 1, 1)
                                    : of_size(height, 1, width);
      }
    }
  }
}

template <class V>
MXOP_INLINE V SumOfRow(const V* line, int64_t width) {
  if (std::is_same_v<V, float> && width >= kLongRow) {
    Pixel sums = {};
    ForEachVector<float>(width, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      sums += Load<float>(reinterpret_cast<const float*>(line) + i, extent);
    });
    return V{} + float(SumLanes(sums));
  }
  V sum = line[0];
  for (int64_t i = 1; i < width; ++i) sum += line[i];
  return sum;
}

template <class V>
void FindMeans(const Pool::Args& args, Band band, const V* x, V* y) {
  ForEachWindow(args, band, [=](int64_t output, Box box) MXOP_INLINE_LAMBDA {
    V sum = {};
    box.ForEachLine([&](int64_t first, int64_t)
                        MXOP_INLINE_LAMBDA { sum += SumOfRow(x + first, box.width); });
    y[output] = sum / box.count;
  });
}

template <class V>
void SpreadMeans(const Pool::Args& args, Band band, const V* dy, V* dx) {
  ForEachWindow(args, band, [=](int64_t output, Box box) MXOP_INLINE_LAMBDA {
    const V share = dy[output] / box.count;
    box.ForEachLine([&](int64_t first, int64_t) MXOP_INLINE_LAMBDA {
      for (int64_t i = 0; i < box.width; ++i) dx[first + i] += share;
    });
  });
}

MXOP_INLINE bool MayHoldNan(Pixel sum) { return AnyIsNotFinite(sum); }
MXOP_INLINE bool MayHoldNan(float sum) { return sum != sum; }

template <bool kHasPlaces, class V>
void FindMaxima(const Pool::Args& args, Band band, const V* x, V* y, V* places) {
  ForEachWindow(args, band, [=](int64_t output, Box box) MXOP_INLINE_LAMBDA {
    V best = x[box.corner], sum = {};
    Places<V> place = Places<V>{} + Pool::Place(0);
    const auto search = [&](auto is_better) MXOP_INLINE_LAMBDA {
      box.ForEachLine([&](int64_t first, int64_t number) MXOP_INLINE_LAMBDA {
        for (int64_t i = number == 0; i < box.width; ++i) {
          const V value = x[first + i];
          if (kHasPlaces) place = is_better(value) ? Places<V>{} + Pool::Place(number + i) : place;
          best = is_better(value) ? value : best;
          sum += value;
        }
      });
    };
    search([&](V value) MXOP_INLINE_LAMBDA { return value > best; });
    if (MayHoldNan(sum)) {
      search([&](V value) MXOP_INLINE_LAMBDA { return (value != value) & (best == best); });
    }
    y[output] = best;
    if (kHasPlaces) places[output] = BitCast<V>(place);
  });
}

template <class V>
void SpreadMaxima(const Pool::Args& args, Band band, const V* dy, const V* places, V* dx) {
  ForEachWindow(args, band, [=](int64_t output, Box box) MXOP_INLINE_LAMBDA {
    const auto place = BitCast<Places<V>>(places[output]);
    const V gradient = dy[output];
    box.ForEachLine([&](int64_t first, int64_t number) MXOP_INLINE_LAMBDA {
      for (int64_t i = 0; i < box.width; ++i)
        dx[first + i] += place == Pool::Place(number + i) ? gradient : V{};
    });
  });
}

// `places` may be null.
template <class V>
void Forward(const Pool::Args& args, Band band, const V* x, V* y, V* places) {
  if (places) return FindMaxima<true>(args, band, x, y, places);
  args.is_max ? FindMaxima<false>(args, band, x, y, places) : FindMeans(args, band, x, y);
}

// It adds to dx.
template <class V>
void Backward(const Pool::Args& args, Band band, const V* dy, const V* places, V* dx) {
  args.is_max ? SpreadMaxima(args, band, dy, places, dx) : SpreadMeans(args, band, dy, dx);
}

// How the rows of an image are cut. Windows may overlap, so going backward a band writes only its
// own rows, and takes all the earlier windows that reach into them.
class Bands {
 public:
  Bands(const Pool::Args& args, int64_t most_pixels) : rows_(args.rows) {
    const Pool::Extent middle = rows_.At(rows_.outputs / 2);
    const int64_t window = std::max(rows_.window.size, middle.end - middle.begin);
    const int64_t stride = DivideUp(rows_.inputs, rows_.outputs);
    // The rows that bands share are read for each, so a band is some times as high as those.
    const int64_t inputs = std::max(most_pixels / args.x.width, 4 * (window - stride));
    count = DivideUp(rows_.outputs, std::max<int64_t>(inputs / stride, 1));
    for (int64_t band = 0; band < count; ++band) {
      const Band own = At(band, args.is_backward);
      most_inputs = std::max(most_inputs, own.inputs.size() * args.x.width);
      most_outputs = std::max(most_outputs, own.outputs.size() * args.y.width);
    }
  }

  // The rows of dx that a band writes.
  Range OwnRows(int64_t band) const {
    const Range outputs = Range::Part(rows_.outputs, count, band);
    return {rows_.At(outputs.begin).begin,
            band + 1 < count ? rows_.At(outputs.end).begin : rows_.inputs};
  }

  Band At(int64_t band, bool is_backward) const {
    Range outputs = Range::Part(rows_.outputs, count, band);
    const Range own = OwnRows(band);
    while (is_backward && outputs.begin && rows_.At(outputs.begin - 1).end > own.begin) {
      --outputs.begin;
    }
    const int64_t end = rows_.At(outputs.end - 1).end;
    return {outputs, {rows_.At(outputs.begin).begin, is_backward ? std::max(end, own.end) : end}};
  }

  int64_t count, most_inputs = 0, most_outputs = 0;  // the last two in pixels

 private:
  const Pool::Axis rows_;
};

void PoolVectors(const Pool::Args& args, const Bands& bands, int threads, Context& context) {
  const Grouping grouping = Grouping::Whole(args.x.channels);
  const int64_t vectors = grouping.vectors(), tasks = args.x.batch * vectors * bands.count;
  const int64_t shares = std::min<int64_t>(threads, tasks);
  const int64_t each = bands.most_inputs + 2 * bands.most_outputs;
  Pixel* const scratch = context.Allocate<Pixel>(shares * each);
  ParallelFor(shares, threads, [&](int64_t share, int64_t) {
    Pixel *const for_x = scratch + share * each, *const for_y = for_x + bands.most_inputs,
                 *const for_places = for_y + bands.most_outputs;
    const Range own = Range::Part(tasks, shares, share);
    for (int64_t index = 0; index < bands.count; ++index) {
      const Band band = bands.At(index, args.is_backward);
      const Range rows = bands.OwnRows(index);
      const int64_t first_x = band.inputs.begin * args.x.width;
      const int64_t inputs = band.inputs.size() * args.x.width;
      const int64_t first_y = band.outputs.begin * args.y.width;
      const int64_t outputs = band.outputs.size() * args.y.width;
      const int64_t end = DivideUp(own.end - index, bands.count);
      for (int64_t at = DivideUp(own.begin - index, bands.count); at < end; ++at) {
        const auto plane_of = [&](const Image& image) {
          return Plane(image, grouping, at / vectors, at % vectors);
        };
        const Plane x = plane_of(args.x), y = plane_of(args.y);
        if (args.is_backward) {
          Pixel* const dx = bands.count == 1 ? x.Place(0, for_x) : for_x;
          std::fill_n(dx, inputs, Pixel{});
          const Pixel* const places =
              args.is_max ? plane_of(args.places).Read(first_y, outputs, for_places) : nullptr;
          Backward(args, band, y.Read(first_y, outputs, for_y), places, dx);
          const int64_t first = rows.begin * args.x.width;
          x.Write(first, rows.size() * args.x.width, dx + first - first_x);
          continue;
        }
        Pixel* const results = y.Place(first_y, for_y);
        Pixel* const places =
            args.places.data ? plane_of(args.places).Place(first_y, for_places) : nullptr;
        Forward(args, band, x.Read(first_x, inputs, for_x), results, places);
        if (places) plane_of(args.places).Write(first_y, outputs, places);
        y.Write(first_y, outputs, results);
      }
    }
  });
}

// For plain images. Going backward a plane is one band.
void PoolInPlace(const Pool::Args& args, const Bands& bands, int threads) {
  const int64_t count = args.is_backward ? 1 : bands.count;
  ParallelFor(args.x.batch * args.x.channels * count, threads, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const Band band = args.is_backward ? Band{{0, args.y.height}, {0, args.x.height}}
                                         : bands.At(task % count, false);
      const auto at = [&](const Image& image, Range rows) {
        if (!image.data) return static_cast<float*>(nullptr);
        return image.data + task / count * image.pixels() + rows.begin * image.width;
      };
      float *const x = at(args.x, band.inputs), *const y = at(args.y, band.outputs);
      float* const places = at(args.places, band.outputs);
      if (args.is_backward && !args.x.adds) std::fill_n(x, args.x.pixels(), float{});
      args.is_backward ? Backward(args, band, y, places, x) : Forward(args, band, x, y, places);
    }
  });
}

// One long row becomes a column, which can be cut into bands.
Pool::Args Upright(Pool::Args args) {
  if (args.x.height > 1 || args.y.height > 1 || args.columns.inputs <= kBandPixels ||
      args.y.width == 1 || args.lines.inputs * args.lines.outputs * args.lines.window.size > 1) {
    return args;
  }
  for (Image* image : {&args.x, &args.y, &args.places}) std::swap(image->height, image->width);
  std::swap(args.rows, args.columns);
  return args;
}

}  // namespace

void Pool::Run(const Args& given, cpu::Context& context) {
  const Args args = Upright(given);
  const auto is_plain = [](const Image& image) { return image.block == 1 || image.pixels() == 1; };
  // The rows of a blocked image need no copy.
  const bool is_copied = !Grouping::Whole(args.x.channels).Suits(args.x) || args.x.adds;
  const int threads = ThreadsFor(args.x.size(), context.threads);
  const Bands bands(args, is_copied ? kBandPixels : args.x.pixels() * kPixelLanes);
  // Turning a vector of channels round takes as long as two channels do by themselves.
  const bool wastes_lanes = args.x.batch * args.x.channels <= 2;
  const bool has_long_rows = !args.is_max && args.columns.At(0).end >= kLongRow;
  AdviseHugePages(args.is_backward ? args.x : args.y);
  if (is_plain(args.x) && is_plain(args.y) && is_plain(args.places) && !args.y.adds &&
      (wastes_lanes || has_long_rows || bands.most_inputs > 64 * kBandPixels)) {
    return PoolInPlace(args, bands, threads);
  }
  PoolVectors(args, bands, threads, context);
}

MXOP_CPU_KERNEL(Pool);

}  // namespace mxop
