// The functions that come from the C library. <cmath> is avoided for its compile time.
//
// In a vectorised loop, GCC calls glibc's libmvec. Its variants for each vector width differ from
// each other and from the scalar function in the last bits, so a result would depend on the
// element's position. We therefore define variants of our own, which all call the widest one.
#pragma once

#include "support/cpu/arithmetic.h"

#include "common/scalars.h"

#include <stdint.h> // For the version of glibc.

#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235

namespace ssmc::libm {

template <class T, int Bytes>
struct Lanes {
  typedef T Type __attribute__((vector_size(Bytes)));
};

/// Repeats a scalar or a short vector to fill a `Wide` one, since zeros could take a slow path.
template <class Wide, class Narrow>
SSMC_INLINE Wide repeated(Narrow x) {
  if constexpr (sizeof(Narrow) == sizeof(Wide)) {
    return x;
  } else if constexpr (requires { x[0]; }) {
    Wide wide{};
    _Pragma("GCC unroll 16") for (unsigned lane = 0; lane < sizeof(Wide) / sizeof(x[0]); ++lane)
        wide[lane] = x[lane % (sizeof(Narrow) / sizeof(x[0]))];
    return wide;
  } else {
    return x - Wide{};
  }
}

template <class Narrow, class Wide, class... Wides, class... Narrows>
SSMC_INLINE Narrow through(Wide (&function)(Wides...), Narrows... x) {
  const Wide wide = function(repeated<Wide>(x)...);
  Narrow result;
  __builtin_memcpy(&result, &wide, sizeof(Narrow));
  return result;
}

} // namespace ssmc::libm

// The vector ABI names a variant by its instruction set's letter and its lanes. SSMC_LIBM_FORMS
// calls `form` for each one of this target, with its bytes and its lanes of float and double.
#if defined(__AVX512F__)
#define SSMC_LIBM_WIDEST(form, ...) form(e, 64, 16, 8, __VA_ARGS__)
#define SSMC_LIBM_OWN "ssmc_avx512_"
#define SSMC_LIBM_FORMS(form, ...)                                                                 \
  form(b, 16, 4, 2, __VA_ARGS__) form(c, 32, 8, 4, __VA_ARGS__) form(d, 32, 8, 4, __VA_ARGS__)     \
      form(e, 64, 16, 8, __VA_ARGS__)
#elif defined(__AVX2__)
#define SSMC_LIBM_WIDEST(form, ...) form(d, 32, 8, 4, __VA_ARGS__)
#define SSMC_LIBM_OWN "ssmc_avx2_"
#define SSMC_LIBM_FORMS(form, ...)                                                                 \
  form(b, 16, 4, 2, __VA_ARGS__) form(c, 32, 8, 4, __VA_ARGS__) form(d, 32, 8, 4, __VA_ARGS__)
#elif defined(__AVX__)
#define SSMC_LIBM_WIDEST(form, ...) form(c, 32, 8, 4, __VA_ARGS__)
#define SSMC_LIBM_OWN "ssmc_avx_"
#define SSMC_LIBM_FORMS(form, ...) form(b, 16, 4, 2, __VA_ARGS__) form(c, 32, 8, 4, __VA_ARGS__)
#else
#define SSMC_LIBM_WIDEST(form, ...) form(b, 16, 4, 2, __VA_ARGS__)
#define SSMC_LIBM_OWN "ssmc_sse_"
#define SSMC_LIBM_FORMS(form, ...) form(b, 16, 4, 2, __VA_ARGS__)
#endif

#define SSMC_LIBM_LANES_float(floats, doubles) #floats
#define SSMC_LIBM_LANES_double(floats, doubles) #doubles
#define SSMC_LIBM_PREFIX(letter, floats, doubles, T, arity)                                        \
  "_ZGV" #letter "N" SSMC_LIBM_LANES_##T(floats, doubles) #arity "_"

