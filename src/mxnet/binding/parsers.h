// Imperative code has an operator's arguments parsed at each call, through C++ streams. That is up
// to half of what the call costs the Python thread.
#pragma once

namespace mxop {

// From now on the common operators parse each set of arguments once.
void RememberParsedArguments();

}  // namespace mxop
