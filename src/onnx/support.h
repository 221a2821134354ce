#pragma once

#include <cstdint>
#include <string>

namespace ridgeline {

/// Whether the importer knows an operator in any form. `opset` is the version of its domain.
bool is_supported_operator(const std::string& domain, const std::string& type, int64_t opset);

}  // namespace ridgeline
