// Both sides of a self-test in a child process. A faulty kernel spoils CUDA for its whole process.
#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <sstream>

#include "core/tensor.h"
#include "src_cuda/selftest/child_process.h"
#include "src_cuda/selftest/self_test.h"

namespace mxop {
namespace cuda {
namespace {

// The child prints one of these before its last words. Only an outcome is kept in the cache.
constexpr char kOutcomeMark = '\1', kErrorMark = '\2', kNoStartMark = '\3';
// It prints these as it compiles and as it runs, to show that it is alive.
constexpr char kCompiledMark = '\4', kRunningMark = '\5';

void Print(const std::string& text) {
  if (write(STDOUT_FILENO, text.data(), text.size()) < 0) _exit(1);  // nobody is waiting any more
}

// In processes, since NVRTC 11.2 compiles on one thread at a time. The cache gets the results.
void CompileInParallel(Gpu& gpu, const std::set<const Kernel*>& kernels) {
  cpu_set_t cores;
  const int workers =
      sched_getaffinity(0, sizeof cores, &cores) ? 8 : std::min(CPU_COUNT(&cores), 8);
  for (int worker = 0; worker < workers; ++worker) {
    if (fork() != 0) continue;
    try {
      int turn = 0;
      for (const Kernel* kernel : kernels) {
        if (turn++ % workers == worker) gpu.Image(*kernel), Print({kCompiledMark});
      }
    } catch (const std::runtime_error&) {  // which the child will meet itself
    }
    _exit(0);
  }
  while (wait(nullptr) > 0) continue;
  for (const Kernel* kernel : kernels) gpu.Function(*kernel), Print({kRunningMark});
}

// Returns a mark and the words after it.
std::string AskChild(const Gpu& gpu, const SelfTest& test, std::optional<DType> dtype) {
  const auto& all = SelfTest::All();
  const std::string nvrtc = PathOf(gpu.nvrtc.nvrtcVersion),
                    cudnn = gpu.cudnn ? PathOf(gpu.cudnn->cudnnGetVersion) : "";
  std::ostringstream request;
  request << gpu.ordinal << ' ' << std::find(all.begin(), all.end(), &test) - all.begin() << ' '
          << (dtype ? int(*dtype) : -1) << ' ' << std::hash<std::string>()(gpu.identity()) << '\n'
          << PathOf(gpu.driver.cuInit) << '\n'
          << nvrtc << '\n'
          << cudnn;
  try {
    auto [output, has_hung] = RunChild(request.str(), {cudnn, nvrtc}, SelfTestTimeout());
    const bool has_started = output.find(kRunningMark) != std::string::npos;
    const auto is_noise = [](char c) {
      return c == kCompiledMark || c == kRunningMark || c == '\0';
    };
    output.erase(std::remove_if(output.begin(), output.end(), is_noise), output.end());
    const size_t mark = output.find_last_of({kOutcomeMark, kErrorMark, kNoStartMark});
    if (mark != std::string::npos) return output.substr(mark);
    const std::string last_words = output.empty() ? "" : ":\n" + output.substr(0, 2000);
    if (!has_started) return kNoStartMark + ((has_hung ? "it hung" : "it ended") + last_words);
    // Neither is an outcome, since a busy machine can cause both.
    return kErrorMark + (has_hung ? "hung" : "crashed" + last_words);
  } catch (const std::runtime_error& error) {
    return kNoStartMark + std::string(error.what());
  }
}

bool Decide(Gpu& gpu, const SelfTest& test, std::optional<DType> dtype) {
  // One child at a time, so that cards of one kind share its outcome through the cache.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const std::string subject = test.operators + (dtype ? " in " + DTypeName(int(*dtype)) : "");
  const std::optional<std::string> kept = gpu.cache.Read(gpu.identity() + subject);
  const std::string answer = kept ? kOutcomeMark + *kept : AskChild(gpu, test, dtype);
  const std::string words = answer.substr(1);
  if (answer[0] == kOutcomeMark && !kept) gpu.cache.Write(gpu.identity() + subject, words);
  if (answer[0] == kOutcomeMark && words == kPassed) return true;

  static auto& said = *new std::set<std::string>;
  const std::string message =
      answer[0] == kNoStartMark
          ? "stock MXNet's kernels stay in use wherever a self-test is due, since no process "
            "could start one: " +
                words
          : (test.needs_cudnn ? "mxop's own" : "stock MXNet's") +
                (" kernels stay in use for " + subject) + ", since a self-test " + words;
  if (!said.insert(answer[0] == kNoStartMark ? "" : message).second) return false;
  const std::string again = kept ? "\nThat was in an earlier process. To try again, delete " : "";
  std::fprintf(stderr, "mxop: on gpu(%d), %s%s%s\n", gpu.ordinal, message.c_str(), again.c_str(),
               kept ? gpu.cache.path().c_str() : "");
  return false;
}

}  // namespace

double SelfTestTimeout() {
  const char* given = std::getenv("MXOP_SELF_TEST_TIMEOUT");
  if (!given || !*given) return 60;
  if (double seconds; std::istringstream(given) >> seconds && seconds > 0) return seconds;
  throw std::runtime_error(std::string("MXOP_SELF_TEST_TIMEOUT is '") + given +
                           "'; valid values: a number of seconds above zero");
}

bool SelfTest::Passes(Gpu& gpu, std::optional<DType> dtype) const {
  struct Decision {
    std::once_flag once;
    bool passes;
  };
  using Key = std::tuple<const Gpu*, const SelfTest*, std::optional<DType>>;
  static auto& decisions = *new std::map<Key, Decision>;
  static std::mutex mutex;
  Decision& decision = (std::lock_guard(mutex), decisions[{&gpu, this, dtype}]);
  std::call_once(decision.once, [&] { decision.passes = Decide(gpu, *this, dtype); });
  return decision.passes;
}

}  // namespace cuda

void ChildMain(const std::string& request) {
  using namespace cuda;
  std::istringstream given(request);
  int ordinal, index, number;
  size_t identity;
  given >> ordinal >> index >> number >> identity;
  const auto open_next = [&] {
    std::string path;
    return std::getline(given >> std::ws, path) ? dlopen(path.c_str(), RTLD_LAZY) : RTLD_DEFAULT;
  };
  const auto dtype = number < 0 ? std::nullopt : std::optional(DType(number));
  std::string failure{kNoStartMark};
  try {
    Gpu& gpu = *new Gpu({open_next(), open_next(), open_next()}, ordinal);
    if (std::hash<std::string>()(gpu.identity()) != identity) {
      throw std::runtime_error("it found other libraries, or another kind of GPU:" +
                               gpu.identity().substr(gpu.identity().find('\n')));
    }
    const SelfTest& test = *SelfTest::All().at(index);
    const Gpu::Scope scope(gpu);
    Handle cudnn = nullptr;
    failure = kErrorMark + std::string("could not run: ");
    // A handle takes hundreds of megabytes of the device.
    if (test.needs_cudnn && (!gpu.cudnn || gpu.cudnn->cudnnCreate(&cudnn) != 0)) {
      throw std::runtime_error("cuDNN did not start");
    }
    const Stream stream(gpu, nullptr, cudnn, nullptr);
    CompileInParallel(gpu, test.Kernels(stream, dtype));
    Print(kOutcomeMark + test.Outcome(stream, dtype, [] { Print({kRunningMark}); }));
  } catch (const std::exception& error) {
    Print(failure + error.what());
  }
}

}  // namespace mxop
