#pragma once

#include "net.h"

namespace ridgeline::test {

/// Gives an empty net an input, up to 15 steps and some outputs, all drawn from its own generator.
void grow_at_random(Net& net);

}  // namespace ridgeline::test
