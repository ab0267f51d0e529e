// A stand-in for CUB's block-wide sort. Like the real one, it has no barrier before its first use
// of shared memory or after its last.
#pragma once

#include "support/cuda/hardware.h"

namespace cub {

template <class Key, int Threads, int Items, class Value>
class BlockRadixSort {
public:
  struct TempStorage {
    Key keys[Threads][Items];
    Value values[Threads][Items];
  };

  explicit BlockRadixSort(TempStorage &storage) : storage(storage) {}

  void Sort(Key (&keys)[Items], Value (&values)[Items], int /*begin_bit*/, int end_bit) {
    using namespace ssmc::cuda;
    for (int i = 0; i < Items; ++i) {
      store_as(&storage.keys[thread_index()][i], keys[i]);
      store_as(&storage.values[thread_index()][i], values[i]);
    }
    sync_block();
    if (thread_index() == 0)
      ssmc::emulator::sort_pairs(storage.keys, sizeof(Key), storage.values, sizeof(Value),
                                 size_t(Threads) * Items, end_bit);
    sync_block();
    for (int i = 0; i < Items; ++i) {
      keys[i] = load_as<Key>(&storage.keys[thread_index()][i]);
      values[i] = load_as<Value>(&storage.values[thread_index()][i]);
    }
  }

private:
  TempStorage &storage;
};

} // namespace cub
