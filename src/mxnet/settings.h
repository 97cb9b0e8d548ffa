// What MXOP_REPLACE and MXOP_GPU let mxop take over.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace mxop {

// Throws std::runtime_error, and changes nothing, if the variable holds an unknown name.
// It takes each operator that can be replaced, with the feature that it belongs to or "".
void ReadReplaceSetting(const std::map<std::string, std::string>& operators);

// Takes an operator's stock name, or one of the features in settings.cc.
bool IsReplaced(std::string_view name);

// The names for which IsReplaced is false, in order. Empty until the setting has been read.
const std::vector<std::string>& TurnedOff();

enum class GpuSetting {
  kOff,
  kOn,  // but for calls that stock gets right, and on which ours may be slower
  kAll,
};

// Throws std::runtime_error if the value of MXOP_GPU is unknown.
GpuSetting UseOfGpus();

// An environment variable in lower case and without spaces around it, or "" if it is unset.
std::string SettingWord(const char* variable);

}  // namespace mxop
