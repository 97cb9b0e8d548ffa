// The times of `mxop run --profile`, in a file that every process of the program maps.
// mxop/_cli/run/timings.py reads it afterwards, so a worker that is killed loses nothing.
#pragma once

#include <cstdint>
#include <string>

namespace mxop::profile {

// Nanoseconds, on a clock that all processes share.
int64_t Now();

// Throws if the file cannot be mapped.
void OpenTimings(const char* path);

// The fields of `call` have tabs between them. It adds to the line of all calls with the same text.
// Once many lines are taken, a new `detail` is left out.
void Record(const std::string& call, const std::string& detail, int64_t start, int64_t end);

}  // namespace mxop::profile
