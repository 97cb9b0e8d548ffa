#include "mxnet/python.h"

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>

#include "mxnet/moving_statistics.h"
#include "mxnet/settings.h"
#include "mxnet/usage.h"

// Part of Python's stable ABI. They are weak, and so null in a process without Python.
extern "C" {
struct PyObject;
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] int PyGILState_Ensure();
[[gnu::weak]] void PyGILState_Release(int state);
[[gnu::weak]] PyObject* PyImport_GetModuleDict();
[[gnu::weak]] PyObject* PyDict_GetItemString(PyObject* dict, const char* key);
[[gnu::weak]] PyObject* Py_CompileString(const char* source, const char* file, int start);
[[gnu::weak]] PyObject* PyImport_ExecCodeModule(const char* name, PyObject* code);
[[gnu::weak]] PyObject* PyObject_CallMethod(PyObject* object, const char* name, const char*, ...);
[[gnu::weak]] void PyErr_Print();
[[gnu::weak]] void Py_DecRef(PyObject* object);
}

// The assembler reads the file from the project's root.
#define MXOP_EMBED(name)                                                  \
  asm(".pushsection .rodata\nmxop_" #name ": .incbin \"src/python/" #name \
      ".py\"\n"                                                           \
      ".byte 0\n.popsection");                                            \
  extern "C" [[gnu::visibility("hidden")]] const char mxop_##name[]

MXOP_EMBED(frozen_layers);
MXOP_EMBED(fusion);
MXOP_EMBED(fusion_hooks);
MXOP_EMBED(gluon_blocks);

namespace mxop {
namespace {

std::atomic<bool> patched = false;

using Object = std::unique_ptr<PyObject, void (*)(PyObject*)>;

Object Own(const std::string& module, PyObject* result) {
  if (result) return Object(result, Py_DecRef);
  PyErr_Print();
  throw std::runtime_error("could not patch Python's mxnet: " + module + " failed");
}

Object Import(const std::string& name, const char* source) {
  constexpr int kFileInput = 257;
  const Object code = Own(name, Py_CompileString(source, ("<" + name + ">").c_str(), kFileInput));
  return Own(name, PyImport_ExecCodeModule(name.c_str(), code.get()));
}

// Runs the source as a module, and calls its install() with these arguments.
template <class... Arguments>
void Install(const std::string& name, const char* source, const char* format,
             Arguments... arguments) {
  Own(name, PyObject_CallMethod(Import(name, source).get(), "install", format, arguments...));
}

template <class Function>
long long AddressOf(Function* function) {
  return reinterpret_cast<long long>(function);
}

int IsNameReplaced(const char* name) { return IsReplaced(name); }

}  // namespace

void PatchPython() {
  if (!Py_IsInitialized || !Py_IsInitialized()) return;
  struct Gil {
    int state = PyGILState_Ensure();
    ~Gil() { PyGILState_Release(state); }
  } const gil;
  if (!PyDict_GetItemString(PyImport_GetModuleDict(), "mxnet")) return;
  const bool has_blocks = IsReplaced("gluon_blocks"), has_fusion = IsReplaced("fusion");
  const bool has_batch_norm = IsReplaced("BatchNorm") || IsReplaced("_contrib_SyncBatchNorm") ||
                              IsReplaced("_contrib_BatchNormWithReLU");
  if (!(has_blocks || has_fusion || has_batch_norm) || patched.exchange(true)) return;
  Install("_mxop_frozen_layers", mxop_frozen_layers, "(L)", AddressOf(SetRole));
  if (has_blocks) Install("_mxop_gluon_blocks", mxop_gluon_blocks, "()");
  if (!has_fusion) return;
  Install("_mxop_fusion_hooks", mxop_fusion_hooks, "(OLL)",
          Import("_mxop_fusion", mxop_fusion).get(), AddressOf(IsNameReplaced),
          AddressOf(mxop_count_fused));
}

bool PythonIsPatched() { return patched; }

}  // namespace mxop
