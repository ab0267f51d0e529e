// A stand-in for the part of cuDNN that the kernels use.
#pragma once

#include <cuda_runtime_api.h>

enum cudnnStatus_t {
  CUDNN_STATUS_SUCCESS = 0,
  CUDNN_STATUS_BAD_PARAM = 2000,
  CUDNN_STATUS_NOT_SUPPORTED = 3000,
};
enum cudnnDataType_t {
  CUDNN_DATA_FLOAT = 0,
  CUDNN_DATA_DOUBLE = 1,
  CUDNN_DATA_HALF = 2,
  CUDNN_DATA_BFLOAT16 = 9,
};
enum cudnnMathType_t { CUDNN_DEFAULT_MATH = 0, CUDNN_TENSOR_OP_MATH = 1, CUDNN_FMA_MATH = 3 };
enum cudnnTensorFormat_t { CUDNN_TENSOR_NHWC = 1 };
enum cudnnConvolutionMode_t { CUDNN_CROSS_CORRELATION = 1 };
enum cudnnDeterminism_t { CUDNN_NON_DETERMINISTIC = 0, CUDNN_DETERMINISTIC = 1 };
enum cudnnConvolutionFwdAlgo_t : int {};
enum cudnnConvolutionBwdDataAlgo_t : int {};
enum cudnnConvolutionBwdFilterAlgo_t : int {};

template <class Algorithm>
struct cudnnRanked {
  Algorithm algo;
  cudnnStatus_t status;
  cudnnDeterminism_t determinism;
};
using cudnnConvolutionFwdAlgoPerf_t = cudnnRanked<cudnnConvolutionFwdAlgo_t>;
using cudnnConvolutionBwdDataAlgoPerf_t = cudnnRanked<cudnnConvolutionBwdDataAlgo_t>;
using cudnnConvolutionBwdFilterAlgoPerf_t = cudnnRanked<cudnnConvolutionBwdFilterAlgo_t>;

using cudnnHandle_t = struct cudnnContext *;
using cudnnTensorDescriptor_t = struct cudnnTensorStruct *;
using cudnnFilterDescriptor_t = struct cudnnFilterStruct *;
using cudnnConvolutionDescriptor_t = struct cudnnConvolutionStruct *;

#pragma GCC visibility push(default)
extern "C" {
const char *cudnnGetErrorString(cudnnStatus_t status);
cudnnStatus_t cudnnCreate(cudnnHandle_t *handle);
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle);
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream);

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *tensor);
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor);
cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w);
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *filter);
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter);
cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w);
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *convolution);
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convolution);
cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convolution, int pad_h,
                                              int pad_w, int stride_h, int stride_w, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t sums);
cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups);
cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution,
                                          cudnnMathType_t math);

// Each direction takes the descriptors of its two operands, the convolution's and its result's.
#define SSMC_CUDNN_DIRECTION(Name, Algorithm, First, Second, Result)                               \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                           \
      cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Result, int wanted, int *count,  \
      cudnnRanked<Algorithm> *ranking);                                                            \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                          \
      cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Result, Algorithm, size_t *);    \
  cudnnStatus_t cudnnConvolution##Name(cudnnHandle_t, const void *alpha, First, const void *,      \
                                       Second, const void *, cudnnConvolutionDescriptor_t,         \
                                       Algorithm, void *workspace, size_t bytes, const void *beta, \
                                       Result, void *);

SSMC_CUDNN_DIRECTION(Forward, cudnnConvolutionFwdAlgo_t, cudnnTensorDescriptor_t,
                     cudnnFilterDescriptor_t, cudnnTensorDescriptor_t)
SSMC_CUDNN_DIRECTION(BackwardData, cudnnConvolutionBwdDataAlgo_t, cudnnFilterDescriptor_t,
                     cudnnTensorDescriptor_t, cudnnTensorDescriptor_t)
SSMC_CUDNN_DIRECTION(BackwardFilter, cudnnConvolutionBwdFilterAlgo_t, cudnnTensorDescriptor_t,
                     cudnnTensorDescriptor_t, cudnnFilterDescriptor_t)
}
#pragma GCC visibility pop
