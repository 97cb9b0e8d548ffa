// Times the CPU kernels, without MXNet, beside what limits them. See docs/benchmark.md.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "benchmarks/bare_passes.h"
#include "cpu/huge_pages.h"
#include "dispatch/kernels.h"

namespace mxop::cpu {
namespace {

enum class Operator { kL2, kBatchNorm, kLayerNorm, kInstanceNorm };

struct Case {
  const char* name;
  Operator op;
  View view;
  View in_cache = {0};  // fewer channels of the same length, where those fit in L2
};

const Case kCases[] = {
    {"l2 (512, 100000)", Operator::kL2, {1, 512, 100000, 1}},
    {"l2 (16384, 512)", Operator::kL2, {1, 16384, 512, 1}, {1, 32, 512, 1}},
    {"l2 (1, 10000019)", Operator::kL2, {1, 1, 10000019, 1}},
    {"l2 (32, 512, 38, 38) channel", Operator::kL2, {1, 32, 512, 1444}},
    {"l2 (8, 256, 64, 64) channel", Operator::kL2, {1, 8, 256, 4096}},
    {"l2 (16, 3, 224, 224) channel", Operator::kL2, {1, 16, 3, 50176}, {1, 1, 3, 5120}},
    {"l2 (20000, 32, 5) channel", Operator::kL2, {1, 20000, 32, 5}, {1, 100, 32, 5}},
    {"l2 (1000000, 3)", Operator::kL2, {1, 1000000, 3, 1}, {1, 5000, 3, 1}},
    {"l2 (200000, 17)", Operator::kL2, {1, 200000, 17, 1}, {1, 960, 17, 1}},
    {"batch_norm (32, 64, 56, 56) axis 0", Operator::kBatchNorm, {1, 32, 200704, 1}},
    {"batch_norm (32, 64, 56, 56) axis 1", Operator::kBatchNorm, {32, 64, 3136, 1}},
    {"batch_norm (32, 64, 56, 56) axis 2", Operator::kBatchNorm, {2048, 56, 56, 1}},
    {"batch_norm (32, 64, 56, 56) axis 3", Operator::kBatchNorm, {114688, 56, 1, 1}},
    {"batch_norm (320, 64, 56, 56) axis 1", Operator::kBatchNorm, {320, 64, 3136, 1}},
    {"batch_norm (320, 56, 56, 64) axis -1", Operator::kBatchNorm, {1003520, 64, 1, 1}},
    {"batch_norm (4096, 1024) axis 1", Operator::kBatchNorm, {4096, 1024, 1, 1}},
    {"batch_norm (32, 50000) axis 1", Operator::kBatchNorm, {32, 50000, 1, 1}, {32, 800, 1, 1}},
    {"batch_norm (20011, 101, 2) axis 1", Operator::kBatchNorm, {20011, 101, 2, 1}},
    {"batch_norm (32, 2048, 7, 7) axis 1",
     Operator::kBatchNorm,
     {32, 2048, 49, 1},
     {32, 16, 49, 1}},
    {"layer_norm (32, 128, 768)", Operator::kLayerNorm, {1, 4096, 768, 1}, {1, 30, 768, 1}},
    {"layer_norm (2048, 4096)", Operator::kLayerNorm, {1, 2048, 4096, 1}},
    {"layer_norm (64, 100000)", Operator::kLayerNorm, {1, 64, 100000, 1}},
    {"layer_norm (100000, 17)", Operator::kLayerNorm, {1, 100000, 17, 1}, {1, 960, 17, 1}},
    {"layer_norm (8, 96, 56, 56) axis 1", Operator::kLayerNorm, {1, 8, 96, 3136}, {1, 1, 96, 224}},
    {"instance_norm (32, 512, 7, 7)", Operator::kInstanceNorm, {1, 16384, 49, 1}, {1, 512, 49, 1}},
};

constexpr int64_t kCopyFloats = 50'000'000;
constexpr int kRounds = 15;

class Array {
 public:
  explicit Array(int64_t size) {
    const int64_t bytes = RoundUp(size * sizeof(float), kCacheLine);
    memory_.reset(static_cast<float*>(std::aligned_alloc(kCacheLine, bytes)));
    AdviseHugePages(out(), bytes);
    std::minstd_rand random(reinterpret_cast<uintptr_t>(data()));
    std::generate_n(data(), size, [&] { return random() * 0x1p-30f; });
  }

  float* data() const { return memory_.get(); }
  Output out() const { return {data(), Request::kWrite}; }

 private:
  std::unique_ptr<float, decltype(&std::free)> memory_{nullptr, std::free};
};

template <class Forward, class Backward>
void Either(bool backward, const typename Forward::Args& args, int threads) {
  ActiveKernels().run(backward ? kIndexOf<Backward> : kIndexOf<Forward>, &args, threads);
}

// The arrays of one training step.
struct Step {
  Operator op;
  View view;
  Array x{view.size()}, dy{view.size()}, y{view.size()}, dx{view.size()};
  int64_t parameters = op == Operator::kLayerNorm ? view.inner : view.channels();
  Array gamma{parameters}, beta{parameters}, dgamma{parameters}, dbeta{parameters};
  Array moving_mean{parameters}, moving_var{parameters};
  Array mean{view.channels()}, spread{view.channels()};

  void Run(int threads) const {
    for (bool backward : {false, true}) Pass(backward, threads);
  }

