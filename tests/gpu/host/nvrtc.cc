// libnvrtc, for the checks that would otherwise spend minutes compiling what they cannot run.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "host.h"

namespace {

constexpr int kArchitectures[] = {35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86};  // of 11.2
constexpr char kLog[] = "the stand-in was told to fail";
constexpr size_t kImageBytes = 64;

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(int) { return "NVRTC_ERROR_COMPILATION"; }

int nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(kArchitectures);
  return 0;
}

int nvrtcGetSupportedArchs(int* architectures) {
  std::copy(std::begin(kArchitectures), std::end(kArchitectures), architectures);
  return 0;
}

// A program is its target.
int nvrtcCreateProgram(int** program) {
  *program = new int;
  return 0;
}

int nvrtcDestroyProgram(int** program) {
  delete *program;
  return 0;
}

int nvrtcCompileProgram(int* program, int count, const char** options) {
  host::Log(__func__);
  *program = std::atoi(std::strrchr(options[count - 1], '_') + 1);
  return host::Fails(__func__) ? 6 : 0;
}

int nvrtcGetProgramLogSize(int*, size_t* size) {
  *size = sizeof kLog;
  return 0;
}

int nvrtcGetProgramLog(int*, char* log) {
  std::strcpy(log, kLog);
  return 0;
}

int nvrtcGetCUBINSize(int*, size_t* size) {
  *size = kImageBytes;
  return 0;
}

int nvrtcGetCUBIN(int* program, char* cubin) {
  std::strcpy(cubin, "\177ELF");
  cubin[48] = *program;
  return 0;
}

int nvrtcGetPTXSize(int*, size_t* size) {
  *size = kImageBytes;
  return 0;
}

int nvrtcGetPTX(int* program, char* ptx) {
  std::strcpy(ptx, (".target sm_" + std::to_string(*program)).c_str());
  return 0;
}
}
