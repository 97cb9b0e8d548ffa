#include "cpu/rows/rows.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/rows/loops.h"
#include "cpu/staging.h"

namespace mxop::cpu {
namespace {

constexpr int kMostRows = 1024;  // of a tile
constexpr int kLineBytes = 64;
constexpr int64_t kTileBytes = 8 << 10;         // three of these stay in L1
constexpr int64_t kLeastStripBytes = 256;       // of each line, if rows are interleaved
constexpr int64_t kMostWholeBytes = 512 << 10;  // a larger tile is cut into slabs
constexpr int64_t kSlabBytes = 64 << 10;
constexpr int64_t kLeastSlabLength = 32;
constexpr int64_t kShortRowVectors = 2;
constexpr int64_t kSmallPlane = 256;  // elements
// With its input, a larger output would not still be in the cache when the next operator reads it.
constexpr int64_t kStreamingBytes = 12'000'000;

enum class Order {
  kContiguous,
  kInterleaved,  // a tile is a strip of one plane's lanes
  kTransposed,   // planes are too small for vectors, so a tile's are interleaved in scratch memory
};

// How the rows are cut up. It depends on the shape alone.
template <class A>
struct RowPlan {
  static constexpr int64_t kBytes = sizeof(A);
  View view;
  Order order;
  int64_t tile_planes = 1;
  int64_t tile_lanes;
  int64_t slab_length;

  explicit RowPlan(const View& view) : view(view), tile_lanes(view.lanes), slab_length(view.inner) {
    const int64_t plane = view.inner * view.lanes;
    const bool is_small = view.lanes == 1 ? plane < kShortRowVectors * kLanes<A>
                                          : view.lanes < kLanes<A> && plane <= kSmallPlane;
    if (is_small) {
      order = Order::kTransposed;
      const int64_t fitting = std::min<int64_t>(kTileBytes / kBytes / RoundUp(plane, kLanes<A>),
                                                kMostRows / view.lanes);
      tile_planes = std::max<int64_t>(fitting / kLanes<A>, 1) * kLanes<A>;
    } else if (view.lanes == 1) {
      order = Order::kContiguous;
      tile_planes = std::clamp<int64_t>(kTileBytes / kBytes / plane, 1, kMostRows);
      if (plane * kBytes > kMostWholeBytes) slab_length = kSlabBytes / kBytes;
    } else {
      order = Order::kInterleaved;
      const int64_t strip = std::max<int64_t>(kTileBytes / view.inner, kLeastStripBytes) / kBytes;
      const bool is_long = std::min(strip, view.lanes) * view.inner * kBytes > kMostWholeBytes;
      const int64_t widest = is_long ? kMostRows : std::min<int64_t>(strip, kMostRows);
      const int64_t even = DivideUp(view.lanes, DivideUp(view.lanes, widest));
      tile_lanes = std::min(view.lanes, RoundUp(even, kLineBytes / kBytes));
      if (is_long) {
        slab_length = std::max<int64_t>(kSlabBytes / kBytes / RoundUp(tile_lanes, kLanes<A>),
                                        kLeastSlabLength);
      }
    }
  }

  // Lines a multiple of 4 KB apart compete for the same few places in L1, so a tile that is read
  // three times is better off as a copy.
  bool LinesCollide() const {
    return view.lanes * kBytes % 4096 == 0 && view.inner * kLeastStripBytes <= 2 * kTileBytes;
  }

