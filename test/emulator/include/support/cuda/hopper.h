// Replaces kernels/support/cuda/hopper.h, which documents each primitive, on the host.
#pragma once

#include "common/launch.h"
#include "support/cuda/hardware.h"

namespace ssmc::cuda {

inline const bool has_more_shared_memory = emulator::device().is_for_hopper = true;

using emulator::arrive;
using emulator::begin_products;
using emulator::commit_products;
using emulator::copy_box;
using emulator::encode;
using emulator::init_barrier;
using emulator::publish_stores;
using emulator::shared_address;
using emulator::TensorMap;
using emulator::wait_barrier;

inline int warpgroup_index() { return thread_index() / 128; }

template <int Pending>
void wait_products() {
  emulator::wait_products(Pending);
}

template <int Tiles>
void pin(float (&)[Tiles][4]) {}

template <bool IsBFloat, bool AcrossA, bool AcrossB, int Tiles>
  requires(Tiles == 16 || Tiles == 32)
void wgmma(float (&c)[Tiles][4], uint64_t a, uint64_t b) {
  emulator::start_product({c[0], 8 * Tiles, IsBFloat, {a, AcrossA}, {b, AcrossB}, {}});
}

template <bool IsBFloat, bool AcrossB>
void wgmma(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  emulator::start_product({c[0], 64, IsBFloat, {}, {b, AcrossB}, {a[0], a[1], a[2], a[3]}});
}

} // namespace ssmc::cuda
