// matmul: c[batch, m, n] = sum over k of a[batch, m, k] * b[batch, k, n], by cuBLASLt.
//
// Layout     Each matrix has a unit stride along its rows or its columns. cuBLASLt writes columns,
//            so a row-major c is computed as its transpose, b' a'. It refuses an operand whose
//            lines repeat, overlap or go backwards, so that is first copied to the workspace.
// Ownership  The library's. Split sums may only be reduced in the compute type, in a fixed order.
// Cost       2 k operations an element of c.
#pragma once

#include "cuda/map.h"
#include "cuda/plan_cache.h"

#include <cublasLt.h>

namespace ssmc::cuda {
namespace blas {

inline Status checked(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? nullptr : cublasLtGetStatusString(status);
}

template <class T>
constexpr cudaDataType type_of = std::is_same_v<T, double>  ? CUDA_R_64F
                                 : std::is_same_v<T, float> ? CUDA_R_32F
                                 : is_brain<T>              ? CUDA_R_16BF
                                                            : CUDA_R_16F;

/// A batch of matrices as cuBLASLt sees it: column-major, and perhaps the transpose of ours.
struct Stored {
  const void *data;
  cudaDataType type;
  bool transposed;
  Index rows, columns, leading, stride, element_bytes;

  template <class T>
  Stored(Matrix<T> x, Index batch, Index height, Index width)
      : data(x.data), type(type_of<std::remove_const_t<T>>),
        transposed(height > 1 ? x.row != 1 : width > 1 && x.column == 1),
        rows(transposed ? width : height), columns(transposed ? height : width),
        leading(columns == 1 ? rows
                : transposed ? x.row
                             : x.column),
        stride(batch == 1 ? 0 : x.batch), element_bytes(sizeof(T)) {}

  void advance(Index matrices) {
    data = static_cast<const char *>(data) + matrices * stride * element_bytes;
  }

  /// Of every column. Capped, so that where a tensor happens to lie seldom changes the algorithm.
  uint32_t alignment() const {
    const uintptr_t bits =
        reinterpret_cast<uintptr_t>(data) | uintptr_t((leading | stride) * element_bytes) | 16U;
    return uint32_t(bits & (~bits + 1));
  }
};

/// Copies a batch of matrices so that their columns follow one another.
template <class T>
struct CopyColumns {
  static constexpr int width = 1;
  const T *from;
  T *to;
  Index rows, columns, leading, stride;

  SSMC_INLINE void operator()(Run<width>, Index matrix, Index column, Index row, Nothing,
                              Nothing) const {
    to[(matrix * columns + column) * rows + row] = from[matrix * stride + column * leading + row];
  }
};

/// Moves an operand to the workspace, if its leading dimension is less than the library's least.
template <class T>
Status separate_columns(const Launch &launch, Workspace &workspace, Index batch, Stored &x) {
  if (x.leading >= x.rows)
    return nullptr;
  const Index matrices = x.stride == 0 ? 1 : batch;
  T *const copy = workspace.take<T>(matrices * x.columns * x.rows);
  SSMC_TRY(map(launch, {matrices, x.columns, x.rows},
               CopyColumns<T>{static_cast<const T *>(x.data), copy, x.rows, x.columns, x.leading,
                              x.stride}));
  x.data = copy;
  x.leading = x.rows;
  x.stride = matrices == 1 ? 0 : x.columns * x.rows;
  return nullptr;
}

/// Room for the library's split sums. It depends only on the shape, because measuring does not see
/// the alignments that choose the algorithm.
struct Scratch {
  Scratch(Workspace &workspace, Index outputs)
      : bytes(clamp<Index>(outputs * 256, 1 << 20, 32 << 20)), data(workspace.take<char>(bytes)) {}
  Index bytes;
  void *data;
};

struct Problem {
  cublasComputeType_t compute;
  Index batch;
  Stored a, b, c;
  Scratch scratch;
};

struct Plan {
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t a, b, c;
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulAlgo_t algorithm;
};

inline Status describe(cublasLtMatrixLayout_t &layout, const Stored &x, int32_t batch) {
  if (most(most(x.rows, x.columns), x.leading) > INT32_MAX)
    return "a matrix is too large for cuBLASLt: its extents and strides must be below 2^31";
  SSMC_TRY(checked(cublasLtMatrixLayoutCreate(&layout, x.type, x.rows, x.columns, x.leading)));
  SSMC_TRY(checked(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                    &batch, sizeof(batch))));
  const int64_t stride = batch > 1 ? x.stride : 0;
  return checked(cublasLtMatrixLayoutSetAttribute(
      layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof(stride)));
}

inline Status make_plan(Plan &plan, const Problem &problem) {
  SSMC_TRY(with_plan<cublasLtHandle_t>(
      std::array<Index, 1>{},
      [](cublasLtHandle_t &handle) { return checked(cublasLtCreate(&handle)); },
      [&](cublasLtHandle_t handle) {
        plan.handle = handle;
        return Status();
      }));
  SSMC_TRY(checked(
      cublasLtMatmulDescCreate(&plan.operation, problem.compute,
                               problem.compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F)));
  const auto orient = [&](cublasLtMatmulDescAttributes_t attribute, const Stored &x) {
    const int32_t op = x.transposed != problem.c.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    return checked(cublasLtMatmulDescSetAttribute(plan.operation, attribute, &op, sizeof(op)));
  };
  SSMC_TRY(orient(CUBLASLT_MATMUL_DESC_TRANSA, problem.a));
  SSMC_TRY(orient(CUBLASLT_MATMUL_DESC_TRANSB, problem.b));
  SSMC_TRY(describe(plan.a, problem.a, int32_t(problem.batch)));
  SSMC_TRY(describe(plan.b, problem.b, int32_t(problem.batch)));
  SSMC_TRY(describe(plan.c, problem.c, int32_t(problem.batch)));

  SSMC_TRY(checked(cublasLtMatmulPreferenceCreate(&plan.preference)));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return checked(
        cublasLtMatmulPreferenceSetAttribute(plan.preference, attribute, &value, sizeof(value)));
  };
  SSMC_TRY(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t(problem.scratch.bytes)));
  SSMC_TRY(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  uint32_t(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)));
  SSMC_TRY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a.alignment()));
  SSMC_TRY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b.alignment()));
  SSMC_TRY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c.alignment()));
  SSMC_TRY(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.c.alignment()));

  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  SSMC_TRY(
      checked(cublasLtMatmulAlgoGetHeuristic(plan.handle, plan.operation, plan.a, plan.b, plan.c,
                                             plan.c, plan.preference, 1, &best, &found)));
  plan.algorithm = best.algo;
  return found > 0 ? nullptr : "cuBLASLt has no algorithm for this product";
}

