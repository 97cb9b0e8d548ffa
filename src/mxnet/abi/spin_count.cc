#include "mxnet/abi/spin_count.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "mxnet/abi/abi.h"

namespace mxop {
namespace {

// libgomp's default, and ours on shared cores. With two processes on two cores, 300 was faster than
// 1,000 and more on every program, and a third slower than the default for a process alone.
constexpr uint64_t kDefaultSpins = 300'000, kFewSpins = 300;

volatile uint64_t* spin_count = nullptr;
std::atomic<bool> is_watched = false;

// libgomp reads GOMP_SPINCOUNT as it is loaded, which is before us, and has no function that sets
// it later. So this finds the variable by its value, among those that start as zero. With no such
// value or several, it is another library than we know, and stays as it is.
int FindSpinCount(dl_phdr_info* library, size_t, void* base_of_libgomp) {
  if (library->dlpi_addr != reinterpret_cast<uintptr_t>(base_of_libgomp)) return 0;
  for (int i = 0; i < library->dlpi_phnum; ++i) {
    const auto& segment = library->dlpi_phdr[i];
    if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_W)) continue;
    const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
    uint64_t* const begin = reinterpret_cast<uint64_t*>((start + segment.p_filesz) / 8 * 8);
    uint64_t* const end = reinterpret_cast<uint64_t*>((start + segment.p_memsz) / 8 * 8);
    if (std::count(begin, end, kDefaultSpins) == 1)
      spin_count = std::find(begin, end, kDefaultSpins);
  }
  return 1;
}

double Seconds(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

// In seconds. `unused` is what no process has used of our cores. It includes what a hypervisor
// took, since sleeping would not win that back.
struct Times {
  double wall, own, unused;
};

Times Now() {
  cpu_set_t cores;
  double ticks = 0;
  std::FILE* const file = std::fopen("/proc/stat", "re");
  if (file && sched_getaffinity(getpid(), sizeof cores, &cores) == 0) {
    for (char line[256]; std::fgets(line, sizeof line, file) && line[0] == 'c';) {
      unsigned long long idle, blocked, stolen;
      int core;
      if (line[3] != ' ' &&
          std::sscanf(line, "cpu%d %*u %*u %*u %llu %llu %*u %*u %llu", &core, &idle, &blocked,
                      &stolen) == 4 &&
          CPU_ISSET(core, &cores)) {
        ticks += idle + blocked + stolen;
      }
    }
  }
  if (file) std::fclose(file);
  return {Seconds(CLOCK_MONOTONIC), Seconds(CLOCK_PROCESS_CPUTIME_ID),
          ticks / sysconf(_SC_CLK_TCK)};
}

// It ends when the process rests, unless the cores are still wanted by others.
void Watch(int threads) {
  // Linux counts idle time in steps of 10 ms, and its file grows with the number of cores.
  const std::chrono::milliseconds interval(50 + std::thread::hardware_concurrency());
  constexpr double kNoise = 0.35, kResting = 0.1;  // in cores; the first comes from those steps
  for (Times last = Now(), now;; last = now) {
    std::this_thread::sleep_for(interval);
    now = Now();
    const double own = (now.own - last.own) / (now.wall - last.wall);
    const double unused = (now.unused - last.unused) / (now.wall - last.wall);
    if (own + unused > threads - kNoise) {
      *spin_count = kDefaultSpins;
    } else if (own > kResting) {
      *spin_count = kFewSpins;
    }
    if (own <= kResting && *spin_count == kDefaultSpins) break;
  }
  is_watched = false;
}

}  // namespace

void ManageSpinCount() {
  if (std::getenv("GOMP_SPINCOUNT") || std::getenv("OMP_WAIT_POLICY")) return;
  Dl_info libgomp;
  if (dladdr(dlsym(RTLD_DEFAULT, "GOMP_parallel_start"), &libgomp)) {
    dl_iterate_phdr(FindSpinCount, libgomp.dli_fbase);
  }
  pthread_atfork(nullptr, nullptr, [] { is_watched = false; });
}

bool MaySpin() { return spin_count && *spin_count == kDefaultSpins && abi::ThreadCount() > 1; }

void WatchLoad(int threads) {
  if (spin_count && threads > 1 && !is_watched && !is_watched.exchange(true)) {
    std::thread(Watch, threads).detach();
  }
}

}  // namespace mxop
