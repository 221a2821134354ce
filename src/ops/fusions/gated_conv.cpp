#include "ops/fusions/gated_conv.h"

namespace ridgeline {

std::optional<GatedConv> GatedConv::of(const Op& op) {
  if (op_name(op) != name || epilogue_of(op) == nullptr) return std::nullopt;
  const GatedConv gated{*epilogue_of(op)};
  return gated.op() == op ? std::optional(gated) : std::nullopt;
}

Op GatedConv::op() const {
  return Composite{.name = std::string(name),
                   .body = {{Pointwise::apply(Fn::mul, {DType::f32, DType::f32}), {x, gate}},
                            {plain_1x1(epilogue), {Composite::result_of(0), w, bias, residual}}},
                   .results = {1},
                   .main = 1};
}

}  // namespace ridgeline
