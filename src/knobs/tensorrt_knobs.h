#pragma once

#include <string_view>

namespace ridgeline {

/// Throws a UserError that gives our nearest knob, if `name` is recognisably one of TensorRT's.
void refuse_tensorrt_knob(std::string_view name);

}  // namespace ridgeline
