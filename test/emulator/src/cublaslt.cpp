// cuBLASLt on the host. It holds callers to NVIDIA's documented rules, and uses all the freedom
// that they give it: its "algorithm" needs the full alignment that the preference allowed, and
// scribbles on its workspace.
#include "elements.h"
#include "report.h"

#include <algorithm>
#include <cstring>
#include <cublasLt.h>
#include <emulator.h>
#include <vector>

using namespace ssmc;
using namespace ssmc::emulator;

struct cublasLtContext {};

struct cublasLtMatmulDescOpaque_t {
  cublasComputeType_t compute;
  cudaDataType scale;
  int32_t transposed[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void *bias = nullptr;
};

struct cublasLtMatrixLayoutOpaque_t {
  cudaDataType type;
  int64_t rows, columns, leading;
  int32_t batch = 1;
  int64_t stride = 0;
  bool operator==(const cublasLtMatrixLayoutOpaque_t &) const = default;
};

struct cublasLtMatmulPreferenceOpaque_t {
  uint64_t workspace = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

namespace {

using Operation = cublasLtMatmulDescOpaque_t;
using Layout = cublasLtMatrixLayoutOpaque_t;

/// Words 0 to 3 of an algorithm hold the alignments that it needs, and this word its workspace
/// size.
constexpr int workspace_word = 4;

cublasStatus_t invalid(const char *rule) { return refuse(CUBLAS_STATUS_INVALID_VALUE, rule); }
cublasStatus_t unsupported(const char *rule) { return refuse(CUBLAS_STATUS_NOT_SUPPORTED, rule); }

template <class T>
cublasStatus_t assign(T &attribute, const void *value, size_t bytes) {
  if (!value || bytes != sizeof(T))
    return invalid("cuBLASLt: an attribute has the wrong size");
  std::memcpy(static_cast<void *>(&attribute), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// One matrix of a batch, with k contiguous.
std::vector<double> gather(const void *data, const Layout &layout, int batch, bool k_is_row,
                           bool tf32) {
  std::vector<double> values(layout.rows * layout.columns);
  for (int64_t column = 0; column < layout.columns; ++column)
    for (int64_t row = 0; row < layout.rows; ++row) {
      double x = get(data, layout.type, batch * layout.stride + column * layout.leading + row);
      values[k_is_row ? column * layout.rows + row : row * layout.columns + column] =
          tf32 ? to_tf32(x) : x;
    }
  return values;
}

cublasStatus_t check(cublasLtHandle_t handle, const Operation &operation, const Layout &a,
                     const Layout &b, const Layout &c, const Layout &d) {
  if (!handle)
    return refuse(CUBLAS_STATUS_NOT_INITIALIZED, "cuBLASLt: no handle");
  for (const Layout &layout : {a, b, d}) {
    if (layout.leading < layout.rows)
      return invalid("cuBLASLt: a leading dimension is less than the rows");
    if (std::max({layout.rows, layout.columns, layout.leading}) > INT32_MAX)
      return unsupported("cuBLASLt: a dimension does not fit 32 bits");
    if (layout.batch < 1 || layout.batch != d.batch || layout.stride < 0)
      return invalid("cuBLASLt: batch counts must agree, and strides not be negative");
  }
  if (c != d || (d.batch > 1 && d.stride == 0))
    return invalid("cuBLASLt: C must be laid out as D, whose matrices may not overlap");
  const auto shape = [](const Layout &x, int32_t transposed) {
    return transposed ? std::pair(x.columns, x.rows) : std::pair(x.rows, x.columns);
  };
  const auto [m, k] = shape(a, operation.transposed[0]);
  if (m != d.rows || shape(b, operation.transposed[1]) != std::pair(k, d.columns))
    return invalid("cuBLASLt: the shapes do not make a product");
  const bool wide = a.type == CUDA_R_64F;
  if (a.type != b.type || (d.type != a.type && (wide || d.type != CUDA_R_32F)) ||
      wide != (operation.compute == CUBLAS_COMPUTE_64F) ||
      operation.scale != (wide ? CUDA_R_64F : CUDA_R_32F) ||
      (operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a.type != CUDA_R_32F))
    return unsupported("cuBLASLt: no such combination of types");
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t create(T **object, const T &value) {
  log("cublasLtCreate");
  *object = new T(value);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t destroy(T *object) {
  log("cublasLtDestroy");
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

} // namespace

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy(operation);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy(layout);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

const char *cublasLtGetStatusString(cublasStatus_t) { return broken_rule; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) { return create(handle, {}); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return create(operation, {compute, scale});
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE)
    return assign(operation->epilogue, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
    return assign(operation->bias, value, bytes);
  return assign(operation->transposed[attribute - CUBLASLT_MATMUL_DESC_TRANSA], value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return create(layout, {type, int64_t(rows), int64_t(columns), leading});
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t bytes) {
  return attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? assign(layout->batch, value, bytes)
                                                         : assign(layout->stride, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  return create(preference, {});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return assign(preference->workspace, value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return assign(preference->reductions, value, bytes);
  return assign(preference->alignments[attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
                value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *found) {
  if (wanted < 1)
    return invalid("cuBLASLt: no algorithm was asked for");
  if (const cublasStatus_t status = check(handle, *operation, *a, *b, *c, *d))
    return status;
  if (preference->reductions & ~uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE))
    return unsupported("cuBLASLt: the preference allows split sums in the output's precision");
  // The real library reports "no algorithm" either as an error or as zero results.
  *found = 0;
  if (!device().has_products || (device().capability < 80 && a->type == CUDA_R_16BF))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (!device().has_epilogues && operation->epilogue != CUBLASLT_EPILOGUE_DEFAULT)
    return CUBLAS_STATUS_SUCCESS;
  results[0] = {};
  std::ranges::copy(preference->alignments, results[0].algo.data);
  results[0].workspaceSize = results[0].algo.data[workspace_word] = preference->workspace;
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspace_bytes, cudaStream_t stream) {
  const Layout &out = *d_layout;
  if (const cublasStatus_t status = check(handle, *operation, *a_layout, *b_layout, *c_layout, out))
    return status;
  if (!alpha || !beta || !a || !b || !c || !d || !algo)
    return invalid("cuBLASLt: a null argument");
  const void *matrices[] = {a, b, c, d};
  for (int i = 0; i < 4; ++i)
    if (!is_aligned(matrices[i], algo->data[i]))
      return unsupported("cuBLASLt: a matrix is less aligned than the preference promised");
  if (workspace_bytes < algo->data[workspace_word] || !is_aligned(workspace, 256))
    return invalid("cuBLASLt: the workspace is too small, or not aligned to 256 bytes");
  const bool biased = operation->epilogue == CUBLASLT_EPILOGUE_BIAS;
  if (biased && (!operation->bias || !is_aligned(operation->bias, 16)))
    return invalid("cuBLASLt: the bias is null, or not aligned to 16 bytes");
  std::memset(workspace, poison, algo->data[workspace_word]);

  const int64_t m = out.rows, n = out.columns, k = a_layout->rows * a_layout->columns / m;
  log("cublasLtMatmul " + std::to_string(m) + " " + std::to_string(n) + " " + std::to_string(k) +
          " " + std::to_string(out.batch) + (biased ? " bias" : ""),
      stream);
  const bool tf32 = operation->compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  const double scale = get(alpha, operation->scale, 0), keep = get(beta, operation->scale, 0);
  for (int batch = 0; batch < out.batch; ++batch) {
    const auto left = gather(a, *a_layout, batch, operation->transposed[0] == CUBLAS_OP_T, tf32);
    const auto right = gather(b, *b_layout, batch, operation->transposed[1] == CUBLAS_OP_N, tf32);
    for (int64_t column = 0; column < n; ++column)
      for (int64_t row = 0; row < m; ++row) {
        double sum = 0;
        for (int64_t i = 0; i < k; ++i)
          sum += left[row * k + i] * right[column * k + i];
        const int64_t index = batch * out.stride + column * out.leading + row;
        sum = scale * sum + (biased ? get(operation->bias, out.type, row) : 0);
        put(d, out.type, index, sum + (keep == 0 ? 0 : keep * get(c, out.type, index)));
      }
  }
  return CUBLAS_STATUS_SUCCESS;
}
