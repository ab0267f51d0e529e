// cuFFT on the host, for batches of contiguous rows. It holds callers to NVIDIA's documented rules,
// and uses all the freedom that they give it: it needs a work area and scribbles on it, and a
// complex-to-real transform destroys its input and insists that it be Hermitian.
#include "report.h"

#include <complex>
#include <cstring>
#include <cufft.h>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

using namespace ssmc::emulator;

namespace {

using Complex = std::complex<double>;

struct Plan {
  bool allocates = true;
  std::optional<cufftType> type; ///< None until the plan is made.
  long long size = 0, batch = 0;
  size_t work_bytes = 0;
  void *work = nullptr;
  std::vector<Complex> roots;
};

std::mutex planning;
std::map<cufftHandle, Plan> plans;
cufftHandle last_handle = 0;

template <class Action>
cufftResult with_plan(cufftHandle handle, Action action) {
  const std::lock_guard lock(planning);
  const auto found = plans.find(handle);
  if (found == plans.end())
    return refuse(CUFFT_INVALID_PLAN, "cuFFT: no such plan");
  return action(found->second);
}

/// The forward transform of every `stride`-th value, split by the size's smallest factor.
void transform(const std::vector<Complex> &roots, const Complex *in, size_t stride, Complex *out) {
  const size_t size = roots.size() / stride;
  if (size == 1) {
    *out = *in;
    return;
  }
  size_t radix = 2;
  while (size % radix != 0)
    ++radix;
  const size_t part = size / radix;
  for (size_t r = 0; r < radix; ++r)
    transform(roots, in + r * stride, stride * radix, out + r * part);
  std::vector<Complex> column(radix);
  for (size_t k = 0; k < part; ++k) {
    for (size_t r = 0; r < radix; ++r)
      column[r] = out[r * part + k];
    for (size_t bin = k; bin < size; bin += part) {
      out[bin] = column[0];
      for (size_t r = 1; r < radix; ++r)
        out[bin] += column[r] * roots[r * bin % size * stride];
    }
  }
}

template <class T>
cufftResult transform_rows(const Plan &plan, T *in, T *out, bool inverse) {
  const bool from_real = plan.type == CUFFT_R2C || plan.type == CUFFT_D2Z;
  const bool to_real = plan.type == CUFFT_C2R || plan.type == CUFFT_Z2D;
  const long long size = plan.size, bins = from_real || to_real ? size / 2 + 1 : size;
  const double sign = inverse ? -1 : 1; // The inverse is the forward transform between conjugates.
  std::vector<Complex> x(size), y(size);
  for (long long row = 0; row < plan.batch; ++row) {
    for (long long i = 0; i < (from_real ? size : bins); ++i, in += from_real ? 1 : 2) {
      x[i] = {in[0], from_real ? 0 : sign * in[1]};
      if (!to_real)
        continue;
      if (2 * i % size == 0 && in[1] != 0)
        return refuse(CUFFT_INVALID_VALUE, "cuFFT: the first and Nyquist bins must be real");
      x[(size - i) % size] = std::conj(x[i]);
      std::memset(in, poison, 2 * sizeof(T));
    }
    transform(plan.roots, x.data(), 1, y.data());
    for (long long i = 0; i < (to_real ? size : bins); ++i) {
      *out++ = T(y[i].real());
      if (!to_real)
        *out++ = T(sign * y[i].imag());
    }
  }
  return CUFFT_SUCCESS;
}

template <class T>
cufftResult execute(const char *name, cufftHandle handle, cufftType type, void *in, void *out,
                    int direction) {
  return with_plan(handle, [&](const Plan &plan) {
    if (plan.type != type)
      return refuse(CUFFT_INVALID_PLAN, "cuFFT: the plan is for another type of transform");
    if (!plan.allocates && !plan.work)
      return refuse(CUFFT_NO_WORKSPACE, "cuFFT: the plan has no work area");
    if (!in || !out || !is_aligned(in, 2 * sizeof(T)) || !is_aligned(out, 2 * sizeof(T)))
      return refuse(CUFFT_INVALID_VALUE, "cuFFT: data must be aligned to the complex type");
    if (direction != CUFFT_FORWARD && direction != CUFFT_INVERSE)
      return refuse(CUFFT_INVALID_VALUE, "cuFFT: no such direction");
    if (in == out && type != CUFFT_C2C && type != CUFFT_Z2Z)
      return refuse(CUFFT_NOT_SUPPORTED, "cuFFT: a real transform in place needs padded rows");
    log(name + (" " + std::to_string(plan.size)) + " " + std::to_string(plan.batch));
    if (plan.work)
      std::memset(plan.work, poison, plan.work_bytes);
    return transform_rows(plan, static_cast<T *>(in), static_cast<T *>(out),
                          direction == CUFFT_INVERSE);
  });
}

} // namespace

