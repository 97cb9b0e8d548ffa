// Runs this library as a program of its own, so that a fault there cannot harm the user's process.
// It needs no Python and no second file: the dynamic loader starts the library at its entry point.
#pragma once

#include <string>
#include <vector>

namespace mxop {

struct ChildResult {
  std::string output;  // standard output and error
  bool has_hung = false;
};

// Has a new process run ChildMain(request), with the libraries that this one has found. It is
// killed once it has printed nothing for `most_silent_seconds`. Throws std::runtime_error if there
// can be no process. The child looks for libraries first beside those that it `will_open`.
ChildResult RunChild(const std::string& request, const std::vector<std::string>& will_open,
                     double most_silent_seconds);

// The library defines this once. The process ends when it returns, and runs no destructors.
void ChildMain(const std::string& request);

}  // namespace mxop
