// The C interface that every library from `ssmc compile` shares. Nothing here aborts or prints.
// Paths are UTF-8, on Windows too.
#ifndef SSMC_RUNTIME_H
#define SSMC_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define SSMC_API // A DLL exports what the library's .def file lists.
#else
#define SSMC_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/// Later releases may add codes.
typedef enum ssmc_code {
  SSMC_OK = 0,
  SSMC_INVALID_ARGUMENT = 1,
  SSMC_INVALID_FILE = 2,
  SSMC_OUT_OF_MEMORY = 3,
  SSMC_LAUNCH_FAILED = 4,
  SSMC_CHECK_FAILED = 5, ///< A bad index or integer divisor, or a failed assertion of the model.
  SSMC_GUARD_FAILED = 6, ///< The model would have taken another path than the graph records.
} ssmc_code;

typedef struct ssmc_status {
  ssmc_code code;
  /// Null on success. Valid until the same thread next fails in a call to ssmc.
  const char *message;
} ssmc_status;

/// Describes a tensor that a library reads or writes. Later releases may append fields.
typedef struct ssmc_tensor {
  /// Its name in a safetensors file, such as "x", "norm.weight" or "gradient.norm.weight".
  const char *name;
  /// As in the graph format. A complex tensor is a real one with a last axis of 2.
  const char *dtype;
  size_t rank;
  const int64_t *shape;
  const int64_t *strides; ///< In elements.
  size_t bytes;           ///< The memory that those strides span.
} ssmc_tensor;

/// Describes a tensor at given sizes. `tensor` points into this struct, so do not copy it.
typedef struct ssmc_sized_tensor {
  ssmc_tensor tensor;
  int64_t shape[33], strides[33];
} ssmc_sized_tensor;

/// The memory and the processors of one call. Start from `SSMC_CALL_INIT`.
typedef struct ssmc_call {
  size_t size;   ///< `sizeof(ssmc_call)`, so that later releases can append fields.
  void *tape;    ///< Written by forward and read by its backward.
  void *scratch; ///< Dead once the call has finished.
  void *stream;  ///< CUDA only: a `cudaStream_t`.
  int threads;   ///< CPU only.

  // Only the functions of a graph with symbolic sizes read the rest.

  const void *sizes; ///< The library's struct `LIBRARY_sizes`. Null stands for the example's sizes.
  /// How much memory `tape` and `scratch` point to. A call that needs more is refused. If `sizes`
  /// is null, they may be left at zero.
  size_t tape_bytes, scratch_bytes;
} ssmc_call;

#define SSMC_CALL_INIT {sizeof(ssmc_call), NULL, NULL, NULL, 1, NULL, 0, 0}

/// An alignment for tape and scratch that suits both targets. The CPU needs only 64.
#define SSMC_ALIGNMENT 256

/// A safetensors file, held in memory.
typedef struct ssmc_file ssmc_file;

SSMC_API ssmc_status ssmc_file_open(const char *path, ssmc_file **out);

/// Checks the dtype and shape of the file's tensor of that name, and lays it out to the strides of
/// `tensor` in `tensor->bytes` of host memory.
SSMC_API ssmc_status ssmc_file_read(const ssmc_file *file, const ssmc_tensor *tensor, void *out);

SSMC_API void ssmc_file_close(ssmc_file *file);

#ifdef __cplusplus
}
#endif

#endif
