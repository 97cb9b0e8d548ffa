// A task takes a band of rows through all the layers, a panel of hidden channels at a time. So the
// hidden values never leave the thread's cache. The rows that two bands share are expanded twice.
//
// The projection sums the hidden channels by slices, which the shapes alone decide. Where there are
// too few bands to share out, a task takes just one slice, and the sums are added afterwards. Their
// order is the same either way.
#include "cpu/gemm/epilogue.h"
#include "cpu/huge_pages.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/convolution/narrow.h"
#include "kernels/convolution/windows.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int64_t kBandPixels = 1024;  // that a band reads
constexpr int64_t kSlicePanels = 4;
constexpr int64_t kTasksOfAThread = 4;  // with so many, an odd one costs little

// What a thread has to itself.
struct alignas(64) Scratch {
  Pixel *paired, *hidden;
  narrow::Padded padded;
  Pixel *filtered, *sums, *spare;
  Pixel *expanding, *factors, *projecting;  // the packed weights
  Finisher::Channels* channels;             // for each panel, the expansion's and the filter's
  std::vector<int64_t> slices;              // those that are packed
  int64_t band = -1;                        // the one that is paired
  Prefetcher ahead = {};
};

float* Floats(const Pixel* pixels) { return reinterpret_cast<float*>(const_cast<Pixel*>(pixels)); }

// The inputs `terms` of a 1 × 1 layer's panel that starts with `filter`, as (term, vector).
void Pack(const ConvolutionArgs& layer, int64_t filter, Range terms, Pixel* to) {
  const int64_t width = layer.x.channels, filters = layer.y.channels;
  for (int j = 0; j < kTileVectors && filter < filters; ++j, filter += kPixelLanes) {
    const float* const from = layer.weight + filter * width + terms.begin;
    layer.in_bfloat16
        ? TransposePairs(from, width, filters - filter, terms.size() / 2, to + j, kTileVectors)
        : TransposeRows(from, width, filters - filter, terms.size(), to + j, kTileVectors);
  }
}

class Bottleneck {
 public:
  Bottleneck(const InvertedBottleneck::Args& args, Context& context)
      : expansion_(args.expansion),
        filter_(args.depthwise),
        projection_(args.projection),
        context_(context) {
    const Image paired{nullptr, 1, inputs_, 1, in_pitch_, kPixelLanes};
    const Image filtered{nullptr, 1, slice_width_, 1, out_pitch_, kPixelLanes};
    const Image& read = expansion_.in_bfloat16 ? paired : x_;
    for (int64_t i = 0; i < in_pitch_; ++i) of_inputs_[i] = i * read.block;
    for (int64_t c = 0; c < inputs_; ++c) of_channels_[c] = direct::OffsetOf(read, c);
    for (int64_t i = 0; i < out_pitch_; ++i) of_outputs_[i] = i * kPixelLanes;
    for (int64_t c = 0; c < slice_width_; ++c) of_filtered_[c] = direct::OffsetOf(filtered, c);
    const int64_t vectors = slice_width_ / kPixelLanes, kept_vectors = kept_ * vectors;
    for (int thread = 0; thread < threads_; ++thread) {
      const auto pixels = [&](int64_t count) { return context.AllocateFor<Pixel>(thread, count); };
      scratch_.push_back({
          .paired = pixels(expansion_.in_bfloat16 * DivideUp(inputs_, kPixelLanes) * in_pitch_),
          .hidden = pixels(kTileVectors * in_pitch_),
          .padded = {pixels(bands_.padded_size())},
          .filtered = pixels(vectors * out_pitch_),
          .sums = pixels(by_slices_ ? 0 : sums_size_),
          .spare = pixels(out_pitch_),
          .expanding = pixels(kept_vectors * inputs_),
          .factors = pixels(kept_vectors * (filter_.taps() + 1)),
          .projecting = pixels(kept_ * slice_width_ * out_panels_ * kTileVectors),
          .channels = context.AllocateFor<Finisher::Channels>(thread, 2 * kept_vectors),
          .slices = std::vector<int64_t>(kept_, -1),
      });
    }
  }

