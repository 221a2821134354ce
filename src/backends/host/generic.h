#pragma once

#include "tactics/provider.h"

namespace ridgeline {

/// The provider "generic", which takes every problem through ops/evaluate.h. It is plain and slow.
std::unique_ptr<Provider> make_generic_provider();

}  // namespace ridgeline
