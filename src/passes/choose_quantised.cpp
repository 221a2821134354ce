#include "passes/choose_quantised.h"

#include <fmt/format.h>

#include <cmath>

#include "base/parallel.h"
#include "knobs/fitting_knobs.h"
#include "passes/hazards.h"
#include "passes/pack_weights.h"

namespace ridgeline::passes {
namespace {

/// The most products of a u8 and an i8 whose sum always fits 32 bits.
constexpr int64_t deepest_sum = ((int64_t{1} << 31) - 1) / (int64_t{255} * 128);

std::optional<Encoding> encoding_of(const Graph& graph, const Node& node, DType levels) {
  const auto scalar = [&](size_t index) -> std::optional<double> {
    const std::optional<Constant>& constant = graph[node.inputs[index]].constant;
    if (!constant || element_count(constant->shape()) != 1) return std::nullopt;
    return constant->load().real_at(0);
  };
  const auto step = scalar(1), zero = scalar(2);
  const bool broadcasts = graph[node.inputs[0]].shape != graph[node.outputs[0]].shape;
  if (!is_8_bit(levels) || is_float(levels) || broadcasts || !step || !zero ||
      !std::isnormal(static_cast<float>(*step)) || *step < 0) {
    return std::nullopt;
  }
  return Encoding{levels, static_cast<float>(*step), static_cast<int>(*zero)};
}

bool is_program(const Node& node, const Pointwise& program) {
  const auto* pointwise = std::get_if<Pointwise>(&node.op);
  return pointwise != nullptr && *pointwise == program;
}

/// Whether its output has only values that its input's levels can stand for. Zero always has a level.
bool keeps_levels(const Op& op) {
  const auto* pad = std::get_if<Pad>(&op);
  return is_view(op) || (pad != nullptr && pad->value == 0);
}

class Chooser {
 public:
  Chooser(const Graph& graph, const Target& target, const std::vector<InputScale>& scales, WideReport& report)
      : graph_(graph), target_(target), report_(report) {
    for (const InputScale& scale : scales) scales_[scale.node] = &scale;
  }

  std::map<ValueId, QuantisedChoice> run() {
    std::vector<Nominee> nominees;
    for (const Node& node : graph_.nodes) {
      if (const auto encoding = own_dequantise(graph_, node)) dequantised_[node.outputs[0]] = *encoding;
      if (keeps_levels(node.op) && dequantised_.contains(node.inputs[0])) {
        dequantised_[node.outputs[0]] = dequantised_[node.inputs[0]];
      }
      if (quantised_of(node.op) == nullptr || !computes_in_f32(graph_[node.outputs[0]].type)) continue;
      if (auto nominee = nominate(node)) nominees.push_back(*std::move(nominee));
    }
    parallel_for(nominees.size(), target_.threads(), [&](size_t i) {
      nominees[i].choice.weights = quantise_weights(nominees[i].weights, nominees[i].options);
    });
    std::map<ValueId, QuantisedChoice> choices;
    for (Nominee& nominee : nominees) {
      const QuantisedWeights& weights = *nominee.choice.weights;
      if (!weights.finite && nominee.is_asked) report_.add(*nominee.layer, "its weights are not finite");
      if (weights.finite && (nominee.is_asked || weights.exact))
        choices.emplace(nominee.layer->outputs[0], std::move(nominee.choice));
    }
    return choices;
  }

 private:
  /// A layer that only its weights can still rule out.
  struct Nominee {
    const Node* layer;
    bool is_asked;
    Constant weights;
    WeightOptions options;
    QuantisedChoice choice;
  };

