#include "mxnet/load/python.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <stdexcept>

// Part of Python's stable ABI. They are weak, and so null in a process without Python.
extern "C" {
struct PyObject;
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] int PyGILState_Ensure();
[[gnu::weak]] void PyGILState_Release(int state);
[[gnu::weak]] PyObject* PyImport_GetModuleDict();
[[gnu::weak]] PyObject* PyImport_ImportModule(const char* name);
[[gnu::weak]] PyObject* PyDict_GetItemString(PyObject* dict, const char* key);
[[gnu::weak]] PyObject* PyObject_CallMethod(PyObject* object, const char* name, const char*, ...);
[[gnu::weak]] void PyErr_Clear();
[[gnu::weak]] void PyErr_Print();
[[gnu::weak]] void Py_DecRef(PyObject* object);
}

namespace mxop {

void PatchPython() {
  if (!Py_IsInitialized || !Py_IsInitialized()) return;
  struct Gil {
    int state = PyGILState_Ensure();
    ~Gil() { PyGILState_Release(state); }
  } const gil;
  static std::atomic<bool> patched = false;
  if (!PyDict_GetItemString(PyImport_GetModuleDict(), "mxnet") || patched.exchange(true)) return;

  PyObject* const patches = PyImport_ImportModule("mxop._patches");
  if (!patches) {
    PyErr_Clear();
    std::fputs(
        "mxop: only its kernels are in use, because this Python cannot import the mxop package\n",
        stderr);
    return;
  }
  Dl_info library;
  dladdr(&patched, &library);
  PyObject* const result = PyObject_CallMethod(patches, "install", "(y)", library.dli_fname);
  if (!result) PyErr_Print();
  Py_DecRef(result), Py_DecRef(patches);
  if (!result) throw std::runtime_error("could not patch Python's mxnet");
}

}  // namespace mxop
