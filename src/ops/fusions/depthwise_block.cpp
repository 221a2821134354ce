#include "ops/fusions/depthwise_block.h"

namespace ridgeline {

std::optional<DepthwiseBlock> DepthwiseBlock::of(const Op& op) {
  const auto* composite = std::get_if<Composite>(&op);
  if (composite == nullptr || composite->name != name || main_as<Conv>(op) == nullptr) return std::nullopt;
  DepthwiseBlock block{.conv = *main_as<Conv>(op), .keep_means = composite->results.size() > 1};
  if (const Pointwise* first = epilogue_of(composite->body[0].op); first != nullptr && composite->main > 0)
    block.expansion = *first;
  return block.op() == op ? std::optional(block) : std::nullopt;
}

Op DepthwiseBlock::op() const {
  Composite made{.name = std::string(name), .main = expansion ? 1 : 0};
  if (expansion) made.body.push_back({plain_1x1(*expansion), {x, expansion_w, expansion_bias}});
  made.body.push_back({conv, {expansion ? Composite::result_of(0) : int64_t{x}, w, bias, residual}});
  made.results = {made.main};
  if (keep_means) {
    made.body.push_back({Reduce{Reduce::Kind::mean, {2, 3}}, {Composite::result_of(made.main)}});
    made.results.push_back(made.main + 1);
  }
  return made;
}

bool suits_depthwise_block(const Conv& op, const Shape& weights) {
  return weights.size() == 4 && weights[0] == op.groups && weights[1] == 1 && op.groups >= 16 &&
         (weights[3] == 3 || weights[3] == 5 || weights[3] == 7) &&
         (op.strides[1] == 1 || (op.strides[1] == 2 && op.dilations[1] == 1));
}

}  // namespace ridgeline
