// cuDNN's convolutions on the host. It holds callers to NVIDIA's documented rules, and uses the
// freedom that they give it: it ranks first an algorithm that fails and one that does not repeat
// its bits, scribbles on its workspace, and rounds float32 to TF32 unless that is forbidden.
#include "elements.h"
#include "report.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <cudnn.h>
#include <vector>

using namespace ssmc::emulator;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

/// Channels are last in memory.
struct cudnnTensorStruct {
  cudaDataType type;
  int64_t n, c, h, w;

  int64_t count() const { return n * c * h * w; }
  int64_t at(int64_t item, int64_t channel, int64_t row, int64_t column) const {
    return ((item * h + row) * w + column) * c + channel;
  }
};
struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  int padding[2], stride[2], dilation[2];
  cudnnDataType_t sums;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr int failing = 0, unrepeatable = 1, repeatable = 2;
constexpr size_t workspace_bytes = 512;

cudnnStatus_t invalid(const char *rule) { return refuse(CUDNN_STATUS_BAD_PARAM, rule); }

template <class Descriptor>
cudnnStatus_t create(Descriptor **made) {
  *made = new Descriptor{};
  return CUDNN_STATUS_SUCCESS;
}

template <class Descriptor>
cudnnStatus_t destroy(Descriptor *made) {
  delete made;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t describe(cudnnTensorStruct &tensor, cudnnDataType_t type, int n, int c, int h,
                       int w) {
  tensor = {type == CUDNN_DATA_DOUBLE  ? CUDA_R_64F
            : type == CUDNN_DATA_FLOAT ? CUDA_R_32F
            : type == CUDNN_DATA_HALF  ? CUDA_R_16F
                                       : CUDA_R_16BF,
            n, c, h, w};
  if (std::min({n, c, h, w}) < 1 || tensor.count() > INT32_MAX)
    return invalid("cuDNN: a tensor is empty, or has over 2^31 elements");
  return CUDNN_STATUS_SUCCESS;
}

enum Factor { Y, X, W };

struct Problem {
  const cudnnTensorStruct *tensors[3];
  const cudnnConvolutionStruct &c;

  cudnnStatus_t check() const {
    const auto &y = *tensors[Y], &x = *tensors[X], &w = *tensors[W];
    const auto fits = [&](int axis, int64_t outputs, int64_t inputs, int64_t taps) {
      const int64_t spare = inputs + 2 * c.padding[axis] - (taps - 1) * c.dilation[axis] - 1;
      return spare >= 0 && outputs == spare / c.stride[axis] + 1;
    };
    if (y.type != x.type || w.type != x.type ||
        (x.type == CUDA_R_64F) != (c.sums == CUDNN_DATA_DOUBLE))
      return invalid("cuDNN: the types are not a supported configuration");
    if (y.n != x.n || y.c != w.n || x.c != w.c * c.groups || w.n % c.groups != 0 ||
        !fits(0, y.h, x.h, w.h) || !fits(1, y.w, x.w, w.w))
      return invalid("cuDNN: y does not have the shape that x, w and the convolution give");
    return CUDNN_STATUS_SUCCESS;
  }

  template <class Algorithm>
  cudnnStatus_t rank(int wanted, int *count, cudnnRanked<Algorithm> *ranking) const {
    for (*count = 0; *count < std::min(wanted, 3); ++*count)
      ranking[*count] = {Algorithm(*count),
                         *count == failing ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS,
                         *count == unrepeatable ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC};
    return check();
  }

  std::vector<double> values(int factor, const void *data) const {
    std::vector<double> all(tensors[factor]->count());
    const cudaDataType type = tensors[factor]->type;
    for (size_t i = 0; i < all.size(); ++i) {
      all[i] = get(data, type, int64_t(i));
      all[i] = type == CUDA_R_32F && c.math != CUDNN_FMA_MATH ? to_tf32(all[i]) : all[i];
    }
    return all;
  }

  /// Calls visit(the places of one term in y, x and w).
  template <class Visit>
  void for_each_term(Visit visit) const {
    const auto &y = *tensors[Y], &x = *tensors[X], &w = *tensors[W];
    for (int64_t place = 0; place < y.count(); ++place) {
      const int64_t o = place % y.c, column = place / y.c % y.w, row = place / y.c / y.w % y.h;
      const int64_t item = place / y.c / y.w / y.h, first = o / (w.n / c.groups) * w.c;
      for (int64_t tap = 0; tap < w.h * w.w; ++tap) {
        const int64_t i = row * c.stride[0] - c.padding[0] + tap / w.w * c.dilation[0];
        const int64_t j = column * c.stride[1] - c.padding[1] + tap % w.w * c.dilation[1];
        for (int64_t channel = 0; i >= 0 && i < x.h && j >= 0 && j < x.w && channel < w.c;
             ++channel)
          visit(std::array<int64_t, 3>{place, x.at(item, first + channel, i, j),
                                       w.at(o, channel, tap / w.w, tap % w.w)});
      }
    }
  }

  cudnnStatus_t run(const char *name, cudnnHandle_t handle, Factor wanted,
                    std::array<const void *, 3> data, int algorithm, void *workspace, size_t bytes,
                    const void *alpha, const void *beta) const {
    if (const cudnnStatus_t status = check())
      return status;
    if (algorithm != repeatable || bytes < workspace_bytes || !is_aligned(workspace, 16))
      return invalid("cuDNN: the algorithm is not the repeatable one, or lacks its workspace");
    if (!std::ranges::all_of(data, [](const void *p) { return is_aligned(p, 16); }))
      return invalid("cuDNN: a tensor is not aligned to 16 bytes");
    std::memset(workspace, poison, workspace_bytes);
    log(name, handle->stream);
    const int a = (wanted + 1) % 3, b = (wanted + 2) % 3;
    const std::vector<double> first = values(a, data[a]), second = values(b, data[b]);
    std::vector<double> sums(tensors[wanted]->count());
    for_each_term(
        [&](std::array<int64_t, 3> at) { sums[at[wanted]] += first[at[a]] * second[at[b]]; });
    const cudaDataType type = tensors[wanted]->type,
                       scalar = type == CUDA_R_64F ? type : CUDA_R_32F;
    const double scale = get(alpha, scalar, 0), keep = get(beta, scalar, 0);
    for (int64_t i = 0; i < int64_t(sums.size()); ++i)
      put(const_cast<void *>(data[wanted]), type, i,
          scale * sums[i] + (keep != 0 ? keep * get(data[wanted], type, i) : 0));
    return CUDNN_STATUS_SUCCESS;
  }
};

} // namespace