  // False if a weight of the filter is not finite. Bands are numbered through the batch.
  bool Run() {
    const int64_t bands = x_.batch * bands_.count();
    if (!by_slices_) {
      ForEachTask(bands, threads_, [&](int64_t band, int thread) {
        Scratch& own = scratch_[thread];
        for (int64_t slice = 0; slice < slices_; ++slice)
          RunSlice(band, slice, own.sums, slice > 0, own);
        for (int64_t j = 0; j < out_vectors_; ++j) Write(band, j, own.sums, own);
      });
      return is_finite_;
    }
    Pixel* const sums = context_.Allocate<Pixel>(slices_ * bands * sums_size_);
    ForEachTask(slices_ * bands, threads_, [&](int64_t task, int thread) {
      RunSlice(task % bands, task / bands, sums + task * sums_size_, false, scratch_[thread]);
    });
    ForEachTask(bands * out_vectors_, threads_, [&](int64_t task, int thread) {
      const int64_t band = task / out_vectors_, j = task % out_vectors_;
      const int64_t count = bands_.OutputsOf(band % bands_.count()).size();
      Pixel* const total = sums + band * sums_size_ + j * out_pitch_;
      for (int64_t slice = 1; slice < slices_; ++slice) {
        const Pixel* const own = total + slice * bands * sums_size_;
        for (int64_t i = 0; i < count; ++i) total[i] += own[i];
      }
      Write(band, j, sums + band * sums_size_, scratch_[thread]);
    });
    return is_finite_;
  }

 private:
  int64_t BandHeight() const {
    const int64_t height = filter_.y.height, stride = filter_.rows.stride;
    const int64_t least = DivideUp(4 * filter_.rows.size, stride);  // or too many rows are shared
    int64_t bands = DivideUp(height, std::max(kBandPixels / (x_.width * stride), least));
    const int64_t even = DivideUp(RoundUp(x_.batch * bands, threads_), x_.batch);
    if (projects_ && height / even >= least) bands = even;
    // Lower bands repeat more of the work, which is still better than idle threads.
    bands = std::max(bands, DivideUp(threads_, x_.batch * slices_));
    return DivideUp(height, bands);
  }

  bool IsBySlices() const {
    const int64_t bands = x_.batch * bands_.count();
    return slices_ > 1 && bands % threads_ && bands < kTasksOfAThread * threads_;
  }

  void RunSlice(int64_t band, int64_t slice, Pixel* sums, bool adds, Scratch& own) {
    const int64_t image = band / bands_.count(), slot = slice % kept_;
    const bool packs = std::exchange(own.slices[slot], slice) != slice;
    const bool pairs = expansion_.in_bfloat16 && std::exchange(own.band, band) != band;
    const Range panels = Range::Part(panels_, slices_, slice);
    const Range channels{panels.begin * kPanelLanes, std::min(panels.end * kPanelLanes, hidden_)};
    const Range read = bands_.InputsOf(band %= bands_.count()), written = bands_.OutputsOf(band);
    if (pairs) PairInputs(image, read, own);
    Pixel* filtered = own.filtered;
    for (int64_t first = channels.begin; first < channels.end; first += kPanelLanes) {
      const int64_t next = std::min(first + kPanelLanes, channels.end);
      const int vectors = DivideUp(next - first, kPixelLanes);
      const int64_t at = (slot * slice_width_ + first - channels.begin) / kPixelLanes;
      if (packs) {
        PackPanel(first, vectors, at, own);
        own.ahead = next < channels.end || !projects_ ? WeightsOfExpansion(next, read, inputs_)
                                                      : WeightsOfProjection(0, channels);
      }
      Expand(image, read, vectors, at, own);
      for (int j = 0; j < vectors; ++j) Filter(image, band, j, at, filtered + j * out_pitch_, own);
      for (int64_t i = 0; projection_.in_bfloat16 && i < written.size(); ++i)
        filtered[i] = PairNeighbours(filtered[i], filtered[(vectors - 1) * out_pitch_ + i]);
      filtered += projects_ * (kTileVectors >> projection_.in_bfloat16) * out_pitch_;
    }
    const int64_t terms = channels.size() >> projection_.in_bfloat16;
    for (int64_t panel = 0; panel < out_panels_; ++panel) {
      Pixel* const weights =
          own.projecting + (slot * out_panels_ + panel) * slice_width_ * kTileVectors;
      if (packs) {
        Pack(projection_, panel * kPanelLanes, channels, weights);
        own.ahead = panel + 1 < out_panels_ ? WeightsOfProjection(panel + 1, channels)
                                            : WeightsOfExpansion(channels.end, written, terms);
      }
      const int64_t vector = panel * kTileVectors;
      TileProduct<float> product{
          {Floats(own.filtered), &of_outputs_[0], written.size(), &of_filtered_[0], terms, terms},
          {Floats(weights), kPanelLanes},
          {Floats(sums + vector * out_pitch_), kPixelLanes, out_pitch_ * kPixelLanes},
          int(std::min<int64_t>(out_vectors_ - vector, kTileVectors)),
          adds,
          &own.ahead};
      product.has_pairs = projection_.in_bfloat16;
      Multiply(product);
    }
  }

