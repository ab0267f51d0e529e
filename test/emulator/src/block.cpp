// Runs a grid one block at a time, with a fiber for each thread. A warp runs as far ahead as the
// barriers let it. The order of blocks, warps and lanes keeps changing, so that code which depends
// on one order tends to fail.
#include "block.h"

#include "report.h"

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cxxabi.h>
#include <emulator.h>
#include <mutex>

namespace ssmc::emulator {
namespace {

namespace context = boost::context;

/// Reuses the stack that was freed last, which is still in the cache.
struct StackPool {
  static inline std::vector<context::stack_context> spare;

  static context::stack_context allocate() {
    if (spare.empty())
      return context::protected_fixedsize_stack(256 << 10).allocate();
    const context::stack_context stack = spare.back();
    spare.pop_back();
    return stack;
  }
  static void deallocate(context::stack_context &stack) { spare.push_back(stack); }
};

/// Where a thread has stopped: at a warp's instruction, at a barrier's line, or at its end.
struct Stop {
  Collective instruction = nullptr;
  int barrier = 0;
  bool operator==(const Stop &) const = default;
};

struct Thread {
  context::fiber fiber, scheduler;
  Stop stop;
  void *operands = nullptr;
  Copies copies;
  Products products;
};

std::mutex launching;
std::map<const void *, size_t> allowed_shared_bytes;
SharedMemory memory;
std::map<const uint64_t *, Barrier> barriers;
std::vector<Thread> threads;
int running_block, running_thread;
const char *fault_rule;
unsigned turn;

void suspend(Stop stop) {
  Thread &thread = threads[running_thread];
  thread.stop = stop;
  thread.scheduler = std::move(thread.scheduler).resume();
}

void resume(const Grid &grid, int index) {
  running_thread = index;
  Thread &thread = threads[index];
  if (!thread.fiber) {
    thread.copies = {};
    thread.products.pending.clear();
    thread.fiber = {std::allocator_arg, StackPool(), [&](context::fiber &&scheduler) {
                      thread.scheduler = std::move(scheduler);
                      grid.body(grid.closure);
                      thread.stop = {};
                      return std::move(thread.scheduler);
                    }};
  }
  thread.fiber = std::move(thread.fiber).resume();
}

/// Runs a warp up to a barrier or its end.
const char *run_warp(const Grid &grid, int warp) {
  const int first = warp * warp_size;
  for (;;) {
    const int flip = int(++turn * 13 % warp_size);
    for (int lane = 0; lane < warp_size; ++lane) {
      resume(grid, first + (lane ^ flip));
      if (fault_rule)
        return fault_rule;
    }
    if (memory.take_bank_conflict())
      return "shared memory bank conflict";
    const Stop stop = threads[first].stop;
    std::array<void *, warp_size> operands;
    for (int lane = 0; lane < warp_size; ++lane) {
      if (threads[first + lane].stop != stop)
        return "divergence: the lanes of a warp stopped at different places";
      operands[lane] = threads[first + lane].operands;
    }
    if (!stop.instruction)
      return nullptr;
    stop.instruction(operands);
  }
}

const char *run_block(const Grid &grid) {
  memory.start_block(grid.shared_bytes);
  barriers.clear();
  const int warps = int(grid.threads) / warp_size;
  for (bool backwards = running_block % 2 != 0;; backwards = !backwards) {
    for (int warp = 0; warp < warps; ++warp)
      if (const char *rule = run_warp(grid, backwards ? warps - 1 - warp : warp))
        return rule;
    for (int warp = 1; warp < warps; ++warp)
      if (threads[warp * warp_size].stop != threads[0].stop)
        return "divergence: the warps of a block stopped at different barriers";
    if (threads[0].stop == Stop{})
      return nullptr;
    memory.pass_block_barrier();
  }
}

const char *check_limits(const Grid &grid) {
  if (grid.blocks == 0 || grid.blocks > INT32_MAX)
    return "a grid has from 1 to 2^31 - 1 blocks";
  if (grid.threads == 0 || grid.threads > 1024 || grid.threads % warp_size != 0)
    return "a block has from 1 to 32 whole warps";
  if (grid.parameter_bytes > 32764)
    return "a kernel takes at most 32,764 bytes of parameters";
  if (grid.shared_bytes > allowed_shared_bytes.try_emplace(grid.function, 48 << 10).first->second)
    return "more shared memory than the kernel has opted in to";
  return nullptr;
}

std::string demangle(const char *mangled) {
  char *text = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  std::string name = text ? text : mangled;
  std::free(text);
  return name;
}

} // namespace

const char *run(const Grid &grid) {
  const std::lock_guard lock(launching);
  const std::string name = demangle(grid.mangled_name);
  log("kernel " + name, grid.stream);
  const char *rule = check_limits(grid);
  if (!rule)
    threads.resize(grid.threads);
  fault_rule = nullptr;
  // The even blocks run in ascending order, and then the odd ones in descending order.
  for (unsigned n = 0; n < grid.blocks && !rule; ++n) {
    running_block = int(2 * n < grid.blocks ? 2 * n : 2 * (grid.blocks - n) - 1);
    rule = run_block(grid);
  }
  threads.clear();
  if (!rule)
    return nullptr;
  std::fprintf(stderr, "emulator: in block %d, thread %d of %s\n", running_block, running_thread,
               name.c_str());
  return refuse(rule, rule);
}

void allow_shared_bytes(const void *function, int bytes) {
  const std::lock_guard lock(launching);
  allowed_shared_bytes[function] = bytes;
}

void fault(const char *rule) {
  fault_rule = rule;
  suspend({});
  std::abort(); // The scheduler unwinds a faulted thread instead of resuming it.
}

void converge(Collective instruction, void *operands) {
  threads[running_thread].operands = operands;
  suspend({instruction, 0});
}

void sync_block(int line) { suspend({nullptr, line}); }
int thread_index() { return running_thread; }
int block_index() { return running_block; }
Copies &thread_copies() { return threads[running_thread].copies; }
Products &thread_products() { return threads[running_thread].products; }
std::map<const uint64_t *, Barrier> &block_barriers() { return barriers; }
SharedMemory &block_memory() { return memory; }

} // namespace ssmc::emulator
