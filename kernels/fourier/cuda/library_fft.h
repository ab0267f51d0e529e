// cuFFT on contiguous rows, with the caller's stream and work area.
#pragma once

#include "common/problems.h"
#include "support/cuda/plan_cache.h"

#include <cufft.h>
#include <type_traits>

namespace ssmc::cuda {

inline Status fft_status(cufftResult result) {
  switch (result) {
  case CUFFT_SUCCESS:
    return nullptr;
  case CUFFT_ALLOC_FAILED:
    return "cuFFT ran out of memory";
  case CUFFT_INVALID_SIZE:
  case CUFFT_NOT_SUPPORTED:
    return "cuFFT does not support this transform";
  case CUFFT_EXEC_FAILED:
    return "cuFFT could not run a transform on the GPU";
  default:
    return "a call to cuFFT failed";
  }
}

struct FftPlan {
  cufftHandle handle = 0;
  bool created = false;
  size_t work_bytes = 0;

  void destroy() const {
    if (created)
      cufftDestroy(handle);
  }
};

inline Status make_fft_plan(FftPlan &plan, cufftType type, FftShape shape) {
  long long size = shape.size;
  SSMC_TRY(fft_status(cufftCreate(&plan.handle)));
  plan.created = true;
  SSMC_TRY(fft_status(cufftSetAutoAllocation(plan.handle, 0)));
  return fft_status(cufftMakePlanMany64(plan.handle, 1, &size, nullptr, 1, 0, nullptr, 1, 0, type,
                                        shape.rows, &plan.work_bytes));
}

template <FftKind Kind, class T>
cufftResult execute_fft(cufftHandle plan, T *in, T *out) {
  constexpr bool single = std::is_same_v<T, float>;
  using Pair = std::conditional_t<single, cufftComplex, cufftDoubleComplex>;
  Pair *const from = reinterpret_cast<Pair *>(in), *const to = reinterpret_cast<Pair *>(out);
  const auto either = [](auto for_float, auto for_double) {
    return std::get<single ? 0 : 1>(std::pair(for_float, for_double));
  };
  if constexpr (Kind == FftKind::RealToComplex)
    return either(cufftExecR2C, cufftExecD2Z)(plan, in, to);
  else if constexpr (Kind == FftKind::ComplexToReal)
    return either(cufftExecC2R, cufftExecZ2D)(plan, from, out);
  else
    return either(cufftExecC2C, cufftExecZ2Z)(
        plan, from, to, Kind == FftKind::Forward ? CUFFT_FORWARD : CUFFT_INVERSE);
}

/// An unscaled transform, whose work area is the unused rest of `workspace`. Both pointers must be
/// aligned to a complex value. ComplexToReal destroys its input, which must be exactly Hermitian.
template <FftKind Kind, class T>
Status library_fft(const Launch &launch, Workspace workspace, FftShape shape, const T *in, T *out) {
  constexpr bool single = std::is_same_v<T, float>;
  constexpr cufftType type = Kind == FftKind::RealToComplex   ? (single ? CUFFT_R2C : CUFFT_D2Z)
                             : Kind == FftKind::ComplexToReal ? (single ? CUFFT_C2R : CUFFT_Z2D)
                                                              : (single ? CUFFT_C2C : CUFFT_Z2Z);
  return with_plan<FftPlan>(
      launch, std::array<Index, 3>{type, shape.rows, shape.size},
      [&](FftPlan &plan) { return make_fft_plan(plan, type, shape); },
      [&](const FftPlan &plan) -> Status {
        void *const work = workspace.take<char>(Index(plan.work_bytes));
        if (launch.measure)
          return nullptr;
        SSMC_TRY(fft_status(cufftSetStream(plan.handle, static_cast<cudaStream_t>(launch.stream))));
        if (plan.work_bytes > 0)
          SSMC_TRY(fft_status(cufftSetWorkArea(plan.handle, work)));
        return fft_status(execute_fft<Kind>(plan.handle, const_cast<T *>(in), out));
      });
}

} // namespace ssmc::cuda
