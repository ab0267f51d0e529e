// cudnn_conv: one of the three factors of a convolution with a short filter, from the other two.
//
// Layout     Each tensor is dense, with its channels last, and aligned to 16 bytes. y has every
//            window of x padded alike at both ends. The factor that is computed has the operands'
//            type.
// Ownership  Up to cuDNN. The algorithm is the first of its heuristic's that repeats its bits, fits
//            the workspace, and rounds no more than is allowed. A large batch is taken in parts.
// Cost       2 * taps * channels operations for each value of y.
#pragma once

#include "support/cuda/plan_cache.h"
#include "support/cuda/stage.h"

#include <cudnn.h>

namespace ssmc::cuda {
namespace dnn {

inline Status checked(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUCCESS ? nullptr : cudnnGetErrorString(status);
}

template <class T>
constexpr cudnnDataType_t type_of = std::is_same_v<T, double>  ? CUDNN_DATA_DOUBLE
                                    : std::is_same_v<T, float> ? CUDNN_DATA_FLOAT
                                    : is_bfloat<T>             ? CUDNN_DATA_BFLOAT16
                                                               : CUDNN_DATA_HALF;

struct Handle {
  cudnnHandle_t handle;

  void destroy() const {
    if (handle)
      cudnnDestroy(handle);
  }
};

struct Plan {
  cudnnHandle_t handle; ///< Shared with other plans.
  cudnnTensorDescriptor_t y, x;
  cudnnFilterDescriptor_t w;
  cudnnConvolutionDescriptor_t convolution;
  int algorithm;
  size_t bytes;

  void destroy() const {
    for (cudnnTensorDescriptor_t tensor : {y, x})
      if (tensor)
        cudnnDestroyTensorDescriptor(tensor);
    if (w)
      cudnnDestroyFilterDescriptor(w);
    if (convolution)
      cudnnDestroyConvolutionDescriptor(convolution);
  }
};

inline Status describe(Plan &plan, const WindowShape &s, cudnnDataType_t type) {
  const WindowAxis &down = s.rows, &across = s.columns;
  SSMC_TRY(checked(cudnnCreateTensorDescriptor(&plan.y)));
  SSMC_TRY(
      checked(cudnnSetTensor4dDescriptor(plan.y, CUDNN_TENSOR_NHWC, type, int(s.batch),
                                         int(s.groups * s.outputs), int(down.y), int(across.y))));
  SSMC_TRY(checked(cudnnCreateTensorDescriptor(&plan.x)));
  SSMC_TRY(
      checked(cudnnSetTensor4dDescriptor(plan.x, CUDNN_TENSOR_NHWC, type, int(s.batch),
                                         int(s.groups * s.inputs), int(down.x), int(across.x))));
  SSMC_TRY(checked(cudnnCreateFilterDescriptor(&plan.w)));
  SSMC_TRY(
      checked(cudnnSetFilter4dDescriptor(plan.w, type, CUDNN_TENSOR_NHWC, int(s.groups * s.outputs),
                                         int(s.inputs), int(down.taps), int(across.taps))));
  SSMC_TRY(checked(cudnnCreateConvolutionDescriptor(&plan.convolution)));
  SSMC_TRY(checked(cudnnSetConvolution2dDescriptor(
      plan.convolution, int(down.padding), int(across.padding), int(down.stride),
      int(across.stride), int(down.dilation), int(across.dilation), CUDNN_CROSS_CORRELATION,
      type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT)));
  return checked(cudnnSetConvolutionGroupCount(plan.convolution, int(s.groups)));
}

/// Takes the first algorithm of a ranking that will do. `measure` gives an algorithm's workspace
/// under the descriptor's present kind of arithmetic.
template <class Ranked, class Rank, class Measure>
Status choose(Plan &plan, cudnnMathType_t math, size_t limit, Rank rank, Measure measure) {
  constexpr int most_ranked = 16;
  Ranked ranking[most_ranked];
  int count = 0;
  SSMC_TRY(checked(cudnnSetConvolutionMathType(plan.convolution, math)));
  SSMC_TRY(checked(rank(most_ranked, &count, ranking)));
  for (int i = 0; i < count; ++i)
    if (ranking[i].status == CUDNN_STATUS_SUCCESS &&
        ranking[i].determinism == CUDNN_DETERMINISTIC &&
        measure(ranking[i].algo, &plan.bytes) == CUDNN_STATUS_SUCCESS && plan.bytes <= limit) {
      plan.algorithm = ranking[i].algo;
      return nullptr;
    }
  return "cuDNN has no repeatable algorithm for this convolution";
}

template <ConvResult Computes>
Status choose(Plan &p, cudnnMathType_t math, size_t limit) {
  if constexpr (Computes == ConvResult::Output)
    return choose<cudnnConvolutionFwdAlgoPerf_t>(
        p, math, limit,
        [&](auto... rest) {
          return cudnnGetConvolutionForwardAlgorithm_v7(p.handle, p.x, p.w, p.convolution, p.y,
                                                        rest...);
        },
        [&](auto... rest) {
          return cudnnGetConvolutionForwardWorkspaceSize(p.handle, p.x, p.w, p.convolution, p.y,
                                                         rest...);
        });
  else if constexpr (Computes == ConvResult::Input)
    return choose<cudnnConvolutionBwdDataAlgoPerf_t>(
        p, math, limit,
        [&](auto... rest) {
          return cudnnGetConvolutionBackwardDataAlgorithm_v7(p.handle, p.w, p.y, p.convolution, p.x,
                                                             rest...);
        },
        [&](auto... rest) {
          return cudnnGetConvolutionBackwardDataWorkspaceSize(p.handle, p.w, p.y, p.convolution,
                                                              p.x, rest...);
        });
  else
    return choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
        p, math, limit,
        [&](auto... rest) {
          return cudnnGetConvolutionBackwardFilterAlgorithm_v7(p.handle, p.x, p.y, p.convolution,
                                                               p.w, rest...);
        },
        [&](auto... rest) {
          return cudnnGetConvolutionBackwardFilterWorkspaceSize(p.handle, p.x, p.y, p.convolution,
                                                                p.w, rest...);
        });
}

template <ConvResult Computes, class In>
Status make_plan(const Launch &launch, Plan &plan, const WindowShape &s, cudnnMathType_t math,
                 Index elements) {
  SSMC_TRY(with_plan<Handle>(
      launch, std::array<Index, 1>{},
      [](Handle &shared) { return checked(cudnnCreate(&shared.handle)); },
      [&](Handle shared) {
        plan.handle = shared.handle;
        return Status();
      }));
  SSMC_TRY(describe(plan, s, type_of<In>));
  // An algorithm may copy its tensors to another layout. One that needs more is a last resort.
  if (!choose<Computes>(plan, math, size_t(launch.budget) + 2 * elements * sizeof(In)))
    return nullptr;
  return choose<Computes>(plan, math, SIZE_MAX);
}

} // namespace dnn

