// Runs several launches, such as a norm, a diagonal SSM and a linear layer, on one tile of time
// steps after another, so that each finds in cache what the previous one wrote.
//
// Layout:    a local buffer, which only these launches use, holds one tile. The SSM's tables and
//            state last from one tile to the next.
// Ownership: a thread has whole sequences where they share out evenly. Otherwise all threads work
//            on each tile, and if a tile has too little work for them, or everything fits in cache,
//            there is one tile of all sequences.
// Cost:      that of the launches, without the local buffers' traffic. Each tile reads the tables
//            and packs a product's weights again.
#pragma once

#include "loop/cpu/windows.h"
#include "modal/cpu/diagonal_conv.h"

namespace ssmc::cpu {
namespace tiled {

struct Tile : Part {
  char *locals;
  Index capacity; ///< The steps that each local buffer has room for.
  Carry carry;

  /// The address at which a local buffer would start if it held all steps, so that stages index it
  /// as usual. It takes `bytes` for each step, and the buffers before it take `before` in all.
  void *local(Index before, Index bytes, Index offset) const {
    const Index shift = before * capacity - (batches.begin * length + steps.begin) * bytes + offset;
    // The address may lie outside any object, so it cannot be reached by adding to a pointer.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(locals) + shift);
  }
};

/// How threads divide the work: `owners` teams of `threads_each` take whole sequences.
struct Schedule {
  Index batches, steps; ///< The size of a tile.
  int owners, threads_each;
  bool carries; ///< Whether there is more than one tile.

  Schedule(TileShape shape, int threads) {
    constexpr Index tile_elements = 1 << 18, cached_tiles = 4, channels_each = 16;
    const Index most = round_up(ceil_div(tile_elements, shape.channels), chunks::segment);
    const bool owned = 4 * round_up(shape.batch, threads) <= 5 * shape.batch;
    const bool whole = shape.batch * shape.length <= cached_tiles * most ||
                       (!owned && shape.channels < channels_each * threads);
    batches = whole ? shape.batch : 1;
    steps = whole ? shape.length : min(most, shape.length);
    owners = owned && !whole ? threads : 1;
    threads_each = threads / owners;
    carries = batches * steps < shape.batch * shape.length;
  }

  Index capacity() const { return round_up(batches * steps, 256); }
};

/// One owner's workspace: the local buffers, the carry, and what the launches need.
struct Room {
  Index locals, carry, launches;
  Index bytes() const { return locals + carry + launches; }
};

using Body = void (*)(const void *, const Tile &);

inline Room measure(const Launch &launch, TileShape shape, Schedule plan, Body body,
                    const void *context) {
  size_t carry = 0, launches = 0;
  Tile tile{{launch, {0, plan.batches}, {}, shape.length}, nullptr, 0, {}};
  tile.launch.measure = &launches;
  tile.launch.threads = plan.threads_each;
  if (plan.carries)
    tile.carry = {.measure = &carry, .length = shape.length};
  const Index sizes[] = {plan.steps, (shape.length - 1) % plan.steps + 1};
  for (const Index steps : sizes) {
    tile.steps = {0, steps};
    body(context, tile);
  }
  return {plan.capacity() * shape.local_bytes, round_up(Index(carry), 256),
          round_up(Index(launches), 256)};
}

/// Enough for any shape that is no larger: one tile of everything, or tiles as long as a sequence.
inline Index most_workspace(const Launch &launch, TileShape shape, Body body, const void *context) {
  const auto bytes = [&](Index batches, int threads, bool carries) {
    Schedule plan(shape, threads);
    plan.batches = batches;
    plan.steps = shape.length;
    plan.threads_each = threads;
    plan.carries = carries;
    return measure(launch, shape, plan, body, context).bytes();
  };
  return max(max(bytes(shape.batch, launch.threads, false), bytes(1, launch.threads, true)),
             min(launch.threads, 5 * shape.batch / 4) * bytes(1, 1, true));
}

inline Status run(const Launch &launch, TileShape shape, Body body, const void *context) {
  if (launch.covers_smaller && launch.measuring(most_workspace(launch, shape, body, context)))
    return nullptr;
  for (int threads = 1; launch.measure && threads <= launch.threads; ++threads) {
    const Schedule plan(shape, threads);
    launch.measuring(plan.owners * measure(launch, shape, plan, body, context).bytes());
  }
  if (launch.measure)
    return nullptr;
  const Schedule plan(shape, launch.threads);
  const Room room = measure(launch, shape, plan, body, context);
  parallel(launch, plan.owners, [&](int owner) {
    char *own = static_cast<char *>(launch.workspace) + owner * room.bytes();
    Tile tile{{launch, {}, {}, shape.length}, own, plan.capacity(), {}};
    tile.launch.workspace = own + room.locals + room.carry;
    tile.launch.threads = plan.threads_each;
    if (room.carry > 0)
      tile.carry = {.memory = own + room.locals, .length = shape.length};
    const Range batches = share(shape.batch, owner, plan.owners);
    for (Index batch = batches.begin; batch < batches.end; batch += plan.batches)
      for (Index first = 0; first < shape.length; first += plan.steps) {
        tile.batches = {batch, batch + plan.batches};
        tile.steps = {first, min(first + plan.steps, shape.length)};
        tile.carry.has_state = first > 0;
        body(context, tile);
        tile.carry.has_tables = true;
      }
  });
  return nullptr;
}

template <class T, bool Reverse, class Modes, class Signal, class Store>
void diagonal_conv(const Tile &tile, Cut cut, DiagonalShape shape, const Modes &modes,
                   const Signal &signal, const Store &store) {
  static_assert(!Reverse);
  const Window part = tile.window(cut, {shape.batch, shape.channels, shape.length});
  cpu::diagonal_conv<T, Reverse>(tile.launch,
                                 {part.extents.c0, shape.channels, part.extents.c2, shape.modes},
                                 modes, part(signal), part(store), tile.carry);
}

} // namespace tiled

/// Calls body(tile) for each tile of each sequence, in order.
template <class Body>
Status in_tiles(const Launch &launch, TileShape shape, const Body &body) {
  const auto call = [](const void *context, const tiled::Tile &tile) {
    (*static_cast<const Body *>(context))(tile);
  };
  return tiled::run(launch, shape, call, &body);
}

} // namespace ssmc::cpu
