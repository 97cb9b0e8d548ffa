// How long OpenMP's threads spin before they sleep.
//
// libgomp spins for milliseconds at each barrier, which is best while a process has its cores to
// itself. But if another process holds a core, the thread that spins keeps out the very thread that
// it waits for. mxop's many short parallel regions then take up to 20 times as long.
#pragma once

namespace mxop {

// From now on the count follows the load, unless the user has said how threads should wait.
void ManageSpinCount();

// For each kernel to call. A thread then looks at the load some times a second.
void WatchLoad(int threads);

// Whether OpenMP's threads now spin for long, so that another which does takes nothing more.
bool MaySpin();

}  // namespace mxop