/// Measuring makes the plan. A run whose pointers are less aligned makes another, on the host
/// alone.
template <class T>
Status run(const Launch &launch, const Problem &problem, T keep) {
  std::array<Index, 24> key{problem.compute, problem.batch, problem.scratch.bytes};
  size_t field = 3;
  for (const Stored &x : {problem.a, problem.b, problem.c})
    for (const Index value : {Index(x.type), Index(x.transposed), x.rows, x.columns, x.leading,
                              x.stride, Index(x.alignment())})
      key[field++] = value;
  return with_plan<Plan>(
      key, [&](Plan &plan) { return make_plan(plan, problem); },
      [&](const Plan &plan) -> Status {
        if (launch.measure)
          return nullptr;
        const T one = 1;
        void *const c = const_cast<void *>(problem.c.data);
        return checked(cublasLtMatmul(plan.handle, plan.operation, &one, problem.a.data, plan.a,
                                      problem.b.data, plan.b, &keep, c, plan.c, c, plan.c,
                                      &plan.algorithm, problem.scratch.data, problem.scratch.bytes,
                                      static_cast<cudaStream_t>(launch.stream)));
      });
}

/// c = a b + keep c, over the batch. It ignores `outer` and the groups, and uses what follows in
/// `workspace`.
template <class T, bool Tf32, class In, class Out>
Status multiply(const Launch &launch, Workspace workspace, GemmShape shape, Matrix<const In> a,
                Matrix<const In> b, Matrix<Out> c, T keep) {
  static_assert(std::is_same_v<Out, In> || (is_half<In> && std::is_same_v<Out, float>),
                "cuBLASLt stores the operands' type, or float for half-precision operands");
  constexpr cublasComputeType_t compute = std::is_same_v<T, double> ? CUBLAS_COMPUTE_64F
                                          : Tf32 && std::is_same_v<In, float>
                                              ? CUBLAS_COMPUTE_32F_FAST_TF32
                                              : CUBLAS_COMPUTE_32F;
  Problem problem{compute,
                  0,
                  {a, shape.batch, shape.m, shape.k},
                  {b, shape.batch, shape.k, shape.n},
                  {c, shape.batch, shape.m, shape.n},
                  {workspace, shape.batch * shape.m * shape.n}};
  SSMC_TRY(separate_columns<In>(launch, workspace, shape.batch, problem.a));
  SSMC_TRY(separate_columns<In>(launch, workspace, shape.batch, problem.b));
  if (problem.c.transposed)
    std::swap(problem.a, problem.b);
  // The library may put the batch on a grid's z axis, which ends at 65,535. Nor does it promise to
  // follow a negative stride.
  const Index largest_batch =
      (problem.a.stride | problem.b.stride | problem.c.stride) < 0 ? 1 : 65520;
  for (Index done = 0; done < shape.batch; done += largest_batch) {
    problem.batch = least(shape.batch - done, largest_batch);
    SSMC_TRY(run(launch, problem, keep));
    for (Stored *x : {&problem.a, &problem.b, &problem.c})
      x->advance(problem.batch);
  }
  return nullptr;
}

} // namespace blas

template <class T, bool Tf32, class In, class Out>
Status matmul(const Launch &launch, GemmShape shape, Matrix<const In> a, Matrix<const In> b,
              Matrix<Out> c) {
  return blas::multiply<T, Tf32>(launch, Workspace(launch), shape, a, b, c, T(0));
}

} // namespace ssmc::cuda
