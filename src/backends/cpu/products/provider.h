#pragma once

#include "tactics/provider.h"

namespace ridgeline::cpu {

/// One for each Algorithm, in the order in which they are ranked.
std::vector<std::unique_ptr<Provider>> make_product_providers(int threads);

}  // namespace ridgeline::cpu
