#include "shared_memory.h"

#include "report.h"

#include <algorithm>
#include <cstring>
#include <emulator.h>

namespace ssmc::emulator {

void SharedMemory::start_block(size_t bytes) {
  size = bytes;
  std::memset(data(), poison, bytes);
  words.resize(std::max(words.size(), bytes / 4 + 1));
  trace.clear();
  pass_block_barrier();
}

bool SharedMemory::claims(const void *p) const {
  return reinterpret_cast<uintptr_t>(p) - reinterpret_cast<uintptr_t>(arena.data()) < arena.size();
}

bool SharedMemory::races(const Use &use, int thread) const {
  if (use.time < block_barrier)
    return false;
  const int warp = thread / warp_size;
  if (use.warps || use.thread / warp_size != warp)
    return true;
  return use.time >= warp_barriers[warp] && (use.lanes || use.thread != thread);
}

void SharedMemory::access(int thread, const void *p, size_t bytes, bool writes, const void *site) {
  const size_t offset = reinterpret_cast<uintptr_t>(p) - reinterpret_cast<uintptr_t>(data());
  if (offset > size || offset + bytes > size)
    fault("shared memory access out of bounds");
  const int warp = thread / warp_size;
  for (size_t index = offset / 4; index * 4 < offset + bytes; ++index) {
    Word &word = words[index];
    if (races(word.written, thread) || (writes && races(word.read, thread)))
      fault("shared memory race: no barrier between two threads' accesses");
    if (writes) {
      word.written = {clock, thread};
      word.published_at = publications[thread] + 1;
    } else {
      const Use last = word.read;
      const bool warps =
          last.time >= block_barrier && (last.warps || last.thread / warp_size != warp);
      word.read = {clock, thread, races(last, thread), warps};
    }
  }
  if (site && device().forbid_bank_conflicts)
    trace[site][thread % warp_size].push_back({offset, bytes});
}

void SharedMemory::read_by_engine(int thread, const void *p) {
  access(thread, p, 16, false, nullptr);
  const Word &word = words[(static_cast<const unsigned char *>(p) - data()) / 4];
  if (word.published_at > publications[word.written.thread])
    fault("wgmma reads a store that no proxy fence has followed");
}

void SharedMemory::mark_published(const void *p, size_t bytes) {
  const size_t first = (static_cast<const unsigned char *>(p) - data()) / 4;
  for (size_t index = first; index < first + bytes / 4; ++index)
    words[index].published_at = 0;
}

// The lanes' n-th accesses from one site are one instruction. The hardware serves it 128 bytes at a
// time: a whole warp for 4 bytes a lane, half a warp for 8, and a quarter for 16.
bool SharedMemory::take_bank_conflict() {
  bool conflict = false;
  for (const auto &[site, lanes] : trace) {
    const auto &longest = *std::ranges::max_element(lanes, {}, &std::vector<Span>::size);
    for (size_t n = 0; n < longest.size(); ++n) {
      const size_t bytes = std::clamp<size_t>(longest[n].bytes, 4, 16), together = 128 / bytes;
      for (size_t first = 0; first < warp_size; first += together) {
        std::map<size_t, size_t> lines;
        for (size_t lane = first; lane < first + together; ++lane) {
          if (n >= lanes[lane].size())
            continue;
          const size_t offset = lanes[lane][n].offset, line = offset / 128;
          conflict |= lines.try_emplace(offset % 128 / bytes, line).first->second != line;
        }
      }
    }
  }
  trace.clear();
  return conflict;
}

} // namespace ssmc::emulator