  void PairInputs(int64_t image, Range pixels, Scratch& own) const {
    const Grouping all = Grouping::Whole(x_.channels);
    for (int64_t vector = 0; vector < all.vectors(); vector += 2) {
      const auto read = [&](int j) {
        return Plane(x_, all, image, std::min(vector + j, all.vectors() - 1))
            .Read(pixels.begin, pixels.size(), own.hidden + j * in_pitch_);
      };
      const Pixel *const low = read(0), *const high = read(1);
      Pixel* const to = own.paired + vector / 2 * in_pitch_;
      for (int64_t i = 0; i < pixels.size(); ++i) to[i] = PairNeighbours(low[i], high[i]);
    }
  }

  // Of the hidden channels from `first` on. `at` counts the vectors that are kept before them.
  void PackPanel(int64_t first, int vectors, int64_t at, Scratch& own) {
    Pack(expansion_, first, {0, x_.channels}, own.expanding + at * inputs_);
    for (int j = 0; j < vectors; ++j) {
      const int64_t vector = first / kPixelLanes + j;
      Pixel* const factors = own.factors + (at + j) * (filter_.taps() + 1);
      if (!bands_.PackWeights(vector, factors)) is_finite_ = false;
      factors[filter_.taps()] = Pixel{};
      Finisher::Channels* const channels = own.channels + 2 * at + j;
      *channels = of_expansion_.ChannelsOf(vector), channels->vector = j;
      channels[kTileVectors] = of_filter_.ChannelsOf(vector);
    }
  }

  // To be fetched during a product with so many rows and terms.
  Prefetcher WeightsOfExpansion(int64_t first, Range rows, int64_t terms) const {
    return {expansion_.weight + first * x_.channels, first < hidden_,
            int64_t(kPanelLanes * x_.channels * sizeof(float)), 0, StepsOf(rows.size(), terms)};
  }

  Prefetcher WeightsOfProjection(int64_t panel, Range channels) const {
    return Prefetcher::Down(projection_.weight + panel * kPanelLanes * hidden_ + channels.begin,
                            channels.size() * sizeof(float), hidden_ * sizeof(float));
  }

  void Expand(int64_t image, Range pixels, int vectors, int64_t at, Scratch& own) const {
    const Image hidden{Floats(own.hidden), 1, kPanelLanes, 1, in_pitch_, kPixelLanes};
    const float* const data =
        expansion_.in_bfloat16 ? Floats(own.paired) : x_.At(image, 0) + pixels.begin * x_.block;
    TileProduct<float> product{{data, &of_inputs_[0], pixels.size(), nullptr, 0},
                               {nullptr, kPanelLanes},
                               {hidden.data, kPixelLanes, in_pitch_ * kPixelLanes},
                               vectors,
                               false,
                               &own.ahead};
    product.has_pairs = expansion_.in_bfloat16;
    const int64_t most = EvenPart(inputs_, kMostDepth, kTermsInAStep);
    for (int64_t k = 0; k < inputs_; k += most, product.adds = true) {
      product.a.columns = &of_channels_[k];
      product.a.column_count = product.a.terms_in_a_sum = std::min(most, inputs_ - k);
      product.b.data = Floats(own.expanding + at * inputs_ + k * kTileVectors);
      k + most < inputs_ ? Multiply(product)
                         : of_panel_.MultiplyAndWrite(product, hidden, 0, own.channels + 2 * at, 0);
    }
  }

