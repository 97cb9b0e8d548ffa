#include "mxnet/settings.h"

#include <nnvm/op.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <sstream>
#include <stdexcept>

namespace mxop {
namespace {

using Names = std::set<std::string, std::less<>>;

// What can be named besides operators.
constexpr const char* kFeatures[] = {
    "calls",        "clip_global_norm", "copies",   "elementwise", "fusion",      "gathers",
    "gluon_blocks", "images",           "repairs",  "selections",  "memory_pool", "optimizers",
    "serving",      "spin_count",       "products", "samplers",    "sums"};

Names& replaced = *new Names;
auto& turned_off = *new std::vector<std::string>;

std::string Lowered(std::string text) {
  for (char& letter : text) letter = std::tolower(static_cast<unsigned char>(letter));
  return text;
}

// As in Python, _image_normalize is also image.normalize and normalize.
bool Spells(const std::string& word, const std::string& name) {
  std::string lowered = Lowered(name);
  if (word == lowered || '_' + word == lowered) return true;
  const size_t end_of_module = lowered.find('_', 1);
  if (lowered[0] != '_' || end_of_module == std::string::npos) return false;
  lowered[end_of_module] = '.';
  return word == lowered.substr(1) || word == lowered.substr(end_of_module + 1);
}

// Takes any letter case, and aliases such as _npx_batch_norm.
Names MeantBy(const std::string& given, const Names& all) {
  const std::string word = Lowered(given);
  if (word == "all") return all;
  if (word == "none") return {};
  const nnvm::Op* aliased = dmlc::Registry<nnvm::Op>::Find(given);
  Names meant;
  std::string valid;
  for (const std::string& name : all) {
    if (Spells(word, name) || (aliased && aliased->name == name)) meant.insert(name);
    valid += ", " + name;
  }
  if (!meant.empty()) return meant;
  throw std::runtime_error("MXOP_REPLACE names '" + given + "'; valid values: all, none" + valid +
                           ". Separate them by commas, and put a minus before one to leave it out");
}

GpuSetting ReadGpuSetting() {
  const std::string word = SettingWord("MXOP_GPU");
  if (word == "all") return GpuSetting::kAll;
  if (Names{"", "on", "1", "true", "yes"}.count(word)) return GpuSetting::kOn;
  if (Names{"off", "none", "0", "false", "no"}.count(word)) return GpuSetting::kOff;
  throw std::runtime_error(std::string("MXOP_GPU is '") + std::getenv("MXOP_GPU") +
                           "'; valid values: on, off, all");
}

}  // namespace

GpuSetting UseOfGpus() {
  static const GpuSetting setting = ReadGpuSetting();
  return setting;
}

void ReadReplaceSetting(const std::map<std::string, std::string>& operators) {
  Names all(std::begin(kFeatures), std::end(kFeatures));
  for (const auto& [name, feature] : operators) all.insert(name);
  const char* variable = std::getenv("MXOP_REPLACE");
  std::string list = variable ? variable : "";
  const size_t first = list.find_first_not_of(", \t\r\n");
  Names chosen = first == std::string::npos || list[first] == '-' ? all : Names();
  std::replace(list.begin(), list.end(), ',', ' ');
  std::istringstream words(list);
  for (std::string word; words >> word;) {
    const bool is_left_out = word[0] == '-';
    if (word == "-") words >> word;
    word.erase(0, word[0] == '-');
    Names meant = MeantBy(word, all);
    for (const auto& [name, feature] : operators) {
      if (feature == Lowered(word)) meant.insert(name);
    }
    for (const std::string& name : meant) {
      is_left_out ? void(chosen.erase(name)) : void(chosen.insert(name));
    }
  }
  replaced = std::move(chosen);
  turned_off.clear();
  for (const std::string& name : all) {
    if (!IsReplaced(name)) turned_off.push_back(name);
  }
}

bool IsReplaced(std::string_view name) { return replaced.count(name); }

const std::vector<std::string>& TurnedOff() { return turned_off; }

std::string SettingWord(const char* variable) {
  const char* given = std::getenv(variable);
  std::string word = given ? given : "";
  word.erase(0, word.find_first_not_of(" \t\r\n"));
  word.erase(word.find_last_not_of(" \t\r\n") + 1);
  return Lowered(word);
}

}  // namespace mxop
