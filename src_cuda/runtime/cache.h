// Compiled kernels and the outcomes of self-tests, kept on disk for the next process.
//
// Nothing here fails: an entry that is missing, damaged or not the user's own is not found, and one
// that cannot be written is dropped. An entry appears all at once, so processes need no lock.
#pragma once

#include <optional>
#include <string>

namespace mxop::cuda {

class DiskCache {
 public:
  // The folder mxop in $XDG_CACHE_HOME, or else in ~/.cache. Since code is loaded from it, it is
  // used only if the user owns it and nobody else may write to it.
  DiskCache();
  DiskCache(const DiskCache&) = delete;
  ~DiskCache();

  std::optional<std::string> Read(const std::string& key) const;
  void Write(const std::string& key, const std::string& value) const;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  int folder_ = -1;  // held open, so that the folder which was checked is the one that is used
};

}  // namespace mxop::cuda
