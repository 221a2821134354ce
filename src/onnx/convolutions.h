#pragma once

#include "onnx/composer.h"

// A convolution's two adjoints, in terms of the IR's operators.

namespace ridgeline::importer {

/// The transposed convolution of `y`, which is the gradient of the input of `forward` with weights `w`, plus
/// [bias]. The result has the spatial `sizes`, and `forward.pads_end` has no bearing on it.
ValueId transposed_conv(Composer& c, const Conv& forward, ValueId y, ValueId w, ValueId bias,
                        const Sizes& sizes);

/// The gradient of the `weights` of `forward`, given its input and the gradient of its output.
ValueId conv_weight_gradient(Composer& c, const Conv& forward, ValueId x, ValueId dy, const Shape& weights);

}  // namespace ridgeline::importer
