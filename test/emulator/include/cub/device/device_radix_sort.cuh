// A stand-in for CUB's device-wide sort of pairs. It scribbles on its scratch and on the half of
// each buffer that does not hold the result, and which half that is depends on the number of
// passes.
#pragma once

#include <cuda_runtime.h>

namespace cub {

template <class T>
struct DoubleBuffer {
  T *d_buffers[2];
  int selector = 0;

  DoubleBuffer(T *current, T *alternate) : d_buffers{current, alternate} {}
  T *Current() const { return d_buffers[selector]; }
  T *Alternate() const { return d_buffers[selector ^ 1]; }
};

struct DeviceRadixSort {
  template <class Key, class Value>
  static cudaError_t SortPairs(void *scratch, size_t &bytes, DoubleBuffer<Key> &keys,
                               DoubleBuffer<Value> &values, int count, int begin_bit, int end_bit,
                               cudaStream_t) {
    const size_t needed = 700 + size_t(count);
    if (!scratch) {
      bytes = needed;
      return cudaSuccess;
    }
    if (bytes < needed || begin_bit != 0 || end_bit < 1 || end_bit > int(8 * sizeof(Key)))
      return cudaErrorInvalidValue;
    cudaMemset(scratch, 0xff, needed);
    ssmc::emulator::sort_pairs(keys.Current(), sizeof(Key), values.Current(), sizeof(Value), count,
                               end_bit);
    const auto finish = [&](auto &buffer) {
      const size_t size = count * sizeof(*buffer.Current());
      cudaMemcpy(buffer.Alternate(), buffer.Current(), size, cudaMemcpyDeviceToDevice);
      buffer.selector ^= (end_bit + 7) / 8 % 2;
      cudaMemset(buffer.Alternate(), 0xff, size);
    };
    finish(keys);
    finish(values);
    return cudaSuccess;
  }
};

} // namespace cub
