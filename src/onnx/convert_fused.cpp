// The fused operators that ONNX Runtime's optimiser writes, spelled out. The passes fuse them in their own
// way.

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

template <Fn fn>
ValueId biased(Call& c) {
  return c.apply(fn, {c.plus_input(c.input(0), 1)});
}

ValueId quick_gelu(Call& c) { return c.as("Swish", {c.input(0)}, {{"alpha", c.real("alpha", 1.702F)}}); }

ValueId normalised(Call& c, Norm::Kind kind, ValueId x, ValueId scale, ValueId bias) {
  return c.emit(Norm{kind, c.rank(x) - 1, c.real("epsilon", 1e-12F)}, {x, scale, bias});
}

template <Norm::Kind kind>
ValueId skip_norm(Call& c) {
  const bool shifts = kind == Norm::Kind::layer;
  const ValueId sum = c.add(c.plus_input(c.input(0, 1), shifts ? 4 : 3), c.input(1));
  c.set_output(3, sum);
  return normalised(c, kind, sum, c.input(2), shifts ? c.optional_input(3) : no_value);
}

ValueId embed_norm(Call& c) {
  const ValueId words = c.input(0, 2);
  const ValueId positions = c.has_input(8) ? c.input(8) : c.iota(c.shape(words)[1]);
  const ValueId looked_up = c.as("Gather", {c.input(2), words});
  ValueId sum = c.add(looked_up, c.as("Gather", {c.input(3), positions}));
  if (c.has_input(1)) sum = c.add(sum, c.as("Gather", {c.input(4), c.input(1)}));
  c.irrelevant("mask_index_type");  // It says only whether the next output is wanted.
  c.set_output(1, c.has_input(7) ? c.squeeze(c.reduce(Reduce::Kind::sum, c.input(7, 2), {1}), {1})
                                 : c.filled({c.shape(words)[0]}, 0, DType::i32));
  c.set_output(2, sum);
  return normalised(c, Norm::Kind::layer, sum, c.input(5), c.input(6));
}

ValueId fused_matmul(Call& c) {
  const auto operand = [&](size_t index, std::string_view batch_flag, std::string_view flag) {
    ValueId x = c.input(index, 1);
    const int64_t rank = c.rank(x);
    if (c.flag(batch_flag) && rank > 2) x = c.moved(x, 0, rank - 2);
    return c.flag(flag) && rank > 1 ? c.moved(x, rank - 1, rank - 2) : x;
  };
  return c.scaled(c.as("MatMul", {operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")}),
                  c.real("alpha", 1));
}

/// Applies the operator that the attribute `activation` names, given its first and second parameter.
ValueId activated(Call& c, ValueId x, const std::string& type, const std::vector<double>& parameters) {
  if (type.empty()) return x;
  if (type == "Clip" && parameters.size() == 2) return c.clamped(x, parameters[0], parameters[1]);
  if (find_converter(type) == nullptr || parameters.size() > 2)
    throw UserError("the activation '{}' is not supported", type);
  Attributes attributes;
  for (size_t i = 0; i < parameters.size(); ++i) attributes[i == 0 ? "alpha" : "beta"] = parameters[i];
  return c.as(type, {x}, attributes);
}

ValueId fused_conv(Call& c) {
  const std::string type = c.find<std::string>("activation").value_or("");
  const auto parameters = c.find<std::vector<double>>("activation_params").value_or(std::vector<double>());
  const ValueId y = c.as("Conv", {c.input(0), c.input(1), c.optional_input(2)}, c.other_attributes());
  return activated(c, c.plus_input(y, 3), type, parameters);
}

ValueId fused_gemm(Call& c) {
  const std::string type = c.find<std::string>("activation").value_or("");
  std::vector<double> parameters;
  if (const auto alpha = c.find<double>("activation_alpha")) {
    parameters.push_back(*alpha);
    if (const auto beta = c.find<double>("activation_beta")) parameters.push_back(*beta);
  }
  return activated(c, c.as("Gemm", {c.input(0), c.input(1), c.optional_input(2)}, c.other_attributes()), type,
                   parameters);
}

constexpr Converter fused_table[] = {
    {"SimplifiedLayerNormalization",
     [](Call& c) { return c.as("RMSNormalization", c.inputs(), c.other_attributes()); }},
    {"com.microsoft.BiasGelu", biased<Fn::gelu>},
    {"com.microsoft.EmbedLayerNormalization", embed_norm},
    {"com.microsoft.FastGelu", biased<Fn::gelu_tanh>},
    {"com.microsoft.FusedConv", fused_conv},
    {"com.microsoft.FusedGemm", fused_gemm},
    {"com.microsoft.FusedMatMul", fused_matmul},
    {"com.microsoft.Gelu", biased<Fn::gelu>},
    {"com.microsoft.QuickGelu", quick_gelu},
    {"com.microsoft.SkipLayerNormalization", skip_norm<Norm::Kind::layer>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skip_norm<Norm::Kind::rms>},
};

}  // namespace

std::span<const Converter> fused_converters() { return fused_table; }

}  // namespace ridgeline::importer
