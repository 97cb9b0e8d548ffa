// Turns the header's declarations into definitions.
#define MXOP_SHARED template
#include "cpu/sweep/shared_loops.h"