cufftResult cufftCreate(cufftHandle *plan) {
  const std::lock_guard lock(planning);
  *plan = ++last_handle;
  plans.try_emplace(*plan);
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle handle) {
  return with_plan(handle, [&](Plan &) {
    log("cufftDestroy");
    plans.erase(handle);
    return CUFFT_SUCCESS;
  });
}

cufftResult cufftSetAutoAllocation(cufftHandle handle, int allocate) {
  return with_plan(handle, [&](Plan &plan) {
    if (plan.size != 0)
      return refuse(CUFFT_INVALID_PLAN, "cuFFT: allocation is chosen before the plan is made");
    plan.allocates = allocate != 0;
    return CUFFT_SUCCESS;
  });
}

cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long *n, long long *inembed,
                                long long, long long, long long *onembed, long long, long long,
                                cufftType type, long long batch, size_t *work_bytes) {
  return with_plan(handle, [&](Plan &plan) {
    if (plan.size != 0)
      return refuse(CUFFT_INVALID_PLAN, "cuFFT: a handle is planned only once");
    if (rank != 1 || inembed || onembed)
      return refuse(CUFFT_NOT_SUPPORTED, "cuFFT: only contiguous rows are emulated");
    if (n[0] < 1 || batch < 1)
      return refuse(CUFFT_INVALID_SIZE, "cuFFT: the size and the batch must be positive");
    log("cufftMakePlan");
    plan.type = type;
    plan.size = n[0];
    plan.batch = batch;
    *work_bytes = plan.work_bytes = size_t(8 * n[0] * batch);
    for (long long i = 0; i < n[0]; ++i)
      plan.roots.push_back(std::polar(1.0, -2 * M_PI * double(i) / double(n[0])));
    return CUFFT_SUCCESS;
  });
}

cufftResult cufftSetWorkArea(cufftHandle handle, void *work) {
  return with_plan(handle, [&](Plan &plan) {
    if (!is_aligned(work, 16))
      return refuse(CUFFT_INVALID_VALUE, "cuFFT: the work area is misaligned");
    plan.work = work;
    return CUFFT_SUCCESS;
  });
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t) {
  return with_plan(handle, [](Plan &) { return CUFFT_SUCCESS; });
}

cufftResult cufftExecR2C(cufftHandle plan, cufftReal *in, cufftComplex *out) {
  return execute<float>(__func__, plan, CUFFT_R2C, in, out, CUFFT_FORWARD);
}
cufftResult cufftExecC2R(cufftHandle plan, cufftComplex *in, cufftReal *out) {
  return execute<float>(__func__, plan, CUFFT_C2R, in, out, CUFFT_INVERSE);
}
cufftResult cufftExecC2C(cufftHandle plan, cufftComplex *in, cufftComplex *out, int direction) {
  return execute<float>(__func__, plan, CUFFT_C2C, in, out, direction);
}
cufftResult cufftExecD2Z(cufftHandle plan, cufftDoubleReal *in, cufftDoubleComplex *out) {
  return execute<double>(__func__, plan, CUFFT_D2Z, in, out, CUFFT_FORWARD);
}
cufftResult cufftExecZ2D(cufftHandle plan, cufftDoubleComplex *in, cufftDoubleReal *out) {
  return execute<double>(__func__, plan, CUFFT_Z2D, in, out, CUFFT_INVERSE);
}
cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex *in, cufftDoubleComplex *out,
                         int direction) {
  return execute<double>(__func__, plan, CUFFT_Z2Z, in, out, direction);
}
