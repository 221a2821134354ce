#include <algorithm>
#include <set>

#include "base/error.h"
#include "check.h"
#include "ops/fusions/fused_norm.h"
#include "ops/infer.h"

namespace ridgeline::test {
namespace {

/// Whether one stride steps through dimensions `begin` to `end`.
bool merges(const Shape& shape, const Shape& strides, size_t begin, size_t end) {
  std::optional<int64_t> next;
  for (size_t i = end; i-- > begin;) {
    if (shape[i] == 1) continue;
    if (next && strides[i] != *next) return false;
    next = strides[i] * shape[i];
  }
  return true;
}

bool is_unit(const Value& value, size_t axis) {
  return value.shape[axis] == 1 || value.layout.strides[axis] == 1;
}
bool is_plain(const Value& value) { return is_row_major(value.shape, value.layout); }
bool has_pixels(const Value& value) { return pixel_stride_of(value.shape, value.layout).has_value(); }

class Checker {
 public:
  Checker(const Graph& graph, const DeviceInfo& device)
      : graph_(graph), device_(device), written_(graph.values.size()), used_(graph.values.size()) {}

  std::vector<std::string> run(const Graph& original) {
    for (const Port& port : graph_.inputs) written_[port.value] = used_[port.value] = true;
    std::set<std::string> names;
    for (const Node& node : graph_.nodes) {
      where_ = node.name;
      expect(!node.name.empty() && names.insert(node.name).second, "has a unique name");
      expect(!node.sources.empty() && !node.sources[0].empty(), "has a source");
      check_operands(node);
      std::visit([&](const auto& op) { check(node, op); },
                 FusedNorm::of(node.op) ? main_of(node.op) : node.op);
    }
    check_ports(graph_.inputs, original.inputs, original);
    check_ports(graph_.outputs, original.outputs, original);
    for (size_t id = 0; id < used_.size(); ++id) {
      where_ = "value " + std::to_string(id);
      const Value& value = graph_.values[id];
      expect(used_[id], "is used");
      expect(!value.constant || (is_plain(value) && value.constant->type() == value.type &&
                                 value.constant->shape() == value.shape),
             "is row-major and described truly, if constant");
    }
    return broken_;
  }

 private:
  void expect(bool holds, const std::string& rule) {
    if (!holds) broken_.push_back(where_ + ": " + rule);
  }

  void check_ports(const std::vector<Port>& ports, const std::vector<Port>& before, const Graph& original) {
    where_ = "ports";
    expect(ports.size() == before.size(), "are all there");
    for (size_t i = 0; i < std::min(ports.size(), before.size()); ++i) {
      const Value& value = graph_[ports[i].value];
      used_[ports[i].value] = true;
      expect(ports[i].name == before[i].name && TensorType(value) == TensorType(original[before[i].value]),
             "keep their name, type and shape");
      expect(is_plain(value) && value.layout.block == 0, "are row-major");
      expect(written_[ports[i].value] || value.constant, "are written");
    }
  }

  void check_operands(const Node& node) {
    const bool takes_blocks =
        std::holds_alternative<Conv>(node.op) || std::holds_alternative<Pool>(node.op) ||
        std::holds_alternative<Pointwise>(node.op) || std::holds_alternative<Reduce>(node.op) ||
        std::holds_alternative<Resize>(node.op) || std::holds_alternative<GroupNorm>(node.op);
    const auto check_block = [&](const Value& value) {
      expect(value.layout.block == 0 || (takes_blocks && value.layout.block == device_.channel_block &&
                                         value.shape[1] % value.layout.block == 0 &&
                                         value.shape.size() == graph_[node.outputs[0]].shape.size()),
             "has blocked channels only where allowed");
    };
    std::vector<std::optional<TensorType>> types;
    for (const ValueId id : node.inputs) {
      types.push_back(id == no_value ? std::nullopt : std::optional<TensorType>(graph_[id]));
      if (id == no_value) continue;
      expect(written_[id] || graph_[id].constant, "comes after what it reads");
      used_[id] = true;
      check_block(graph_[id]);
    }
    const std::vector<TensorType> inferred = infer_outputs(node.op, types);
    expect(inferred.size() == node.outputs.size(), "has its operator's outputs");
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId id = node.outputs[i];
      const Value& value = graph_[id];
      expect(!written_[id] && !value.constant, "writes a new value");
      written_[id] = true;
      expect(value.shape == inferred[i].shape && element_count(value.shape) > 0,
             "has the right shape, not empty");
      expect(value.type == inferred[i].type ||
                 (!is_view(node.op) && computes_in_f32(value.type) && computes_in_f32(inferred[i].type)),
             "has a type that it can write");
      check_block(value);
      const ValueId storage = graph_.storage_of(id);
      if (is_view(node.op)) {
        expect(storage == graph_.storage_of(node.inputs[0]) && !graph_[storage].constant,
               "views its input's storage");
      } else {
        expect(storage == id || !written_[storage],
               "writes its own memory, or that of a later concatenation");
        expect(is_dense(value.shape, value.layout) || (storage != id && device_.kind == DeviceKind::cuda),
               "writes densely");
      }
      const Reach reach = reach_of(value.shape, {value.layout.strides, value.layout.block});
      expect(
          value.offset + reach.begin >= 0 && value.offset + reach.end <= element_count(graph_[storage].shape),
          "stays within its storage");
    }
  }

