#include "index/cuda/argsort.h"
#include "index/cuda/segment_sum.h"
#include "index/cuda/short_argsort.h"
#include "index/cuda/short_scatter.h"
#include "recurrence/cuda/scan.h"
#include "stages.h"

SSMC_INSTANTIATE(sums, cuda::segment_sum<float, Load<int64_t>, Load<float>, Store<float>>)
SSMC_INSTANTIATE(few, cuda::short_scatter<float, Load<int64_t>, Load<float>, Store<float>>)
SSMC_INSTANTIATE(order, cuda::argsort<float, false, Load<float>, Store<int64_t>>)
SSMC_INSTANTIATE(best, cuda::short_argsort<float, true, Load<float>, Store<int64_t>>)
SSMC_INSTANTIATE(running, cuda::scan<float, Load<float>, Store<float>>)
