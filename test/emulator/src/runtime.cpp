// The CUDA runtime and device mathematics, on the host.
#include "report.h"

#include <cstring>
#include <ctime>
#include <cuda_runtime.h>

using namespace ssmc::emulator;

struct CUevent_st {
  bool recorded = false;
  timespec time{};
};

Device &ssmc::emulator::device() {
  static Device settings = [] {
    Device defaults;
    if (const char *count = std::getenv("SSMC_EMULATOR_SMS"))
      defaults.multiprocessors = std::stoi(count);
    if (const char *capability = std::getenv("SSMC_EMULATOR_ARCH"))
      defaults.capability = std::stoi(capability);
    defaults.forbid_bank_conflicts = std::getenv("SSMC_EMULATOR_BANKS") != nullptr;
    return defaults;
  }();
  return settings;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaSuccess:
    return "no error";
  case cudaErrorMemoryAllocation:
    return "out of memory";
  case cudaErrorInvalidConfiguration:
    return "invalid configuration argument";
  case cudaErrorInvalidDevice:
    return "invalid device ordinal";
  case cudaErrorLaunchFailure:
    return broken_rule;
  default:
    return "invalid argument";
  }
}

// Every failure is returned by the call that caused it, so these have nothing left to report.
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int *count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int *ordinal) {
  *ordinal = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int ordinal) {
  return ordinal == 0 ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int ordinal) {
  switch (attribute) {
  case cudaDevAttrMultiProcessorCount:
    *value = device().multiprocessors;
    break;
  case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    *value = device().shared_bytes();
    break;
  }
  return cudaSetDevice(ordinal);
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  if (posix_memalign(pointer, 256, bytes) != 0)
    return cudaErrorMemoryAllocation;
  return cudaMemset(*pointer, poison, bytes);
}

cudaError_t cudaFree(void *pointer) {
  std::free(pointer);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind) {
  if (bytes == 0)
    return cudaSuccess;
  if (!to || !from)
    return cudaErrorInvalidValue;
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  return cudaMemcpy(to, from, bytes, kind);
}

cudaError_t cudaMemset(void *to, int value, size_t bytes) {
  std::memset(to, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t) {
  return cudaMemset(to, value, bytes);
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  event->recorded = true;
  clock_gettime(CLOCK_MONOTONIC, &event->time);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->recorded || !end->recorded)
    return cudaErrorInvalidValue;
  *milliseconds = float(double(end->time.tv_sec - start->time.tv_sec) * 1e3 +
                        double(end->time.tv_nsec - start->time.tv_nsec) * 1e-6);
  return cudaSuccess;
}

float rsqrtf(float x) noexcept { return float(rsqrt(double(x))); }
double rsqrt(double x) noexcept { return 1 / sqrt(x); }

void sincospi(double x, double *sine, double *cosine) noexcept {
  const long double angle = M_PIl * remainder(x, 2.0);
  *sine = double(sinl(angle));
  *cosine = double(cosl(angle));
}

void sincospif(float x, float *sine, float *cosine) noexcept {
  const double angle = M_PI * remainderf(x, 2.0F);
  *sine = float(sin(angle));
  *cosine = float(cos(angle));
}
