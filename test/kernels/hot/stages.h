// Stages as heavy as those that an S4D block generates under autocast. The kernels in this folder
// are compiled by the real nvcc to check their registers, and are never run.
#pragma once

#include "support/cuda/stage.h"

namespace ssmc::hot {

template <class T>
struct Rows {
  T *data;
  Index s0, s1;

  template <int Inner = 2>
  SSMC_INLINE T *at(Index c0, Index c1, Index c2) const {
    return data + c0 * s0 + (Inner == 2 ? c1 * s1 + c2 : c2 * s1 + c1);
  }
};

template <int Inputs, int Outputs, int Inner = 2, int Width = 8>
struct Stage {
  static constexpr int inner = Inner, inputs = Inputs, outputs = Outputs, width = Width;
  static constexpr Combine combine = Combine::Sum;
};

#define SSMC_HOT_STAGE                                                                             \
  template <class Run, class In, class Out>                                                        \
  SSMC_INLINE void operator()(Run run, Index c0, Index c1, Index c2, In in, Out out) const

template <class T>
struct Load : Stage<0, 1, 2, 16 / sizeof(T)> {
  Rows<const T> x;

  SSMC_HOT_STAGE {
    const auto values = read(run, x.at(c0, c1, c2));
    SSMC_EACH (v, run) {
      out(0, v, values[v]);
    }
  }
};

template <class T, int Inner = 2>
struct Store : Stage<1, 0, Inner, 16 / sizeof(T)> {
  Rows<T> y;

  SSMC_HOT_STAGE {
    auto result = write(run, y.template at<Inner>(c0, c1, c2));
    SSMC_EACH (v, run) {
      result.set(v, in(0, v));
    }
    result.finish();
  }
};

/// Skip, GELU and dropout, saving the activation's input.
struct Activate : Stage<1, 0> {
  Rows<const BFloat> u;
  Rows<BFloat> saved, y;
  const float *skip;
  const int64_t *seed;

  SSMC_HOT_STAGE {
    const float d = skip[c1];
    const int64_t key = *seed;
    const auto input = read(run, u.at(c0, c1, c2));
    auto before = write(run, saved.at(c0, c1, c2)), after = write(run, y.at(c0, c1, c2));
    SSMC_EACH (v, run) {
      const float x = in(0, v) + d * input[v];
      const float gelu = 0.5F * x * (1 + ssmc::erf(x * 0.70710678F));
      before.set(v, x);
      after.set(v, uniform(key, 0, c0 * y.s0 + c1 * y.s1 + c2 + v) < 0.9F ? gelu * 1.1111F : 0);
    }
    before.finish();
    after.finish();
  }
};

/// The cotangent before a GELU.
struct Deactivate : Stage<0, 1> {
  Rows<const BFloat> cotangent, saved;

  SSMC_HOT_STAGE {
    const auto g = read(run, cotangent.at(c0, c1, c2)), x = read(run, saved.at(c0, c1, c2));
    SSMC_EACH (v, run) {
      const float density = 0.39894228F * ssmc::exp(-0.5F * x[v] * x[v]);
      out(0, v, g[v] * (0.5F * (1 + ssmc::erf(x[v] * 0.70710678F)) + x[v] * density));
    }
  }
};

/// Bias, GLU and a float32 residual, saving both halves.
struct Gate : Stage<2, 0> {
  const BFloat *bias;
  Rows<const float> residual;
  Rows<BFloat> saved;
  Rows<float> y;
  Index half;

  SSMC_HOT_STAGE {
    const auto bias_a = read(run, bias + c2), bias_b = read(run, bias + half + c2);
    const auto x = read(run, residual.at(c0, c1, c2));
    auto a = write(run, saved.at(c0, c1, c2)), b = write(run, saved.at(c0, c1, half + c2));
    auto result = write(run, y.at(c0, c1, c2));
    SSMC_EACH (v, run) {
      const float value = in(0, v) + bias_a[v], gate = in(1, v) + bias_b[v];
      a.set(v, value);
      b.set(v, gate);
      result.set(v, x[v] + value * sigmoid(gate));
    }
    a.finish();
    b.finish();
    result.finish();
  }
};

/// Gives a mode's doubles.
template <int Count>
struct Modes : Stage<0, Count, 2, 4> {
  Rows<const float> parameters;

  SSMC_HOT_STAGE {
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      const auto x = read(run, parameters.at(k, c1, c2));
      SSMC_EACH (v, run) {
        out(k, v, ssmc::exp(double(x[v])));
      }
    }
  }
};

template <class T, int Count>
struct Planes : Stage<Count, 0, 2, 16 / sizeof(T)> {
  Rows<T> y;

  SSMC_HOT_STAGE {
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      auto result = write(run, y.at(k, c1, c2));
      SSMC_EACH (v, run) {
        result.set(v, in(k, v));
      }
      result.finish();
    }
  }
};

} // namespace ssmc::hot

/// Instantiates a template by taking its address.
#define SSMC_INSTANTIATE(name, ...)                                                                \
  namespace ssmc::hot {                                                                            \
  auto name = &__VA_ARGS__;                                                                        \
  }
