// A program that waits for each small result pays for two wake-ups in each round: the engine's
// worker sleeps until it gets the job, and the caller until that is done. On an idle core each
// takes longer than the job. So both spin for a moment first, as long as that keeps succeeding.
#pragma once

namespace mxop {

// For any call that may lead to a job. It acts once, when there is a threaded engine.
void ShortenWaits();

}  // namespace mxop