  int64_t strips() const { return DivideUp(view.lanes, tile_lanes); }
  int64_t tiles() const { return DivideUp(view.planes, tile_planes) * strips(); }
  int64_t slabs() const { return DivideUp(view.inner, slab_length); }
};

// One thread's access to the slabs of tiles: in the arrays themselves if they hold A, and otherwise
// through scratch memory.
template <class A>
class Stage {
 public:
  Stage(const RowPlan<A>& plan, const RowOperands& operands, const RowLoops<A>& loops)
      : plan_(plan), operands_(operands), arrays_(operands.arrays), loops_(loops) {
    constexpr DType kOwn = std::is_same_v<A, float> ? DType::kFloat32 : DType::kFloat64;
    is_direct_ = arrays_.dtype == kOwn && operands.out_dtype == kOwn && !arrays_.out.adds() &&
                 !operands.lengths.values && plan.order != Order::kTransposed &&
                 (loops.reads_dy || !plan.LinesCollide());
    if (is_direct_ && !PadsTerms()) return;
    const auto padded = [](int64_t count) { return RoundUp(count, kLanes<A>); };
    const int64_t size = plan.order == Order::kInterleaved
                             ? plan.slab_length * padded(plan.tile_lanes)
                             : plan.tile_planes * padded(plan.slab_length * plan.tile_lanes);
    const int64_t lines = DivideUp(size * sizeof(A), kLineBytes) + 1;
    memory_.reset(new Line[lines * (1 + loops.reads_dy + (plan.order == Order::kTransposed))]);
    x_ = memory_[0].values;
    dy_ = memory_[lines * loops.reads_dy].values;
    flat_ = plan.order == Order::kTransposed ? memory_[lines * (1 + loops.reads_dy)].values : x_;
  }

  ~Stage() {
    if (tile_.streams) _mm_sfence();
  }

  bool is_direct() const { return is_direct_; }

  const Tile<A>& Open(int64_t tile, int64_t slab) {
    Locate(tile, slab);
    if (is_direct_) {
      tile_.x = static_cast<const A*>(arrays_.x) + offset_;
      tile_.dy = static_cast<const A*>(arrays_.dy) + offset_;
      tile_.out = static_cast<A*>(arrays_.out.data) + offset_;
      tile_.stride = block_.array_stride;
      tile_.terms = memory_ ? x_ : tile_.out;
      tile_.term_padding = memory_ ? block_.scratch_stride - block_.array_stride : 0;
      tile_.next = Next();
      tile_.streams = Streams();
      return tile_;
    }
    tile_.x = tile_.out = tile_.terms = x_;
    // A strip's indices in scratch memory are not those in the arrays, so it is fetched as it
    // moves.
    const auto here = reinterpret_cast<uintptr_t>(x_);
    tile_.next = plan_.order == Order::kInterleaved ? NextTile{here, here, here, 0} : Next();
    tile_.dy = dy_;
    tile_.stride = plan_.order == Order::kTransposed ? tile_.rows : block_.scratch_stride;
    if (operands_.lengths.values) ReadLengths();
    Bring(arrays_.x, x_, loops_.padding);
    if (loops_.reads_dy) Bring(arrays_.dy, dy_, 0);
    return tile_;
  }

  // Once the tile's output is complete.
  void Close() {
    if (is_direct_) return;
    if (operands_.lengths.values) Mask(x_, 0);
    if (plan_.order == Order::kTransposed) Deinterleave(x_, padded_planes(), group_size(), flat_);
    Export(flat_, block_, MovingAhead(), arrays_.out.data, operands_.out_dtype, offset_,
           arrays_.out.adds());
  }

 private:
  struct alignas(kLineBytes) Line {
    A values[kLineBytes / sizeof(A)];
  };

  int64_t group_size() const { return plan_.view.inner * plan_.view.lanes; }
  int padded_planes() const { return RoundUp(planes_, kLanes<A>); }

  // A load waits for an earlier partial store that its vector overlaps, as that of the next row
  // would.
  bool PadsTerms() const {
    return loops_.maps_terms && plan_.order == Order::kContiguous && plan_.tile_planes > 1 &&
           plan_.view.inner % kLanes<A> != 0;
  }

  NextTile Next() const {
    const int bytes = SizeOf(arrays_.dtype);
    const auto in = [&](const void* array) {
      return reinterpret_cast<uintptr_t>(array) + (offset_ + ahead_) * bytes;
    };
    const bool is_alike = operands_.out_dtype == arrays_.dtype;
    return {in(arrays_.x), in(arrays_.dy), in(is_alike ? arrays_.out.data : arrays_.x), bytes};
  }

  int64_t MovingAhead() const { return plan_.order == Order::kInterleaved ? ahead_ : 0; }

