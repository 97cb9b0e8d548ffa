// Has Python import mxop's patches, so that a bare mx.library.load makes them too.
#pragma once

namespace mxop {

// Does nothing unless the process has imported Python's mxnet, and nothing a second time.
void PatchPython();

}  // namespace mxop
