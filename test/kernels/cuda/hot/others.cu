#include "cuda/fft.h"
#include "cuda/library_conv.h"
#include "cuda/reduce_columns.h"
#include "cuda/reduce_rows.h"
#include "cuda/transpose.h"
#include "cuda/vandermonde.h"
#include "cuda/vandermonde_adjoint.h"
#include "stages.h"

SSMC_INSTANTIATE(transposed, cuda::transpose<float, Load<float>, Store<BFloat, 1>>)
SSMC_INSTANTIATE(rows, cuda::reduce_rows<float, Store<float>, Load<float>, Deactivate, Activate>)
SSMC_INSTANTIATE(columns, cuda::reduce_columns<float, Deactivate, Store<float>>)
SSMC_INSTANTIATE(powers, cuda::vandermonde<float, Modes<4>, Store<float>>)
SSMC_INSTANTIATE(adjoint, cuda::vandermonde_adjoint<float, Modes<2>, Load<float>, Store<double>>)
SSMC_INSTANTIATE(
    filter,
    cuda::library_conv<double, ConvResult::Filter, Load<double>, Load<double>, Store<double>>)
SSMC_INSTANTIATE(real, cuda::fft<float, FftKind::ComplexToReal>)
