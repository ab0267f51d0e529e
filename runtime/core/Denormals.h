// A decaying state reaches denormal numbers in silence, and on many processors those are slow.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace ssmc::runtime {

/// While one exists, this thread's arithmetic takes denormals for zero.
class FlushDenormals {
public:
  FlushDenormals() : before(mode()) { setMode(before | flushing); }
  FlushDenormals(const FlushDenormals &) = delete;
  ~FlushDenormals() { setMode(before); }

private:
#if defined(__x86_64__)
  static constexpr uint64_t flushing = 0x8040; ///< MXCSR's bits for results and for operands.
  static uint64_t mode() { return _mm_getcsr(); }
  static void setMode(uint64_t bits) { _mm_setcsr(unsigned(bits)); }
#elif defined(__aarch64__)
  static constexpr uint64_t flushing = 1 << 24; ///< FPCR.FZ
  static uint64_t mode() {
    uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void setMode(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
  static constexpr uint64_t flushing = 0;
  static uint64_t mode() { return 0; }
  static void setMode(uint64_t) {}
#endif

  uint64_t before;
};

} // namespace ssmc::runtime
