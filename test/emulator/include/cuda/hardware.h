// Builds of ssmc from before the kernels were grouped by family include this path.
#include "support/cuda/hardware.h"
#define afresh not_hoisted
