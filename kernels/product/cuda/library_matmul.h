// c = a b + keep c + bias over a batch, by cuBLASLt.
//
// Layout     Each matrix has a unit stride along its rows or its columns. cuBLASLt writes columns,
//            so a row-major c is computed as its transpose, b' a'. It refuses an operand whose
//            lines repeat, overlap or go backwards, so that is first copied to the workspace.
// Ownership  Up to cuBLASLt. Split sums may only be reduced in the compute type, in a fixed order.
// Cost       2 k operations an element of c.
#pragma once

#include "pointwise/cuda/map.h"
#include "support/cuda/plan_cache.h"

#include <cublasLt.h>
#include <optional>

namespace ssmc::cuda::blas {

/// The status of a product that cuBLASLt cannot do. Nothing has been written to c.
inline constexpr char no_algorithm[] = "cuBLASLt has no algorithm for this product";

inline Status checked(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? nullptr : cublasLtGetStatusString(status);
}

template <class T>
constexpr cudaDataType type_of = std::is_same_v<T, double>  ? CUDA_R_64F
                                 : std::is_same_v<T, float> ? CUDA_R_32F
                                 : is_bfloat<T>             ? CUDA_R_16BF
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

  /// The alignment of every column. It is capped at 16, so addresses seldom change the algorithm.
  uint32_t alignment() const {
    const uintptr_t bits =
        reinterpret_cast<uintptr_t>(data) | uintptr_t((leading | stride) * element_bytes) | 16U;
    return uint32_t(bits & (~bits + 1));
  }
};

/// A stage for `map` that copies or broadcasts a batch of matrices into contiguous lines.
template <class From, class To>
struct CopyLines {
  static constexpr int width = 4;
  const From *from;
  Index from_batch, from_line, from_step;
  To *to;
  Index to_batch, to_line;

  SSMC_INLINE void operator()(Run<width> run, Index batch, Index line, Index i, Nothing,
                              Nothing) const {
    const auto x =
        read(run, from + batch * from_batch + line * from_line + i * from_step, from_step);
    auto y = write(run, to + batch * to_batch + line * to_line + i);
    SSMC_EACH (v, run) {
      y.set(v, x[v]);
    }
    y.finish();
  }
};

/// Copies an operand to the workspace if its columns overlap, repeat or go backwards.
template <class T>
Status separate_columns(const Launch &launch, Workspace &workspace, Index batch, Stored &x) {
  if (x.leading >= x.rows)
    return nullptr;
  const Index matrices = x.stride == 0 ? 1 : batch;
  T *const copy = workspace.take<T>(matrices * x.columns * x.rows);
  SSMC_TRY(map(launch, {matrices, x.columns, x.rows},
               CopyLines<T, T>{static_cast<const T *>(x.data), x.stride, x.leading, 1, copy,
                               x.columns * x.rows, x.rows}));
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
  bool biased;
};

struct Handle {
  cublasLtHandle_t handle;

  void destroy() const {
    if (handle)
      cublasLtDestroy(handle);
  }
};

struct Plan {
  cublasLtHandle_t handle; ///< Shared with other plans.
  cublasLtMatmulDesc_t operation;
  cublasLtMatrixLayout_t a, b, c;
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulAlgo_t algorithm;
  bool found;

  void destroy() const {
    if (operation)
      cublasLtMatmulDescDestroy(operation);
    for (cublasLtMatrixLayout_t layout : {a, b, c})
      if (layout)
        cublasLtMatrixLayoutDestroy(layout);
    if (preference)
      cublasLtMatmulPreferenceDestroy(preference);
  }
};

inline Status describe(cublasLtMatrixLayout_t &layout, const Stored &x, int32_t batch) {
  SSMC_TRY(checked(cublasLtMatrixLayoutCreate(&layout, x.type, x.rows, x.columns, x.leading)));
  SSMC_TRY(checked(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                    &batch, sizeof(batch))));
  const int64_t stride = batch > 1 ? x.stride : 0;
  return checked(cublasLtMatrixLayoutSetAttribute(
      layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof(stride)));
}

