#include "conv/cuda/tensor_conv.h"
#include "stages.h"

SSMC_INSTANTIATE(
    output, cuda::tensor_conv<float, ConvResult::Output, 13, Load<BFloat>, Load<float>, Activate>)
SSMC_INSTANTIATE(
    filter,
    cuda::tensor_conv<float, ConvResult::Filter, 13, Deactivate, Load<BFloat>, Store<float>>)
