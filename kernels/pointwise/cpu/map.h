// body(c0, c1, c2) for every element.
//
// Layout:    the stage's own; runs go along c2.
// Ownership: a thread has one contiguous range of the flattened elements, whatever the shape.
// Cost:      only the stage's bytes and operations.
#pragma once

#include "support/cpu/cursor.h"

namespace ssmc::cpu {

template <class Body>
Status map(const Launch &launch, Extents extents, const Body &body) {
  if (launch.measuring(0))
    return nullptr;
  const Index elements = extents.c0 * extents.c1 * extents.c2;
  const int parts = count_parts(launch, elements, elements);
  parallel(launch, parts, [=](int part) {
    const Body stage = body; // A local copy cannot alias the stage's stores.
    const Range range = share(elements, part, parts, 64);
    Cursor at(extents, range.begin);
    for (Index left = range.size(); left > 0;) {
      const Run run = at.run(extents, min(left, 1 << 20));
      stage(run, at.c0, at.c1, at.c2, Nothing{}, Nothing{});
      at.advance(extents, run);
      left -= run.count;
    }
  });
  return nullptr;
}

} // namespace ssmc::cpu
