#include "scan/cuda/tensor_scan.h"
#include "scan/cuda/tensor_scan_backward.h"
#include "stages.h"

// The gated delta rule, and a decay for each key of the largest head.
SSMC_INSTANTIATE(delta, cuda::tensor_scan<Decay::Head, true, 128, BFloat>)
SSMC_INSTANTIATE(delta_backward, cuda::tensor_scan_backward<Decay::Head, true, 128, BFloat>)
SSMC_INSTANTIATE(keys, cuda::tensor_scan<Decay::Key, false, 256, BFloat>)
SSMC_INSTANTIATE(keys_backward, cuda::tensor_scan_backward<Decay::Key, false, 256, BFloat>)
