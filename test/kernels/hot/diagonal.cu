#include "modal/cuda/cauchy.h"
#include "modal/cuda/diagonal_conv.h"
#include "modal/cuda/diagonal_corr.h"
#include "stages.h"

SSMC_INSTANTIATE(output, cuda::diagonal_conv<float, false, Modes<5>, Load<BFloat>, Activate>)
SSMC_INSTANTIATE(input, cuda::diagonal_conv<float, true, Modes<5>, Deactivate, Store<BFloat>>)
SSMC_INSTANTIATE(modes,
                 cuda::diagonal_corr<float, Modes<2>, Deactivate, Load<BFloat>, Planes<double, 5>>)
SSMC_INSTANTIATE(poles, cuda::cauchy<float, 2, Modes<10>, Modes<2>, Planes<float, 8>>)
