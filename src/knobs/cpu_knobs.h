#pragma once

#include "knobs/route.h"

namespace ridgeline::knobs {

#define RIDGELINE_KNOB(name, ...) extern const Knob name;
#include "knobs/cpu.def"
#undef RIDGELINE_KNOB

}  // namespace ridgeline::knobs
