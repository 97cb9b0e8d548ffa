// Runs the patches in src/python, so that a bare mx.library.load makes them too.
#pragma once

namespace mxop {

// Does nothing unless the process has imported Python's mxnet, and nothing a second time.
void PatchPython();

bool PythonIsPatched();

}  // namespace mxop