template <ConvResult Computes, bool Tf32, class Y, class X, class W>
Status cudnn_conv(const Launch &launch, WindowShape s, Y *y, X *x, W *w) {
  using In = std::remove_const_t<Y>;
  using Factor = std::conditional_t<std::is_same_v<In, double>, double, float>;
  // The default lets cuDNN round float32 operands to TF32.
  constexpr cudnnMathType_t math = is_half<In> ? CUDNN_TENSOR_OP_MATH
                                   : Tf32      ? CUDNN_DEFAULT_MATH
                                               : CUDNN_FMA_MATH;
  const Index batch = s.batch, each_y = s.groups * s.outputs * s.rows.y * s.columns.y,
              each_x = s.groups * s.inputs * s.rows.x * s.columns.x;
  // cuDNN counts a tensor's elements in an int. Parts of eight keep their addresses aligned.
  const Index fit = INT32_MAX / most(each_y, each_x), part = fit < 8 ? fit : fit / 8 * 8;
  if (fit == 0)
    return "cuDNN takes at most 2^31 elements for each item of a convolution's batch";
  for (Index done = 0; done < batch; done += part) {
    s.batch = least(part, batch - done);
    const auto run = [&](const dnn::Plan &p) -> Status {
      void *const workspace = Workspace(launch).take<char>(Index(p.bytes));
      if (launch.measure)
        return nullptr;
      SSMC_TRY(dnn::checked(cudnnSetStream(p.handle, static_cast<cudaStream_t>(launch.stream))));
      const Factor one = 1, kept = Computes == ConvResult::Filter && done > 0;
      Y *const own_y = y + done * each_y;
      X *const own_x = x + done * each_x;
      if constexpr (Computes == ConvResult::Output)
        return dnn::checked(cudnnConvolutionForward(
            p.handle, &one, p.x, own_x, p.w, w, p.convolution,
            cudnnConvolutionFwdAlgo_t(p.algorithm), workspace, p.bytes, &kept, p.y, own_y));
      else if constexpr (Computes == ConvResult::Input)
        return dnn::checked(cudnnConvolutionBackwardData(
            p.handle, &one, p.w, w, p.y, own_y, p.convolution,
            cudnnConvolutionBwdDataAlgo_t(p.algorithm), workspace, p.bytes, &kept, p.x, own_x));
      else
        return dnn::checked(cudnnConvolutionBackwardFilter(
            p.handle, &one, p.x, own_x, p.y, own_y, p.convolution,
            cudnnConvolutionBwdFilterAlgo_t(p.algorithm), workspace, p.bytes, &kept, p.w, w));
    };
    std::array<Index, 3 + sizeof(s) / sizeof(Index)> key{Index(Computes), dnn::type_of<In>, math};
    __builtin_memcpy(&key[3], &s, sizeof(s));
    SSMC_TRY(with_plan<dnn::Plan>(
        launch, key,
        [&](dnn::Plan &plan) {
          return dnn::make_plan<Computes, In>(launch, plan, s, math, s.batch * (each_y + each_x));
        },
        run));
  }
  return nullptr;
}

} // namespace ssmc::cuda
