#pragma once

#include <map>
#include <set>

#include "base/device_info.h"
#include "ir/findings.h"
#include "ir/graph.h"
#include "knobs/graph_knobs.h"

namespace ridgeline::passes {

/// What the graph is being lowered for. It refers to its arguments.
struct Target {
  Target(const Route& route, const DeviceInfo& device, const Findings& findings = {});

  const Route& route;
  const DeviceInfo& device;
  const Abilities& can = device.abilities;
  /// The main ONNX nodes, and those fused into them, of the layers that the error budget leaves out.
  std::set<std::string> spared;

  bool has(Precision precision) const;
  /// How many a pass may work on.
  int threads() const;
  bool on(const Knob& knob, const Node& node) const { return route.on(knob, node.sources); }
  /// The route's value, unless its error budget chose another for that layer.
  std::string_view get(const Knob& knob, Route::Layer layer) const;
  std::string_view get(const Knob& knob, const Node& node) const { return get(knob, node.sources); }

  struct Asked {
    Precision precision;
    /// Whether a setting with a glob names the layer.
    bool by_name;

    bool operator==(const Asked&) const = default;
  };
  /// The precision that the route asks of a layer. Where globs name several of its nodes the widest wins, so
  /// that fusion never narrows a node that the user keeps wide. A spared layer is asked for its fallback.
  Asked asked_precision(Route::Layer layer) const;
  /// Whether fusing them would lose nothing that the route asks of the precision of either.
  bool asks_alike(const Node& one, const Node& other) const {
    return asked_precision(one.sources) == asked_precision(other.sources);
  }
  /// The float precision of a layer whose type in the model is `type`, unless its values rule that out.
  Precision precision(Route::Layer layer, DType type) const;
  /// The largest mask value that hides its key, whatever the scores, in attention whose type is `type`.
  double hiding_mask(Route::Layer layer, DType type) const;

  /// The bits that are asked of a layer's weights apart from its arithmetic, if any are.
  std::optional<int64_t> weight_bits(Route::Layer layer) const;
  /// How many such weights of one output share a step. Nothing if all do.
  std::optional<int64_t> weight_group(Route::Layer layer, int64_t bits) const;
  /// Those by which the layer's weights are to be rounded, if they have that many inputs. Else null.
  std::shared_ptr<const InputMoments> moments_of(const Node& node, int64_t depth) const;

 private:
  /// By ONNX node.
  std::multimap<std::string, const LayerSetting*> forms_;
  std::map<std::string, const InputMoments*> moments_;
};

constexpr bool is_16_bit(Precision precision) {
  return precision == Precision::fp16 || precision == Precision::bf16;
}

/// The precision that stores `type`.
constexpr Precision precision_of(DType type) {
  if (type == DType::f16) return Precision::fp16;
  return type == DType::bf16 ? Precision::bf16 : Precision::fp32;
}

}  // namespace ridgeline::passes
