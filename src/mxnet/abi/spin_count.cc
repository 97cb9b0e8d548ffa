#include "mxnet/abi/spin_count.h"

#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <thread>
#include <utility>

namespace mxop {
namespace {

// libgomp's default, and ours on shared cores. With two processes on two cores, 300 was faster than
// 1,000 and more on every program, and a third slower than the default for a process alone.
constexpr uint64_t kDefaultSpins = 300'000, kFewSpins = 300;

volatile uint64_t* spin_count = nullptr;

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

// The time that other processes have left to this one on its cores: what it used, and what nobody
// did. Time that a hypervisor took counts too, since sleeping would not win it back.
double SecondsAvailable() {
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
  return Seconds(CLOCK_PROCESS_CPUTIME_ID) + ticks / sysconf(_SC_CLK_TCK);
}

}  // namespace

void ManageSpinCount() {
  if (std::getenv("GOMP_SPINCOUNT") || std::getenv("OMP_WAIT_POLICY")) return;
  Dl_info libgomp;
  if (dladdr(dlsym(RTLD_DEFAULT, "GOMP_parallel_start"), &libgomp)) {
    dl_iterate_phdr(FindSpinCount, libgomp.dli_fbase);
  }
}

void AdaptSpinCount(int threads) {
  // Linux counts idle time in steps of 10 ms, and its file grows with the number of cores.
  static const double kInterval = 0.05 + 0.001 * std::thread::hardware_concurrency();
  constexpr double kNoise = 0.35;  // in cores, from those steps
  static std::mutex mutex;
  static double last_time = 0, last_available = 0;
  if (!spin_count || threads == 1) return;
  const std::unique_lock lock(mutex, std::try_to_lock);
  const double time = Seconds(CLOCK_MONOTONIC);
  if (!lock || time - last_time < kInterval) return;
  const double available = SecondsAvailable();
  const double cores = (available - std::exchange(last_available, available)) /
                       (time - std::exchange(last_time, time));
  *spin_count = cores > threads - kNoise ? kDefaultSpins : kFewSpins;
}

}  // namespace mxop
