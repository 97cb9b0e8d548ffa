#include "mxnet/python.h"

#include <atomic>
#include <memory>
#include <stdexcept>
#include <string>

#include "mxnet/moving_statistics.h"
#include "mxnet/settings.h"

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
MXOP_EMBED(gluon_blocks);

namespace mxop {
namespace {

std::atomic<bool> patched = false;

// Runs the source as a module, and calls its install() with these arguments.
template <class... Arguments>
void Install(const std::string& name, const char* source, const char* format,
             Arguments... arguments) {
  const auto own = [&](PyObject* object) {
    if (object) return std::unique_ptr<PyObject, void (*)(PyObject*)>(object, Py_DecRef);
    PyErr_Print();
    throw std::runtime_error("could not patch Python's mxnet: " + name + " failed");
  };
  constexpr int kFileInput = 257;
  const auto code = own(Py_CompileString(source, ("<" + name + ">").c_str(), kFileInput));
  const auto module = own(PyImport_ExecCodeModule(name.c_str(), code.get()));
  own(PyObject_CallMethod(module.get(), "install", format, arguments...));
}

}  // namespace

void PatchPython() {
  if (!Py_IsInitialized || !Py_IsInitialized()) return;
  struct Gil {
    int state = PyGILState_Ensure();
    ~Gil() { PyGILState_Release(state); }
  } const gil;
  if (!PyDict_GetItemString(PyImport_GetModuleDict(), "mxnet")) return;
  const bool has_blocks = IsReplaced("gluon_blocks");
  if (!(has_blocks || IsReplaced("BatchNorm")) || patched.exchange(true)) return;
  Install("_mxop_frozen_layers", mxop_frozen_layers, "(L)", reinterpret_cast<long long>(SetRole));
  if (has_blocks) Install("_mxop_gluon_blocks", mxop_gluon_blocks, "()");
}

bool PythonIsPatched() { return patched; }

}  // namespace mxop
