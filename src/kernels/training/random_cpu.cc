#include "kernels/training/random.h"

#include <algorithm>
#include <cmath>

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int64_t kGenerators = 1024, kLeastRun = 64;

constexpr int kWords = Twister::kWords, kCount = kLanes<float>;

MXOP_INLINE Bits32 WordsAt(const uint32_t* from) {
  Bits32 words;
  std::memcpy(&words, from, sizeof words);
  return words;
}

// Replaces all the words, as the C++ standard defines it for mt19937. The first few are repeated
// after the last, so that no vector has to wrap round.
void Twist(uint32_t (&words)[kWords + kCount]) {
  constexpr int kShift = 397;
  for (int i = 0; i < kWords; i += kCount) {
    const Bits32 joined = (WordsAt(words + i) & 0x80000000) | (WordsAt(words + i + 1) & 0x7fffffff);
    const Bits32 far = WordsAt(words + i + kShift - (i + kShift < kWords ? 0 : kWords));
    const Bits32 next = far ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0df);
    std::memcpy(words + i, &next, sizeof next);
    if (i == 0) std::memcpy(words + kWords, &next, sizeof next);
  }
}

MXOP_INLINE Bits32 Tempered(Bits32 word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9d2c5680;
  word ^= word << 15 & 0xefc60000;
  return word ^ word >> 18;
}

// A generator keeps each word in 64 bits, so the work is done on a copy of half the size. At first
// that has only the words which are sure to be needed.
class Stream {
 public:
  explicit Stream(Twister& generator) : generator_(generator), position_(generator.position) {}

  ~Stream() {
    if (has_twisted_) std::copy_n(words_, kWords, generator_.words);
    generator_.position = position_;
  }

  // Writes of_words(words) for the next words.
  template <class Function>
  MXOP_INLINE void Draw(float* to, int64_t size, Function of_words) {
    if (!has_twisted_) {
      const bool twists = position_ + size > kWords;
      const int64_t first = twists ? 0 : position_, last = twists ? kWords : position_ + size;
      std::copy(generator_.words + first, generator_.words + last, words_ + first);
      std::fill_n(words_ + last, kCount, 0);
    }
    while (size) {
      if (position_ >= kWords) Twist(words_), position_ = 0, has_twisted_ = true;
      const int64_t count = std::min(size, kWords - position_);
      const uint32_t* const from = words_ + position_;
      ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
        Store<float>(to + i, of_words(Tempered(WordsAt(from + i))), extent);
      });
      to += count, size -= count, position_ += count;
    }
  }

 private:
  Twister& generator_;
  int64_t position_;
  bool has_twisted_ = false;
  uint32_t words_[kWords + kCount];
};

// Calls draw(stream, first, count) for each generator's run of the elements.
template <class Draw>
void ForEachRun(Twister* generators, int64_t most, int64_t size, int threads, Draw draw) {
  const int64_t run = DivideUp(size, std::min(DivideUp(size, kLeastRun), most));
  ParallelFor(DivideUp(size, run), threads, [&](int64_t index, int64_t end) {
    for (; index < end; ++index) {
      Stream stream(generators[index]);
      draw(stream, index * run, std::min(run, size - index * run));
    }
  });
}

MXOP_INLINE Vec<float> Uniform(Bits32 words) {
  return __builtin_convertvector(words, Vec<float>) * 0x1p-32f;
}

// Marsaglia's polar method, rounded as in libstdc++, and with the C library's own logarithm. It
// draws no more points than it is sure to need.
void DrawNormal(const DrawSamples::Args& args, Stream& stream, float* to, int64_t size) {
  constexpr int kMostPoints = 256;
  const int64_t of_point = 1 + args.has_one_generator;
  float points[2 * kMostPoints], xs[kMostPoints], ys[kMostPoints], squares[kMostPoints],
      logs[kMostPoints], samples[2 * kMostPoints];
  while (size) {
    const int drawn = std::min<int64_t>(DivideUp(size, of_point), kMostPoints);
    stream.Draw(points, 2 * drawn, [](Bits32 words) { return 2 * Uniform(words) - 1; });
    int kept = 0;
    for (int i = 0; i < drawn; ++i) {
      const float x = points[2 * i], y = points[2 * i + 1], square = x * x + y * y;
      xs[kept] = x, ys[kept] = y, squares[kept] = square;
      kept += (square <= 1) & (square > 0);
    }
    for (int i = 0; i < kept; ++i) logs[i] = std::log(squares[i]);
    for (int i = 0; i < kept; ++i) {
      const float factor = std::sqrt(-2 * logs[i] / squares[i]);
      xs[i] = xs[i] * factor * args.scale + args.shift;
      ys[i] = ys[i] * factor * args.scale + args.shift;
    }
    for (int i = 0; of_point == 2 && i < kept; ++i)
      samples[2 * i] = ys[i], samples[2 * i + 1] = xs[i];
    const int64_t count = std::min(kept * of_point, size);
    to = std::copy_n(of_point == 2 ? samples : ys, count, to), size -= count;
  }
}

// How many of the 2^32 numbers keep an element. Stock rounds each to a float32 first.
uint64_t KeepingNumbers(float keep, bool keeps_equal) {
  uint64_t count = 0;
  for (uint64_t step = uint64_t{1} << 31; step; step /= 2) {
    const float uniform = float(count + step - 1) * 0x1p-32f;
    if (uniform < keep || (keeps_equal && uniform == keep)) count += step;
  }
  return count;
}

}  // namespace

void DrawMask::Run(const Args& args, cpu::Context& context) {
  const uint32_t limit = KeepingNumbers(args.keep, args.keeps_equal);
  const Vec<float> kept = Broadcast(1 / args.keep);
  ForEachRun(args.generators, kGenerators, args.size, ThreadsFor(2 * args.size, context.threads),
             [&](Stream& stream, int64_t first, int64_t count) {
               stream.Draw(args.mask + first, count,
                           [=](Bits32 words) { return words < limit ? kept : Vec<float>{}; });
             });
}

void DrawSamples::Run(const Args& args, cpu::Context& context) {
  const float shift = args.shift, scale = args.scale;
  ForEachRun(args.generators, args.has_one_generator ? 1 : kGenerators, args.size,
             ThreadsFor((args.is_normal ? 16 : 2) * args.size, context.threads),
             [&](Stream& stream, int64_t first, int64_t count) {
               if (args.is_normal) return DrawNormal(args, stream, args.out + first, count);
               stream.Draw(args.out + first, count,
                           [=](Bits32 words) { return shift + scale * Uniform(words); });
             });
}

MXOP_CPU_KERNEL(DrawSamples);
MXOP_CPU_KERNEL(DrawMask);

}  // namespace mxop