  void Locate(int64_t tile, int64_t slab) {
    const View& view = plan_.view;
    const int64_t strips = plan_.strips(), lane = tile % strips * plan_.tile_lanes;
    const int64_t plane = tile / strips * plan_.tile_planes;
    planes_ = std::min(plan_.tile_planes, view.planes - plane);
    first_row_ = plane * view.lanes + lane;
    start_ = slab * plan_.slab_length;
    offset_ = plane * group_size() + start_ * view.lanes + lane;
    tile_.length = std::min(plan_.slab_length, view.inner - start_);
    ahead_ = plan_.tile_planes * plan_.slab_length * view.lanes;
    if (plan_.order == Order::kContiguous) {
      tile_.rows = planes_;
      ahead_ = plan_.tile_planes * view.inner;
      block_ = {planes_, tile_.length, view.inner, RoundUp(tile_.length, kLanes<A>)};
    } else if (plan_.order == Order::kInterleaved) {
      tile_.rows = std::min(plan_.tile_lanes, view.lanes - lane);
      block_ = {tile_.length, tile_.rows, view.lanes, RoundUp(tile_.rows, kLanes<A>)};
      if (tile_.length == view.inner) {
        ahead_ = lane + tile_.rows < view.lanes ? tile_.rows : ahead_ - lane;
      }
    } else {
      tile_.rows = padded_planes() * view.lanes;
      block_ = {1, planes_ * group_size(), 0, 0};
    }
  }

  bool Streams() const {
    const auto is_whole_lines = [](uintptr_t bytes) { return bytes % kLineBytes == 0; };
    return !loops_.maps_terms && !arrays_.reads_out() &&
           plan_.view.size() * plan_.kBytes >= kStreamingBytes &&
           is_whole_lines(reinterpret_cast<uintptr_t>(arrays_.out.data)) &&
           is_whole_lines(block_.array_stride * sizeof(A));
  }

  void Bring(const void* array, A* to, A padding) {
    const bool transposes = plan_.order == Order::kTransposed;
    Import(array, arrays_.dtype, offset_, block_, MovingAhead(), transposes ? flat_ : to);
    if (transposes) {
      std::fill(flat_ + block_.width, flat_ + padded_planes() * group_size() + kLanes<A>, 0);
      Interleave(flat_, padded_planes(), group_size(), to);
    }
    if (operands_.lengths.values) Mask(to, padding);
  }

  // Counted from the start of the slab.
  void ReadLengths() {
    const auto of_row = [&](int64_t row) {
      const int64_t length = operands_.lengths.At(first_row_ + row, plan_.view.inner);
      return A(std::clamp<int64_t>(length - start_, 0, tile_.length));
    };
    std::fill_n(lengths_, RoundUp(tile_.rows, kLanes<A>), 0);
    if (plan_.order != Order::kTransposed) {
      for (int row = 0; row < tile_.rows; ++row) lengths_[row] = of_row(row);
      return;
    }
    for (int64_t lane = 0, lanes = plan_.view.lanes; lane < lanes; ++lane) {
      for (int plane = 0; plane < planes_; ++plane) {
        lengths_[lane * padded_planes() + plane] = of_row(plane * lanes + lane);
      }
    }
  }

  // Overwrites what lies beyond each row's length.
  void Mask(A* values, A with) const {
    const Tile<A> tile = tile_;
    const Vec<A> filler = Broadcast(with);
    if (plan_.order == Order::kContiguous) {
      for (int row = 0; row < tile.rows; ++row, values += tile.stride) {
        const int length = lengths_[row];
        for (int i = length / kLanes<A> * kLanes<A>; i < tile.length; i += kLanes<A>) {
          Store<A>(values + i, FirstLanes<Vec<A>>(length - i) ? Load<A>(values + i) : filler);
        }
      }
      return;
    }
    for (int i = 0; i < tile.length; ++i, values += tile.stride) {
      for (int row = 0; row < tile.rows; row += kLanes<A>) {
        Store<A>(values + row, A(i) < Load<A>(lengths_ + row) ? Load<A>(values + row) : filler);
      }
    }
  }

  const RowPlan<A>& plan_;
  const RowOperands& operands_;
  const Operands& arrays_;
  const RowLoops<A>& loops_;
  bool is_direct_;
  std::unique_ptr<Line[]> memory_;
  A *x_ = nullptr, *dy_ = nullptr, *flat_ = nullptr;

