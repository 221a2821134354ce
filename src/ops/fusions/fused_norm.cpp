#include "ops/fusions/fused_norm.h"

namespace ridgeline {
namespace {

Op sum_in(DType type) { return Pointwise::apply(Fn::add, {type, type}); }

}  // namespace

std::optional<FusedNorm> FusedNorm::of(const Op& op) {
  const Norm* norm = main_as<Norm>(op);
  if (norm == nullptr) return std::nullopt;
  FusedNorm fused{*norm};
  if (const auto* composite = std::get_if<Composite>(&op)) {
    fused.keep_sum = composite->body.size() > 1 && std::holds_alternative<Pointwise>(composite->body[1].op);
    fused.doubles = fused.keep_sum && composite->body[1].op == sum_in(DType::f64);
    fused.keep_floats = std::holds_alternative<Norm>(composite->body.back().op);
  }
  return fused.op() == op ? std::optional(fused) : std::nullopt;
}

Op FusedNorm::op() const {
  if (!keep_sum && !keep_floats) return norm;
  using enum Norm::Input;
  Composite made{.name = std::string(Norm::name),
                 .body = {{norm, {x, scale, bias, residual, output_scales, output_zero}}}};
  if (keep_sum) made.body.push_back({sum_in(doubles ? DType::f64 : DType::f32), {x, residual}});
  if (keep_floats) {
    Norm floats = norm;
    floats.output = DType::f32;
    made.body.push_back({floats, {x, scale, bias, residual}});
  }
  for (int64_t step = 0; step < std::ssize(made.body); ++step) made.results.push_back(step);
  return made;
}

}  // namespace ridgeline
