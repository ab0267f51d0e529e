#include "scan/cuda/matrix_scan.h"
#include "scan/cuda/matrix_scan_backward.h"
#include "stages.h"

// Mamba, a decay for each key of a small head, and the gated delta rule in float32.
SSMC_INSTANTIATE(rates, cuda::matrix_scan<Decay::Rates, false, 16, BFloat, float, float, BFloat>)
SSMC_INSTANTIATE(rates_backward,
                 cuda::matrix_scan_backward<Decay::Rates, false, 16, BFloat, float, float, BFloat>)
SSMC_INSTANTIATE(keys, cuda::matrix_scan<Decay::Key, false, 32, BFloat, float, BFloat, float>)
SSMC_INSTANTIATE(keys_backward,
                 cuda::matrix_scan_backward<Decay::Key, false, 32, BFloat, float, BFloat, float>)
SSMC_INSTANTIATE(delta, cuda::matrix_scan<Decay::Head, true, 128, float, float, float, float>)
SSMC_INSTANTIATE(delta_backward,
                 cuda::matrix_scan_backward<Decay::Head, true, 128, float, float, float, float>)
