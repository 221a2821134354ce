#pragma once

#include "base/device_info.h"
#include "ir/graph.h"
#include "knobs/route.h"

namespace ridgeline {

/// A few layers, lowered, whose problems are worth measuring.
struct Specimen {
  Graph graph;
  Route route;
};

/// A block of one of the kinds that networks are made of, with sizes and a precision drawn from `seed`. It is
/// of no real architecture. Seeds that follow each other go through all the kinds.
Specimen make_specimen(const DeviceInfo& device, uint64_t seed);

}  // namespace ridgeline