const char *cudnnGetErrorString(cudnnStatus_t) { return broken_rule; }

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  log("cudnnCreate");
  return create(handle);
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  log("cudnnDestroy");
  return destroy(handle);
}
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *x) { return create(x); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t x) { return destroy(x); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *x) { return create(x); }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t x) { return destroy(x); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *x) {
  return create(x);
}
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t x) {
  return destroy(x);
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  return describe(*tensor, type, n, c, h, w);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t, int k, int c, int h, int w) {
  return describe(*filter, type, k, c, h, w);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convolution, int pad_h,
                                              int pad_w, int stride_h, int stride_w, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t,
                                              cudnnDataType_t sums) {
  if (std::min(pad_h, pad_w) < 0 || std::min({stride_h, stride_w, dilation_h, dilation_w}) < 1)
    return invalid("cuDNN: a padding is negative, or a stride or a dilation not positive");
  *convolution = {{pad_h, pad_w}, {stride_h, stride_w}, {dilation_h, dilation_w}, sums};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups) {
  convolution->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution,
                                          cudnnMathType_t math) {
  convolution->math = math;
  return CUDNN_STATUS_SUCCESS;
}

// `first`, `second` and `result` each name one of y, x and w.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names
#define SSMC_DEFINE_DIRECTION(Name, Algorithm, wanted, First, first, Second, second, Result,       \
                              result)                                                              \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                           \
      cudnnHandle_t, First first, Second second, cudnnConvolutionDescriptor_t c, Result result,    \
      int most, int *count, cudnnRanked<Algorithm> *ranking) {                                     \
    return Problem{{y, x, w}, *c}.rank(most, count, ranking);                                      \
  }                                                                                                \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                          \
      cudnnHandle_t, First first, Second second, cudnnConvolutionDescriptor_t c, Result result,    \
      Algorithm, size_t *bytes) {                                                                  \
    *bytes = workspace_bytes;                                                                      \
    return Problem{{y, x, w}, *c}.check();                                                         \
  }                                                                                                \
  cudnnStatus_t cudnnConvolution##Name(cudnnHandle_t handle, const void *alpha, First first,       \
                                       const void *first##_data, Second second,                    \
                                       const void *second##_data, cudnnConvolutionDescriptor_t c,  \
                                       Algorithm algorithm, void *workspace, size_t bytes,         \
                                       const void *beta, Result result, void *result##_data) {     \
    return Problem{{y, x, w}, *c}.run("cudnnConvolution" #Name, handle, wanted,                    \
                                      {y_data, x_data, w_data}, algorithm, workspace, bytes,       \
                                      alpha, beta);                                                \
  }
// NOLINTEND(bugprone-macro-parentheses)

SSMC_DEFINE_DIRECTION(Forward, cudnnConvolutionFwdAlgo_t, Y, cudnnTensorDescriptor_t, x,
                      cudnnFilterDescriptor_t, w, cudnnTensorDescriptor_t, y)
SSMC_DEFINE_DIRECTION(BackwardData, cudnnConvolutionBwdDataAlgo_t, X, cudnnFilterDescriptor_t, w,
                      cudnnTensorDescriptor_t, y, cudnnTensorDescriptor_t, x)
SSMC_DEFINE_DIRECTION(BackwardFilter, cudnnConvolutionBwdFilterAlgo_t, W, cudnnTensorDescriptor_t,
                      x, cudnnTensorDescriptor_t, y, cudnnFilterDescriptor_t, w)
