#include "ops/pooling.h"

#include "cpu/huge_pages.h"
#include "cpu/planes.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;
using Places = Vec<int32_t>;

// Calls visit(output, corner, height, width, count) for each window of a plane. The usual sizes
// are constants, so that the loops over a window unroll.
template <class Visitor>
MXOP_INLINE void ForEachWindow(const Pool::Args& args, Visitor&& visit) {
  int64_t output = 0;
  const int64_t pitch = args.x.width;
  for (const Pool::Extent rows : args.rows) {
    for (const Pool::Extent columns : args.columns) {
      const int64_t height = rows.end - rows.begin, width = columns.end - columns.begin;
      const auto of_size = [&](int64_t height, int64_t width) MXOP_INLINE_LAMBDA {
        visit(output++, rows.begin * pitch + columns.begin, height, width,
              rows.count * columns.count);
      };
      height == 2 && width == 2   ? of_size(2, 2)
      : height == 3 && width == 3 ? of_size(3, 3)
                                  : of_size(height, width);
    }
  }
}

void FindMeans(const Pool::Args& args, const Pixel* x, Pixel* y) {
  const int64_t pitch = args.x.width;
  ForEachWindow(args, [=](int64_t output, int64_t corner, int64_t height, int64_t width,
                          float count) MXOP_INLINE_LAMBDA {
    Pixel sum = {};
    for (int64_t row = 0; row < height; ++row) {
      const Pixel* const line = x + corner + row * pitch;
      Pixel of_row = line[0];
      for (int64_t i = 1; i < width; ++i) of_row += line[i];
      sum += of_row;
    }
    y[output] = sum / count;
  });
}

void SpreadMeans(const Pool::Args& args, const Pixel* dy, Pixel* dx) {
  const int64_t pitch = args.x.width;
  ForEachWindow(args, [=](int64_t output, int64_t corner, int64_t height, int64_t width,
                          float count) MXOP_INLINE_LAMBDA {
    const Pixel share = dy[output] / count;
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t i = 0; i < width; ++i) dx[corner + row * pitch + i] += share;
    }
  });
}

template <bool kHasPlaces>
void FindMaxima(const Pool::Args& args, const Pixel* x, Pixel* y, Pixel* places) {
  const int64_t pitch = args.x.width;
  ForEachWindow(args, [=](int64_t output, int64_t corner, int64_t height, int64_t width,
                          float) MXOP_INLINE_LAMBDA {
    Pixel best = x[corner], sum = {};
    Places place = Places{} + Pool::Place(0);
    const auto search = [&](auto is_better) MXOP_INLINE_LAMBDA {
      for (int64_t row = 0; row < height; ++row) {
        for (int64_t i = row == 0; i < width; ++i) {
          const Pixel value = x[corner + row * pitch + i];
          if (kHasPlaces)
            place = is_better(value) ? Places{} + Pool::Place(row * width + i) : place;
          best = is_better(value) ? value : best;
          sum += value;
        }
      }
    };
    search([&](Pixel value) MXOP_INLINE_LAMBDA { return value > best; });
    if (AnyIsNotFinite(sum)) {
      search([&](Pixel value) MXOP_INLINE_LAMBDA { return (value != value) & (best == best); });
    }
    y[output] = best;
    if (kHasPlaces) places[output] = Pixel(place);
  });
}

void SpreadMaxima(const Pool::Args& args, const Pixel* dy, const Pixel* places, Pixel* dx) {
  const int64_t pitch = args.x.width;
  ForEachWindow(args, [=](int64_t output, int64_t corner, int64_t height, int64_t width,
                          float) MXOP_INLINE_LAMBDA {
    const Places place = Places(places[output]), gradient = Places(dy[output]);
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t i = 0; i < width; ++i) {
        dx[corner + row * pitch + i] += Pixel(gradient & (place == Pool::Place(row * width + i)));
      }
    }
  });
}

}  // namespace

void Pool::Run(const Args& args, cpu::Context& context) {
  const Grouping grouping = Grouping::Whole(args.x.channels);
  const int64_t inputs = args.x.pixels(), outputs = args.y.pixels(), vectors = grouping.vectors();
  const int64_t planes = args.x.batch * vectors, each = inputs + 2 * outputs;
  const int threads = ThreadsFor(args.x.size(), context.threads);
  const int64_t shares = std::min<int64_t>(threads, planes);
  Pixel* const scratch = context.Allocate<Pixel>(shares * each);
  AdviseHugePages(args.is_backward ? args.x : args.y);
  ParallelFor(shares, threads, [&](int64_t share, int64_t) {
    Pixel *const for_x = scratch + share * each, *const for_y = for_x + inputs,
                 *const for_places = for_y + outputs;
    const Range own = Range::Part(planes, shares, share);
    for (int64_t at = own.begin; at < own.end; ++at) {
      const auto plane_of = [&](const Image& image) {
        return Plane(image, grouping, at / vectors, at % vectors);
      };
      const Plane x = plane_of(args.x), y = plane_of(args.y);
      if (args.is_backward) {
        const Pixel* dy = y.Read(0, outputs, for_y);
        Pixel* const dx = x.Place(0, for_x);
        std::fill_n(dx, inputs, Pixel{});
        args.is_max ? SpreadMaxima(args, dy, plane_of(args.places).Read(0, outputs, for_places), dx)
                    : SpreadMeans(args, dy, dx);
        x.Write(0, inputs, dx);
        continue;
      }
      const Pixel* const data = x.Read(0, inputs, for_x);
      Pixel* const results = y.Place(0, for_y);
      if (args.places.data) {
        const Plane places = plane_of(args.places);
        FindMaxima<true>(args, data, results, places.Place(0, for_places));
        places.Write(0, outputs, places.Place(0, for_places));
      } else {
        args.is_max ? FindMaxima<false>(args, data, results, nullptr)
                    : FindMeans(args, data, results);
      }
      y.Write(0, outputs, results);
    }
  });
}

MXOP_CPU_KERNEL(Pool);

}  // namespace mxop
