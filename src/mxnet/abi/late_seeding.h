// MXNet gives each thread that calls it 1,024 random generators, and seeds them at once. That takes
// milliseconds, which a server that starts a thread for each request pays every time.
#pragma once

namespace mxop::abi {

// From now on, a new thread's generators are seeded just before their first use, with the same
// seeds. This starts the engine.
void SeedGeneratorsLate();

}  // namespace mxop::abi
