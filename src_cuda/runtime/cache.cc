#include "src_cuda/runtime/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace mxop::cuda {
namespace {

constexpr off_t kMostEntryBytes = 64 << 20;

// Only against accidents: it is the permissions that keep others out.
std::string Checksum(const std::string& text) {
  char digits[17];
  std::snprintf(digits, sizeof digits, "%016zx", std::hash<std::string>()(text));
  return digits;
}

// The whole key is kept, so two that share a file cannot be mistaken for each other.
std::string EntryOf(const std::string& key, const std::string& value) {
  return key + '\0' + Checksum(value) + value;
}

std::string CacheHome() {
  const char* given = std::getenv("XDG_CACHE_HOME");
  if (given && given[0] == '/') return given;
  const char* home = std::getenv("HOME");
  return home && home[0] == '/' ? std::string(home) + "/.cache" : "";
}

bool IsUsersAlone(int file, struct stat& status) {
  return fstat(file, &status) == 0 && status.st_uid == geteuid() &&
         !(status.st_mode & (S_IWGRP | S_IWOTH));
}

}  // namespace

DiskCache::DiskCache() {
  const std::string home = CacheHome();
  if (home.empty()) return;
  path_ = home + "/mxop";
  mkdir(home.c_str(), S_IRWXU);
  mkdir(path_.c_str(), S_IRWXU);
  const int folder = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  struct stat status;
  IsUsersAlone(folder, status) ? folder_ = folder : close(folder);
}

DiskCache::~DiskCache() {
  if (folder_ >= 0) close(folder_);
}

std::optional<std::string> DiskCache::Read(const std::string& key) const {
  // Opening a pipe would otherwise wait for a writer.
  constexpr int kFlags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
  const int file = folder_ < 0 ? -1 : openat(folder_, Checksum(key).c_str(), kFlags);
  if (file < 0) return {};
  struct stat status;
  const bool is_sound =
      IsUsersAlone(file, status) && S_ISREG(status.st_mode) && status.st_size <= kMostEntryBytes;
  std::string entry(is_sound ? status.st_size : 0, '\0');
  const bool is_whole = read(file, entry.data(), entry.size()) == ssize_t(entry.size());
  close(file);
  const size_t start = EntryOf(key, "").size();
  if (!is_whole || entry.size() < start) return {};
  const std::string value = entry.substr(start);
  return entry == EntryOf(key, value) ? std::optional(value) : std::nullopt;
}

void DiskCache::Write(const std::string& key, const std::string& value) const {
  if (folder_ < 0) return;
  const std::string name = Checksum(key), entry = EntryOf(key, value);
  // Containers that share a folder may also share a process id.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string draft = name + '.' + std::to_string(getpid()) + '.' + std::to_string(now);
  const int file =
      openat(folder_, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return;
  const bool is_whole = write(file, entry.data(), entry.size()) == ssize_t(entry.size());
  if (close(file) != 0 || !is_whole || renameat(folder_, draft.c_str(), folder_, name.c_str())) {
    unlinkat(folder_, draft.c_str(), 0);
  }
}

}  // namespace mxop::cuda
