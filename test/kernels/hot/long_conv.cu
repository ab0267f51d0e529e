#include "conv/cuda/long_conv.h"
#include "stages.h"

SSMC_INSTANTIATE(
    output, cuda::long_conv<float, ConvResult::Output, 13, Load<BFloat>, Load<float>, Activate>)
SSMC_INSTANTIATE(
    input, cuda::long_conv<float, ConvResult::Input, 13, Deactivate, Load<float>, Store<BFloat>>)
SSMC_INSTANTIATE(
    filter, cuda::long_conv<float, ConvResult::Filter, 13, Deactivate, Load<BFloat>, Store<float>>)
SSMC_INSTANTIATE(
    largest, cuda::long_conv<float, ConvResult::Filter, 14, Deactivate, Load<BFloat>, Store<float>>)
SSMC_INSTANTIATE(small,
                 cuda::long_conv<float, ConvResult::Output, 8, Load<BFloat>, Load<float>, Activate>)
SSMC_INSTANTIATE(
    largest_output,
    cuda::long_conv<float, ConvResult::Output, 14, Load<BFloat>, Load<float>, Activate>)