  /// `wide` is the input that is f32.
  void check_one_type(const Node& node, size_t wide) {
    const DType type = graph_[node.outputs[0]].type;
    if (!computes_in_f32(type) || is_8_bit(node.precision)) return;
    expect(type == storage_type(node.precision), "stores its precision's type");
    expect(std::ranges::count(device_.precisions, node.precision) == 1, "has a precision of the device");
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == no_value) continue;
      expect(graph_[node.inputs[i]].type == (i == wide ? DType::f32 : type), "has operands of one type");
    }
  }

  void check(const Node& node, const Conv&) {
    check_one_type(node, Conv::bias);
    const Value& x = graph_[node.inputs[Conv::x]];
    const Value& y = graph_[node.outputs[0]];
    const int64_t block = y.layout.block;
    if (block != 0) {
      expect(x.layout.block == block || (x.shape[1] < block && is_dense(x.shape, x.layout)), "reads blocks");
    } else {
      expect((is_plain(x) && is_plain(y)) || (has_pixels(x) && has_pixels(y)),
             "reads the layout that it writes");
    }
    if (const ValueId id = node.input(Conv::residual); id != no_value) {
      expect(same_places(y.shape,
                         is_dense(y.shape, y.layout) ? y.layout : BasicLayout<Sizes>::channels_last(y.shape),
                         graph_[id].layout),
             "has its residual laid out like its output");
    }
  }

  void check(const Node& node, const MatMul&) {
    check_one_type(node, MatMul::bias);
    const Value& y = graph_[node.outputs[0]];
    expect(is_plain(y), "writes row-major");
    if (const ValueId id = node.input(MatMul::residual); id != no_value)
      expect(is_plain(graph_[id]), "has a row-major residual");
    for (const size_t side : {MatMul::a, MatMul::b}) {
      const Value& value = graph_[node.inputs[side]];
      const size_t rank = value.shape.size();
      expect(is_unit(value, rank - 1) || is_unit(value, rank - 2), "has a unit stride in each operand");
      if (graph_[node.inputs[MatMul::b]].shape.size() == 2) {
        expect(merges(value.shape, value.layout.strides, 0, rank - 1), "has rows that merge");
      } else if (!value.constant) {
        expect(merges(y.shape, broadcast_strides(value.shape, value.layout.strides, y.shape), 0,
                      y.shape.size() - 2),
               "has batch dimensions that merge");
      }
    }
  }

  void check(const Node& node, const Attention&) {
    check_one_type(node, Attention::mask);
    for (const ValueId id : {node.inputs[0], node.inputs[1], node.inputs[2], node.outputs[0]}) {
      expect(is_unit(graph_[id], 3), "has unit strides last");
    }
  }

  void check(const Node& node, const Norm&) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == no_value) continue;
      const Value& value = graph_[node.inputs[i]];
      expect(is_plain(value), "reads row-major");
      if (i == Norm::scale || i == Norm::bias) expect(size_of(value.type) >= 4, "has a wide scale and bias");
    }
    for (const ValueId id : node.outputs) expect(is_plain(graph_[id]), "writes row-major");
  }

  void check(const Node& node, const Softmax& softmax) {
    const Value& x = graph_[node.inputs[0]];
    expect(is_unit(x, softmax.axis) && same_places(x.shape, x.layout, graph_[node.outputs[0]].layout),
           "runs along a unit stride, in one layout");
  }

  void check(const Node& node, const Pool&) {
    const Value& x = graph_[node.inputs[0]];
    const Value& y = graph_[node.outputs[0]];
    expect(is_dense(x.shape, x.layout) || (has_pixels(x) && device_.kind == DeviceKind::cuda),
           "reads densely");
    expect((!is_plain(x) && !is_channels_last(x.shape, x.layout)) || (is_plain(x) && is_plain(y)) ||
               (has_pixels(x) && has_pixels(y)) ||
               (is_channels_last(x.shape, x.layout) && is_channels_last(y.shape, y.layout)),
           "keeps its input's order");
  }

  void check(const Node& node, const Concat& concat) {
    const Value& whole = graph_[node.outputs[0]];
    int64_t offset = whole.offset;
    for (const ValueId id : concat.in_place ? node.inputs : std::vector<ValueId>()) {
      const Value& part = graph_[id];
      expect(part.storage == graph_.storage_of(node.outputs[0]) && part.offset == offset &&
                 same_places(part.shape, part.layout, whole.layout),
             "finds each part in its place");
      offset += part.shape[concat.axis] * whole.layout.strides[concat.axis];
    }
  }

  void check(const Node&, const auto&) {}

  const Graph& graph_;
  const DeviceInfo& device_;
  std::vector<bool> written_;
  std::vector<bool> used_;
  std::string where_;
  std::vector<std::string> broken_;
};

}  // namespace

std::vector<std::string> broken_rules(const Graph& graph, const Graph& original, const DeviceInfo& device) {
  try {
    return Checker(graph, device).run(original);
  } catch (const Error& error) {
    return {error.what()};
  }
}

}  // namespace ridgeline::test
