// Precompiled, and put before every source as nvcc puts cuda_runtime.h. The standard headers are
// the slow ones that kernels include.
#include <array>
#include <cuda_runtime.h>
#include <map>
#include <mutex>
#include <type_traits>
