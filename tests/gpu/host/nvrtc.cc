// libnvrtc, for the checks that would otherwise spend minutes compiling what they cannot run.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "host.h"

namespace {

constexpr int kArchitectures[] = {35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86};  // of 11.2
constexpr char kLog[] = "the stand-in was told to fail";
constexpr size_t kImageBytes = 64;

struct Program {
  std::string source;
  int target = 0;
};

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

int nvrtcVersion(int* major, int* minor) {
  *major = 11, *minor = host::Setting("HOST_NVRTC_MINOR", 2);
  return 0;
}

int nvrtcCreateProgram(Program** program, const char* source) {
  *program = new Program{source};
  return 0;
}

int nvrtcDestroyProgram(Program** program) {
  delete *program;
  return 0;
}

int nvrtcCompileProgram(Program* program, int count, const char** options) {
  host::Log(__func__);
  program->target = std::atoi(std::strrchr(options[count - 1], '_') + 1);
  return host::Fails(__func__, program->source) ? 6 : 0;
}

int nvrtcGetProgramLogSize(Program*, size_t* size) {
  *size = sizeof kLog;
  return 0;
}

int nvrtcGetProgramLog(Program*, char* log) {
  std::strcpy(log, kLog);
  return 0;
}

int nvrtcGetCUBINSize(Program*, size_t* size) {
  *size = kImageBytes;
  return 0;
}

int nvrtcGetCUBIN(Program* program, char* cubin) {
  std::strcpy(cubin, "\177ELF");
  cubin[48] = program->target;
  return 0;
}

int nvrtcGetPTXSize(Program*, size_t* size) {
  *size = kImageBytes;
  return 0;
}

int nvrtcGetPTX(Program* program, char* ptx) {
  std::strcpy(ptx, (".target sm_" + std::to_string(program->target)).c_str());
  return 0;
}
}
