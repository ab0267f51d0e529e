#include "cuda/gemm.h"
#include "stages.h"

SSMC_INSTANTIATE(gated, cuda::gemm<float, 2, false, BFloat, Gate>)
SSMC_INSTANTIATE(transposed, cuda::gemm<float, 1, false, Half, Store<Half, 1>>)
SSMC_INSTANTIATE(single, cuda::gemm<float, 2, true, float, Gate>)
SSMC_INSTANTIATE(plain, cuda::matmul<float, false, BFloat, BFloat>)
