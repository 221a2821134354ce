#pragma once

#include "onnx/call.h"
#include "ops/plugins.h"

namespace ridgeline::importer {

/// The converter of a plugin's operator. `by_body` has what its body gives for each output, or is empty.
ValueId convert_plugin(Call& c, const PluginOperator& defined, const std::vector<ValueId>& by_body);

}  // namespace ridgeline::importer