  std::optional<Nominee> nominate(const Node& layer) {
    const Target::Asked asked = target_.asked_precision(layer.sources);
    const bool is_asked = is_8_bit(asked.precision) && target_.has(asked.precision);
    const auto own = dequantised_.find(layer.inputs[0]);
    const bool is_own = own != dequantised_.end();
    if (!is_own && std::holds_alternative<MatMul>(layer.op) && finds_own_scales(target_, layer.sources) &&
        quantisable_weights(graph_, layer))
      return std::nullopt;
    if (!is_asked && (!is_own || asked.by_name || !target_.on(knobs::fuse_qdq, layer))) return std::nullopt;
    const auto decline = [&](const std::string& reason) {
      if (is_asked) report_.add(layer, reason);
      return std::nullopt;
    };

    const std::optional<Constant> weights = quantisable_weights(graph_, layer);
    if (!weights)
      return decline(
          fmt::format("{} takes only layers with one set of constant weights", name_of(asked.precision)));
    if (target_.can.tensor_core_8_bits && !suits_tensor_cores(graph_, layer))
      return decline(
          "the GPU's 8-bit kernels take ungrouped layers of up to two dimensions, with a multiple of 4 "
          "inputs");
    const WeightMap map(weights->shape(), groups_of(layer));
    const bool fp8 = !is_own && asked.precision == Precision::fp8;
    if (!fp8 && map.depth > deepest_sum) return decline("its sums could overflow 32 bits");
    WeightOptions options{.groups = groups_of(layer),
                          .bits = target_.device.weight_bits,
                          .per_channel = target_.get(knobs::weight_scales, layer) == "channel",
                          .type = fp8 ? DType::f8 : DType::i8};
    Encoding input;
    if (is_own) {
      input = own->second;
      // Without VNNI, oneDNN halves the weights that meet a signed input.
      if (input.type == DType::i8 && options.bits < 8)
        return decline("this processor takes only unsigned inputs");
    } else {
      if (const Hazard hazard = hazard_of(layer); hazard != Hazard::none)
        return decline(explain(hazard, asked.precision));
      const auto found = scales_.find(layer.sources[0]);
      if (found == scales_.end()) return decline("the samples give its input no finite range");
      const InputScale& scale = *found->second;
      const auto fits = [&](const std::vector<float>& values) {
        return values.empty() || std::ssize(values) == map.inputs;
      };
      if (!fits(scale.factors)) return decline("its scales were measured for other channels");
      input = {fp8 ? DType::f8 : DType::u8, scale.step, scale.zero, scale.factors};
      if (target_.can.pads_with_zero_bits && scale.zero == middle_level)
        input.type = DType::i8, input.zero = 0;
      options.factors = scale.factors;
      if (fits(scale.means)) options.means = scale.means;
      if (options.groups <= 1) options.moments = target_.moments_of(layer, map.depth);
    }
    if (target_.can.pads_with_zero_bits && input.zero != 0 && has_padding(layer))
      return decline("the GPU pads with level 0, which does not stand for 0 in its input");
    return Nominee{&layer, is_asked, *weights, std::move(options), {std::move(input), std::nullopt, !is_own}};
  }

  /// Scales take care of the range, so the hazards are those of a type that has FP32's.
  Hazard hazard_of(const Node& layer) {
    if (hazards_.empty()) hazards_ = find_hazards(graph_, DType::bf16, false);
    return hazards_[layer.outputs[0]];
  }

  const Graph& graph_;
  const Target& target_;
  WideReport& report_;
  std::map<std::string_view, const InputScale*> scales_;
  /// The floats that the model makes of 8-bit levels, and their views and paddings.
  std::map<ValueId, Encoding> dequantised_;
  std::vector<Hazard> hazards_;
};

}  // namespace

std::optional<Encoding> own_quantise(const Graph& graph, const Node& node) {
  if (node.inputs.size() != 3 || !std::holds_alternative<Pointwise>(node.op)) return std::nullopt;
  const DType from = graph[node.inputs[0]].type, to = graph[node.outputs[0]].type;
  return is_program(node, Pointwise::quantise(from, to)) ? encoding_of(graph, node, to) : std::nullopt;
}

std::optional<Encoding> own_dequantise(const Graph& graph, const Node& node) {
  if (node.inputs.size() != 3 || !std::holds_alternative<Pointwise>(node.op)) return std::nullopt;
  const DType from = graph[node.inputs[0]].type, to = graph[node.outputs[0]].type;
  return is_program(node, Pointwise::dequantise(from, to)) ? encoding_of(graph, node, from) : std::nullopt;
}

std::map<ValueId, QuantisedChoice> choose_quantised(const Graph& graph, const Target& target,
                                                    const std::vector<InputScale>& scales,
                                                    WideReport& report) {
  return Chooser(graph, target, scales, report).run();
}

}  // namespace ridgeline::passes