  void Pass(bool backward, int threads) const {
    Operands operands{DType::kFloat32, view, x.data(), (backward ? dy : x).data(),
                      (backward ? dx : y).out()};
    if (op == Operator::kL2) {
      const L2NormalizationArgs args{operands, 1e-10, spread.data()};
      return Either<L2NormalizationForward, L2NormalizationBackward>(backward, args, threads);
    }
    if (op == Operator::kBatchNorm) {
      const BatchNormArgs args{operands,
                               1e-5,
                               0.9,
                               false,
                               false,
                               gamma.data(),
                               moving_mean.data(),
                               moving_var.data(),
                               mean.data(),
                               spread.data(),
                               beta.data(),
                               nullptr,
                               false,
                               dgamma.out(),
                               dbeta.out(),
                               nullptr};
      return Either<BatchNormForward, BatchNormBackward>(backward, args, threads);
    }
    Weights by_channel{gamma.data(), beta.data()};
    if (op == Operator::kLayerNorm) std::swap(by_channel, operands.weights);
    const SampleNormArgs args{operands,        1e-5,        parameters,    0,     by_channel.gamma,
                              by_channel.beta, mean.data(), spread.data(), false, dgamma.out(),
                              dbeta.out()};
    Either<SampleNormForward, SampleNormBackward>(backward, args, threads);
  }

  void RunBare(int threads, int streams, bool read_twice) const {
    const BarePasses passes(view.size(), threads, streams);
    if (read_twice) passes.Read(x.data());
    passes.Write(y.data(), x.data());
    if (read_twice) passes.Read(x.data(), dy.data());
    passes.Write(dx.data(), x.data(), dy.data());
  }
};

enum Column { kMemcpy, kCopy, kKernel, kOnce, kTwice, kInCache, kColumns };

struct Contender {
  Column column;
  double bytes;  // that count towards its rate
  std::function<void()> run;
  std::vector<double> rates = {};
};

// The contenders take turns. Each column gets the median rate of its best contender.
std::vector<double> Race(std::vector<Contender> contenders) {
  for (int round = 0; round < kRounds; ++round) {
    for (Contender& contender : contenders) {
      contender.run();  // leaves the cache as a previous step would
      const double begin = omp_get_wtime();
      contender.run();
      contender.rates.push_back(contender.bytes / (omp_get_wtime() - begin));
    }
  }
  std::vector<double> best(kColumns);
  for (Contender& contender : contenders) {
    std::sort(contender.rates.begin(), contender.rates.end());
    best[contender.column] = std::max(best[contender.column], contender.rates[kRounds / 2]);
  }
  return best;
}

double LeastBytes(const View& view) { return 5.0 * sizeof(float) * view.size(); }

void Report(const Case& given, const Array& source, const Array& target, int threads) {
  const Step step{given.op, given.view};
  const double bytes = LeastBytes(given.view), copied = 2.0 * sizeof(float) * kCopyFloats;
  const auto copy_share = [&](int64_t begin, int64_t end) {
    std::memcpy(target.data() + begin, source.data() + begin, (end - begin) * sizeof(float));
  };
  std::vector<Contender> contenders = {
      {kMemcpy, copied, [&] { ParallelFor(kCopyFloats, threads, copy_share); }},
      {kKernel, bytes, [&] { step.Run(threads); }}};
  for (int streams : {1, 2, 4}) {
    const BarePasses copy(kCopyFloats, threads, streams);
    contenders.push_back({kCopy, copied, [&, copy] { copy.Write(target.data(), source.data()); }});
    contenders.push_back({kOnce, bytes, [&, streams] { step.RunBare(threads, streams, false); }});
    contenders.push_back({kTwice, bytes, [&, streams] { step.RunBare(threads, streams, true); }});
  }
  std::vector<Step> small;
  if (given.in_cache.size()) {
    for (int i = 0; i < threads; ++i) small.push_back({given.op, given.in_cache});
    const int64_t repeats = given.view.size() / given.in_cache.size() / threads + 1;
    const auto repeat = [&, repeats](int64_t thread, int64_t) {
      for (int64_t i = 0; i < repeats; ++i) small[thread].Run(1);
    };
    contenders.push_back({kInCache, LeastBytes(given.in_cache) * repeats * threads,
                          [=] { ParallelFor(threads, threads, repeat); }});
  }

  const std::vector<double> rates = Race(contenders);
  std::printf("| %s |", given.name);
  for (double rate : rates) rate ? std::printf(" %.1f |", rate / 1e9) : std::printf(" |");
  std::printf(" %.0f%% |\n", 100 * rates[kKernel] / std::max(rates[kMemcpy], rates[kCopy]));
  std::fflush(stdout);
}

}  // namespace
}  // namespace mxop::cpu

// An argument keeps only the cases whose names contain it.
int main(int count, char** arguments) {
  using namespace mxop::cpu;
  const int threads = omp_get_max_threads();
  const Array source(kCopyFloats), target(kCopyFloats);
  std::puts(
      "| case | memcpy | streaming copy | mxop | bare, read once | bare, read twice "
      "| mxop in cache | mxop, of the faster copy |\n"
      "| --- | --: | --: | --: | --: | --: | --: | --: |");
  for (const Case& given : kCases) {
    if (count < 2 || std::strstr(given.name, arguments[1])) Report(given, source, target, threads);
  }
  std::printf("\nIn GB/s. Kernels: %s. Threads: %d.\n", ActiveKernels().instruction_set, threads);
}