// `noplt` saves the jump through the PLT, which makes up for the jump through our variant.
#define SSMC_LIBM_DECLARE(letter, bytes, floats, doubles, symbol, T, arity)                        \
  using Wide = Lanes<T, bytes>::Type;                                                              \
  [[gnu::noplt]] Wide widest(SSMC_LIBM_PARAMETERS_##arity(Wide)) __asm__(                          \
      SSMC_LIBM_PREFIX(letter, floats, doubles, T, arity) #symbol);
#define SSMC_LIBM_DEFINE(function, Type, label, arity)                                             \
  inline Type function(SSMC_LIBM_PARAMETERS_##arity(Type)) __asm__(label);                         \
  inline Type function(SSMC_LIBM_PARAMETERS_##arity(Type)) {                                       \
    return through<Type>(widest, SSMC_LIBM_ARGUMENTS_##arity);                                     \
  }
#define SSMC_LIBM_FORM(letter, bytes, floats, doubles, symbol, T, arity)                           \
  using Type_##letter = Lanes<T, bytes>::Type;                                                     \
  SSMC_LIBM_DEFINE(form_##letter, Type_##letter,                                                   \
                   SSMC_LIBM_PREFIX(letter, floats, doubles, T, arity) SSMC_LIBM_OWN #symbol,      \
                   arity)
#define SSMC_LIBM_KEEP(letter, ...)                                                                \
  [[gnu::used]] static constexpr auto keep_##letter = form_##letter;

// GCC drops unused functions before it vectorises loops, which is when it first calls our variants.
// `call` keeps them alive and, being a template, only for the functions in use.
#define SSMC_LIBM(name, symbol, T, arity)                                                          \
  namespace libm::symbol##_forms {                                                                 \
    SSMC_LIBM_WIDEST(SSMC_LIBM_DECLARE, symbol, T, arity)                                          \
    SSMC_LIBM_FORMS(SSMC_LIBM_FORM, symbol, T, arity)                                              \
    SSMC_LIBM_DEFINE(scalar, T, SSMC_LIBM_OWN #symbol, arity)                                      \
    T any(SSMC_LIBM_PARAMETERS_##arity(T)) __asm__(SSMC_LIBM_OWN #symbol)                          \
        __attribute__((const, nothrow, simd("notinbranch")));                                      \
    template <class Unused>                                                                        \
    SSMC_INLINE T call(SSMC_LIBM_PARAMETERS_##arity(T)) {                                          \
      SSMC_LIBM_FORMS(SSMC_LIBM_KEEP, symbol)                                                      \
      [[gnu::used]] static constexpr auto keep = scalar;                                           \
      return any(SSMC_LIBM_ARGUMENTS_##arity);                                                     \
    }                                                                                              \
  }                                                                                                \
  template <class Unused = void>                                                                   \
  SSMC_INLINE T name(SSMC_LIBM_PARAMETERS_##arity(T)) {                                            \
    return libm::symbol##_forms::call<Unused>(SSMC_LIBM_ARGUMENTS_##arity);                        \
  }

#else

// Apple's systems start each symbol with an underscore.
#define SSMC_LIBM_TEXT(text) #text
#define SSMC_LIBM_LABEL(prefix, symbol) SSMC_LIBM_TEXT(prefix) #symbol

// Bound by symbol, so that the compiler neither evaluates a call itself nor merges sin and cos.
#define SSMC_LIBM(name, symbol, T, arity)                                                          \
  T name(SSMC_LIBM_PARAMETERS_##arity(T)) __asm__(SSMC_LIBM_LABEL(__USER_LABEL_PREFIX__, symbol))  \
      __attribute__((const, nothrow));

#endif

// An arity has one v for each argument, as in the vector ABI.
#define SSMC_LIBM_PARAMETERS_v(T) T x
#define SSMC_LIBM_PARAMETERS_vv(T) T x, T y
#define SSMC_LIBM_ARGUMENTS_v x
#define SSMC_LIBM_ARGUMENTS_vv x, y
#define SSMC_LIBM_BOTH(name, arity)                                                                \
  SSMC_LIBM(name, name, double, arity) SSMC_LIBM(name, name##f, float, arity)
#define SSMC_LIBM_UNARY(name) SSMC_LIBM_BOTH(name, v)
#define SSMC_LIBM_BINARY(name) SSMC_LIBM_BOTH(name, vv)

namespace ssmc {

// For float, math.h implements these five itself.
SSMC_LIBM(exp, exp, double, v)
SSMC_LIBM(log, log, double, v)
SSMC_LIBM(log1p, log1p, double, v)
SSMC_LIBM(tanh, tanh, double, v)
SSMC_LIBM(erf, erf, double, v)

SSMC_LIBRARY_FUNCTIONS(SSMC_LIBM_UNARY, SSMC_LIBM_BINARY)

} // namespace ssmc
