#include "ops/fusions/fused_attention.h"

namespace ridgeline {

std::optional<FusedAttention> FusedAttention::of(const Op& op) {
  const Attention* attention = main_as<Attention>(op);
  if (attention == nullptr) return std::nullopt;
  FusedAttention fused{*attention};
  if (const auto* composite = std::get_if<Composite>(&op)) {
    for (const Composite::Step& step : composite->body) {
      fused.appends |= std::holds_alternative<Concat>(step.op);
      if (const auto* program = std::get_if<Pointwise>(&step.op)) fused.mask = *program;
    }
  }
  return fused.op() == op ? std::optional(std::move(fused)) : std::nullopt;
}

Op FusedAttention::op() const {
  if (!mask && !appends) return attention;
  Composite made{.name = std::string(Attention::name)};
  std::vector<int64_t> inputs{
      Attention::q,          Attention::k, Attention::v, Attention::mask, Attention::output_scales,
      Attention::output_zero};
  const auto compute = [&](size_t input, Op step, std::vector<int64_t> operands) {
    inputs[input] = Composite::result_of(std::ssize(made.body));
    made.body.push_back({std::move(step), std::move(operands)});
  };
  if (appends) {
    compute(Attention::k, Concat{2}, {past_k, Attention::k});
    compute(Attention::v, Concat{2}, {past_v, Attention::v});
  }
  if (mask) {
    std::vector<int64_t> terms;
    for (const Instruction& step : mask->program) {
      if (step.fn == Fn::input) terms.push_back(static_cast<int64_t>(term_input(terms.size())));
    }
    compute(Attention::mask, *mask, std::move(terms));
  }
  made.main = std::ssize(made.body);
  made.results = {made.main};
  made.body.push_back({attention, std::move(inputs)});
  return made;
}

}  // namespace ridgeline
