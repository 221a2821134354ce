#pragma once

#include <optional>
#include <vector>

#include "base/layout.h"
#include "ops/op.h"

namespace ridgeline {

/// What `op` means: its outputs, computed plainly on the host with sums in double. They have the types that
/// `infer_outputs` gives unless `output_types` names other float types, and are rounded only once.
std::vector<Tensor> evaluate(const Op& op, const OptionalTensors& inputs,
                             const std::vector<DType>& output_types = {});

/// The elements of output `output` at the row-major `indices`. For products and attention it costs only
/// what those elements need, so that a large layer can be spot-checked.
std::vector<double> evaluate_elements(const Op& op, const OptionalTensors& inputs, size_t output,
                                      const std::vector<int64_t>& indices);

/// The elements that lie in memory as `layout` says, from `first`, as a row-major tensor.
Tensor gather_elements(const std::byte* first, const TensorType& type, const Layout& layout);
/// The reverse.
void scatter_elements(const Tensor& tensor, std::byte* first, const Layout& layout);

}  // namespace ridgeline