  // Of the slab that is open.
  Tile<A> tile_ = {};
  Block block_;
  int64_t planes_, first_row_, start_, offset_, ahead_;
  A lengths_[kMostRows];
};

template <class A>
struct RowJob {
  const RowPlan<A> plan;
  const RowOperands& operands;
  const RowLoops<A>& loops;
  const void* formula;
  const int threads;
  const bool contiguous = plan.order == Order::kContiguous;

  // Each tile stays in one thread's cache from its peaks to its map.
  void RunWholeTiles() const {
    ParallelFor(plan.tiles(), threads, [&](int64_t begin, int64_t end) {
      Stage<A> stage(plan, operands, loops);
      alignas(kLineBytes) A peaks[kMostRows], factors[kMostRows];
      for (int64_t index = begin; index < end; ++index) {
        const Tile<A>& tile = stage.Open(index, 0);
        if (loops.peak[contiguous]) loops.peak[contiguous](formula, tile, peaks);
        Store<A>(factors + (tile.rows - 1) / kLanes<A> * kLanes<A>, Broadcast(A(1)));
        loops.sum[contiguous](formula, tile, peaks, factors);
        loops.solve(formula, tile.rows, factors);
        loops.map[contiguous](formula, tile, peaks, factors);
        stage.Close();
      }
    });
  }

  // Threads share the slabs of one tile, whose partial results are merged in order.
  void RunBySlabs(int64_t index) const {
    const int64_t slabs = plan.slabs(), width = RoundUp(plan.tile_lanes, kLanes<A>);
    std::vector<A> partials(slabs * width), peaks(width), factors(width);
    const auto for_each_slab = [&](auto&& visit) {
      ParallelFor(slabs, threads, [&](int64_t begin, int64_t end) {
        Stage<A> stage(plan, operands, loops);
        for (int64_t slab = begin; slab < end; ++slab) {
          visit(stage, stage.Open(index, slab), &partials[slab * width]);
        }
      });
    };
    if (loops.peak[contiguous]) {
      for_each_slab([&](Stage<A>&, const Tile<A>& tile, A* partial) {
        loops.peak[contiguous](formula, tile, partial);
      });
      std::copy_n(partials.begin(), width, peaks.begin());
      for (int64_t i = width; i < slabs * width; i += width) {
        for (int row = 0; row < width; ++row) peaks[row] = std::max(peaks[row], partials[i + row]);
      }
    }
    for_each_slab([&](Stage<A>&, const Tile<A>& tile, A* partial) {
      loops.sum[contiguous](formula, tile, peaks.data(), partial);
    });
    for (int row = 0; row < width; row += kLanes<A>) {
      CompensatedSum<A> sum;
      for (int64_t slab = 0; slab < slabs; ++slab) sum.Take(Load<A>(&partials[slab * width + row]));
      Store<A>(&factors[row], sum.ByLane());
    }
    loops.solve(formula, width, factors.data());
    for_each_slab([&](Stage<A>& stage, const Tile<A>& tile, A* partial) {
      // Scratch memory has not kept the terms.
      if (loops.maps_terms && !stage.is_direct()) {
        loops.sum[contiguous](formula, tile, peaks.data(), partial);
      }
      loops.map[contiguous](formula, tile, peaks.data(), factors.data());
      stage.Close();
    });
  }
};

}  // namespace

template <class A>
void RunRows(const RowOperands& operands, const RowLoops<A>& loops, const void* formula,
             int threads) {
  const View& view = operands.arrays.view;
  AdviseHugePages(operands.arrays.out, view.size() * SizeOf(operands.out_dtype));
  const RowJob<A> job{RowPlan<A>(view), operands, loops, formula, ThreadsFor(view.size(), threads)};
  if (job.plan.slabs() == 1) return job.RunWholeTiles();
  for (int64_t tile = 0; tile < job.plan.tiles(); ++tile) job.RunBySlabs(tile);
}

template void RunRows(const RowOperands&, const RowLoops<float>&, const void*, int);
template void RunRows(const RowOperands&, const RowLoops<double>&, const void*, int);

}  // namespace mxop::cpu
