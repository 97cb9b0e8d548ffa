// A kernel is a task: a struct in device/ whose members are its arguments, and whose operator() is
// what each thread runs.
#pragma once

#include <string>
#include <typeinfo>
#include <vector>

namespace mxop::cuda {

class Kernel {
 public:
  Kernel(const std::type_info& task, size_t bytes);
  Kernel(const Kernel&) = delete;

  // Every kernel that the library can launch. Launching a task is what lists it.
  static const std::vector<const Kernel*>& All();

  size_t index() const { return index_; }  // in All()
  std::string Name() const;                // as a profiler shows it
  std::string Source() const;

 private:
  std::string TaskName() const;

  const std::type_info& task_;
  const size_t bytes_;
  const size_t index_;
};

inline constexpr size_t kMostArgumentBytes = 4096;

template <class Task>
inline const Kernel kKernelOf(typeid(Task), sizeof(Task));

}  // namespace mxop::cuda