  // Vector j of the panel. Without a projection, it writes the output.
  void Filter(int64_t image, int64_t band, int j, int64_t at, Pixel* results, Scratch& own) const {
    const Pixel* const inputs = own.hidden + j * in_pitch_;
    bands_.Pad(band, inputs, own.padded);
    bands_.Convolve(band, inputs, own.padded.pixels, own.factors + (at + j) * (filter_.taps() + 1),
                    results, reinterpret_cast<const char*>(inputs));
    const Finisher::Channels& channels = own.channels[2 * at + kTileVectors + j];
    const Range pixels = bands_.OutputsOf(band);
    projects_ ? of_filter_.Apply(channels, results, nullptr, results, pixels.size())
              : of_filter_.Write(filter_.y, image, channels, pixels.begin, pixels.size(), results,
                                 own.spare);
  }

  void Write(int64_t band, int64_t vector, Pixel* sums, Scratch& own) const {
    const Range pixels = bands_.OutputsOf(band % bands_.count());
    of_projection_.Write(projection_.y, band / bands_.count(), of_projection_.ChannelsOf(vector),
                         pixels.begin, pixels.size(), sums + vector * out_pitch_, own.spare);
  }

  const ConvolutionArgs &expansion_, &filter_, &projection_;
  Context& context_;
  const Image& x_ = expansion_.x;
  const bool projects_ = projection_.weight;
  const int64_t inputs_ = x_.channels >> expansion_.in_bfloat16;  // channels, or pairs
  const int64_t hidden_ = filter_.groups, panels_ = DivideUp(hidden_, kPanelLanes);
  const int64_t out_vectors_ = DivideUp(projection_.y.channels, kPixelLanes),
                out_panels_ = DivideUp(out_vectors_, kTileVectors);
  // An even count shares out better.
  const int64_t slices_ = !projects_                ? panels_
                          : panels_ <= kSlicePanels ? 1
                                                    : RoundUp(DivideUp(panels_, kSlicePanels), 2);
  const int64_t slice_width_ = DivideUp(panels_, slices_) * kPanelLanes;
  const int threads_ = ThreadsFor(filter_.x.size() * (x_.channels + 16) / 8, context_.threads);
  const narrow::Bands bands_{filter_, BandHeight()};
  const bool by_slices_ = IsBySlices();
  const int64_t kept_ = by_slices_ ? 1 : slices_;  // that a thread keeps packed
  // If they are odd, the vectors of a pixel fall in different sets of the cache.
  const int64_t in_pitch_ = bands_.most_inputs() | 1, out_pitch_ = bands_.most_outputs() | 1;
  const int64_t sums_size_ = out_vectors_ * out_pitch_;
  const Finisher of_expansion_{expansion_.epilogue, Grouping::Whole(hidden_)},
      of_panel_{expansion_.epilogue, Grouping::Whole(kPanelLanes)},
      of_filter_{filter_.epilogue, Grouping::Whole(hidden_)},
      of_projection_{projection_.epilogue, Grouping::Whole(projection_.y.channels)};
  // The offsets of the rows and the columns of A, in the two products.
  narrow::Offsets of_inputs_ = narrow::Offsets(in_pitch_), of_channels_ = narrow::Offsets(inputs_),
                  of_outputs_ = narrow::Offsets(out_pitch_),
                  of_filtered_ = narrow::Offsets(slice_width_);
  std::vector<Scratch> scratch_;
  std::atomic<bool> is_finite_ = true;
};

}  // namespace

void InvertedBottleneck::Run(const Args& args, cpu::Context& context) {
  AdviseHugePages(args.projection.weight ? args.projection.y : args.depthwise.y);
  *args.depthwise.has_given_up = !Bottleneck(args, context).Run();
}

MXOP_CPU_KERNEL(InvertedBottleneck);

}  // namespace mxop
