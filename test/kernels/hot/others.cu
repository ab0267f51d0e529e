#include "conv/cuda/library_conv.h"
#include "fourier/cuda/fft.h"
#include "modal/cuda/vandermonde.h"
#include "modal/cuda/vandermonde_adjoint.h"
#include "reduction/cuda/reduce_both.h"
#include "shape/cuda/transpose.h"
#include "stages.h"

SSMC_INSTANTIATE(transposed, cuda::transpose<float, Load<float>, Store<BFloat, 1>>)
SSMC_INSTANTIATE(rows, cuda::reduce_rows<float, Store<float>, Load<float>, Deactivate, Activate>)
SSMC_INSTANTIATE(columns, cuda::reduce_columns<float, Store<float>, Deactivate>)
SSMC_INSTANTIATE(repeated,
                 cuda::reduce_columns<float, Store<float>, Load<float>, Deactivate, Activate>)
SSMC_INSTANTIATE(down, cuda::reduce_both<float, true, Store<float>, Deactivate, Store<float>,
                                         Load<float>, Deactivate, Activate>)
SSMC_INSTANTIATE(along, cuda::reduce_both<float, false, Store<float>, Deactivate, Store<float>,
                                          Load<float>, Deactivate, Activate>)
SSMC_INSTANTIATE(powers, cuda::vandermonde<float, Modes<4>, Store<float>>)
SSMC_INSTANTIATE(adjoint, cuda::vandermonde_adjoint<float, Modes<2>, Load<float>, Store<double>>)
SSMC_INSTANTIATE(
    filter,
    cuda::library_conv<double, ConvResult::Filter, Load<double>, Load<double>, Store<double>>)
SSMC_INSTANTIATE(real, cuda::fft<float, FftKind::ComplexToReal>)
