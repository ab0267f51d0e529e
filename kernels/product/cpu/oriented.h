// A product as the CPU's kernels see it. Its columns are the coordinate along which the store stage
// runs, and y is the operand that has them. Its rows are the other coordinate, which x has.
#pragma once

#include "product/cpu/gemm_pack.h"

namespace ssmc::cpu::product {

/// Multiply-adds that take as long as one element of pointwise work.
constexpr Index products_per_element = 32;

/// A strip or block of the result. Its values are [row][group][pitch].
struct Block {
  Index batch;
  Range rows, columns;
};

/// The store stage behind function pointers, which keeps it from being compiled twice.
template <class T>
struct Epilogue {
  const void *stage;
  void (*store)(const void *, const Block &, const T *values, Index pitch);
  void (*queue_prefetch)(const void *, const Block &, PrefetchQueue &);
};

template <class T, int Groups, class Store>
struct EpilogueOf {
  template <class R>
  static SSMC_INLINE void call(const Store &stage, R run, const Block &block, Index row,
                               Take<T> in) {
    if constexpr (Store::inner == 2)
      stage(run, block.batch, row, block.columns.begin, in, Nothing{});
    else
      stage(run, block.batch, block.columns.begin, row, in, Nothing{});
  }

  static void store(const void *erased, const Block &strip, const T *values, Index pitch) {
    const Store stage = *static_cast<const Store *>(erased);
    const Block block = strip;
    for (Index row = block.rows.begin; row < block.rows.end; ++row, values += Groups * pitch)
      call(stage, Run{int(block.columns.size())}, block, row, {values, pitch});
  }

  static void queue_prefetch(const void *erased, const Block &block, PrefetchQueue &queue) {
    for (Index row = block.rows.begin; row < block.rows.end; ++row)
      call(*static_cast<const Store *>(erased), QueueRun{&queue, block.columns.size()}, block, row,
           {nullptr});
  }
};

template <class T, class In>
struct Oriented {
  Operand<In> x, y;
  Index batch, rows, columns, sum;
  Epilogue<T> epilogue;
};

template <class T, int Groups, class In, class Store>
Oriented<T, In> oriented(GemmShape shape, Matrix<const In> a, Matrix<const In> b,
                         const Store &store) {
  using Stage = EpilogueOf<T, Groups, Store>;
  const Operand<In> left{a.data, a.batch, a.outer, 0, a.row, a.column, shape.k, 1};
  const Operand<In> right{b.data, b.batch, b.outer, b.group, b.column, b.row, shape.k, Groups};
  constexpr bool along_n = Store::inner == 2;
  return {.x = along_n ? left : right,
          .y = along_n ? right : left,
          .batch = shape.batch,
          .rows = along_n ? shape.m : shape.n,
          .columns = along_n ? shape.n : shape.m,
          .sum = shape.outer * shape.k,
          .epilogue = {&store, Stage::store, Stage::queue_prefetch}};
}

} // namespace ssmc::cpu::product