inline Status make_plan(const Launch &launch, Plan &plan, const Problem &problem) {
  for (const Stored &x : {problem.a, problem.b, problem.c})
    if (most(most(x.rows, x.columns), x.leading) > INT32_MAX)
      return nullptr;
  SSMC_TRY(with_plan<Handle>(
      launch, std::array<Index, 1>{},
      [](Handle &shared) { return checked(cublasLtCreate(&shared.handle)); },
      [&](Handle shared) {
        plan.handle = shared.handle;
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
  if (problem.biased) {
    const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    SSMC_TRY(checked(cublasLtMatmulDescSetAttribute(plan.operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                                                    &epilogue, sizeof(epilogue))));
  }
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
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(plan.handle, plan.operation, plan.a, plan.b, plan.c, plan.c,
                                     plan.preference, 1, &best, &found);
  plan.algorithm = best.algo;
  plan.found = status == CUBLAS_STATUS_SUCCESS && found > 0;
  return status == CUBLAS_STATUS_ALLOC_FAILED ? checked(status) : nullptr;
}

/// Measuring makes the plan. A run with less aligned pointers makes another, without using the GPU.
/// If `execute` is false, this only tells whether there is an algorithm.
template <class T>
Status run(const Launch &launch, const Problem &problem, T keep, const void *bias, bool execute) {
  std::array<Index, 25> key{problem.compute, problem.batch, problem.scratch.bytes, problem.biased};
  size_t field = 4;
  for (const Stored &x : {problem.a, problem.b, problem.c})
    for (const Index value : {Index(x.type), Index(x.transposed), x.rows, x.columns, x.leading,
                              x.stride, Index(x.alignment())})
      key[field++] = value;
  return with_plan<Plan>(
      launch, key, [&](Plan &plan) { return make_plan(launch, plan, problem); },
      [&](const Plan &plan) -> Status {
        if (!plan.found || !execute)
          return plan.found ? nullptr : no_algorithm;
        if (problem.biased)
          SSMC_TRY(checked(
              cublasLtMatmulDescSetAttribute(plan.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                             static_cast<const void *>(&bias), sizeof(bias))));
        const T one = 1;
        void *const c = const_cast<void *>(problem.c.data);
        return checked(cublasLtMatmul(plan.handle, plan.operation, &one, problem.a.data, plan.a,
                                      problem.b.data, plan.b, &keep, c, plan.c, c, plan.c,
                                      &plan.algorithm, problem.scratch.data, problem.scratch.bytes,
                                      static_cast<cudaStream_t>(launch.stream)));
      });
}

/// Ignores `outer` and the groups, and uses the unused rest of `workspace`. A `bias` is aligned to
/// 16 bytes, and has a value for each of c's rows as `Stored` sees them.
template <class T, bool Tf32, class In, class Out>
Status multiply(const Launch &launch, Workspace workspace, GemmShape shape, Matrix<const In> a,
                Matrix<const In> b, Matrix<Out> c, bool keep, std::optional<const void *> bias) {
  static_assert(std::is_same_v<Out, In> || (is_half<In> && std::is_same_v<Out, float>),
                "cuBLASLt stores the operands' type, or float for half-precision operands");
  constexpr cublasComputeType_t compute = std::is_same_v<T, double> ? CUBLAS_COMPUTE_64F
                                          : Tf32 && std::is_same_v<In, float>
                                              ? CUBLAS_COMPUTE_32F_FAST_TF32
                                              : CUBLAS_COMPUTE_32F;
  Problem whole{compute,
                0,
                {a, shape.batch, shape.m, shape.k},
                {b, shape.batch, shape.k, shape.n},
                {c, shape.batch, shape.m, shape.n},
                {workspace, shape.batch * shape.m * shape.n},
                bias.has_value()};
  SSMC_TRY(separate_columns<In>(launch, workspace, shape.batch, whole.a));
  SSMC_TRY(separate_columns<In>(launch, workspace, shape.batch, whole.b));
  if (whole.c.transposed)
    std::swap(whole.a, whole.b);
  // The library may put the batch on a grid's z axis, which ends at 65,535. Nor does it promise to
  // follow a negative stride.
  const Index largest_batch = (whole.a.stride | whole.b.stride | whole.c.stride) < 0 ? 1 : 65520;
  const auto for_each_call = [&](bool execute) -> Status {
    Problem problem = whole;
    for (Index done = 0; done < shape.batch; done += largest_batch) {
      problem.batch = least(shape.batch - done, largest_batch);
      SSMC_TRY(run(launch, problem, T(keep), bias.value_or(nullptr), execute));
      for (Stored *x : {&problem.a, &problem.b, &problem.c})
        x->advance(problem.batch);
    }
    return nullptr;
  };
  if (shape.batch > largest_batch)
    SSMC_TRY(for_each_call(false));
  return for_each_call(!launch.measure);
}

} // namespace ssmc::cuda::blas
