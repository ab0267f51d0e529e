#include "product/cuda/gemm.h"
#include "product/cuda/mma_gemm.h"
#include "stages.h"

SSMC_INSTANTIATE(gated, cuda::mma_gemm<2, 128, BFloat, Gate>)
SSMC_INSTANTIATE(small, cuda::mma_gemm<2, 64, BFloat, Gate>)
SSMC_INSTANTIATE(transposed, cuda::mma_gemm<1, 128, Half, Store<Half, 1>>)
SSMC_INSTANTIATE(single, cuda::gemm<float, 2, true, float, Gate>)
SSMC_INSTANTIATE(biased, cuda::matmul<float, false, BFloat, BFloat, float>)
