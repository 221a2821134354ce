#pragma once

#include "tactics/provider.h"

namespace ridgeline::cpu {

/// "winograd", "panels" and "depthwise".
std::vector<std::unique_ptr<Provider>> make_product_providers(int threads);

}  // namespace ridgeline::cpu
