#pragma once

namespace mxop {

// An argument that a rewrite gives a Concat whose inputs' gradients may be blocked. Its backward
// node inherits it.
inline constexpr char kHidesGradients[] = "__mxop_hides_gradients__";

}  // namespace mxop
