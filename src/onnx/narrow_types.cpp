#include "onnx/narrow_types.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "onnx/float8.h"

namespace ridgeline::importer {
namespace {

constexpr NarrowInteger narrow_integers[]{{onnx::TensorProto::INT4, 4, DType::i8},
                                          {onnx::TensorProto::UINT4, 4, DType::u8},
                                          {onnx::TensorProto::INT2, 2, DType::i8},
                                          {onnx::TensorProto::UINT2, 2, DType::u8}};

/// Their results have the type of their first input.
constexpr std::string_view narrow_movers[]{"Concat",   "Expand",  "Flatten",   "Gather",
                                           "Identity", "Pad",     "Reshape",   "Slice",
                                           "Split",    "Squeeze", "Transpose", "Unsqueeze"};
constexpr std::string_view narrow_readers[]{"Cast", "CastLike", "DequantizeLinear", "Shape", "Size"};

void set_integer(onnx::NodeProto& node, const std::string& name, int value) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(value);
}

/// Follows narrow tensors from where they are made, through nodes that may be in any order.
class NarrowTracer {
 public:
  NarrowTracer(const onnx::GraphProto& graph, const std::vector<onnx::NodeProto*>& nodes) {
    add_initializers(graph);
    for (const onnx::NodeProto* node : nodes) {
      for (const onnx::AttributeProto& attribute : node->attribute()) {
        add_initializers(attribute.g());
        if (attribute.name() == "value") add_outputs(*node, attribute.t().data_type());
        if (attribute.name() == "to" || attribute.name() == "output_dtype") add_outputs(*node, attribute.i());
      }
    }
    if (pending_.empty()) return;
    std::multimap<std::string, onnx::NodeProto*> readers;
    for (onnx::NodeProto* node : nodes) {
      for (const std::string& name : node->input()) readers.emplace(name, node);
    }
    while (!pending_.empty()) {
      const std::string name = std::move(pending_.back());
      pending_.pop_back();
      for (auto [reader, end] = readers.equal_range(name); reader != end; ++reader)
        read(*reader->second, name);
    }
    for (const onnx::NodeProto* node : nodes) {
      for (const onnx::AttributeProto& attribute : node->attribute()) check_outputs(attribute.g());
    }
    check_outputs(graph);
  }

 private:
  void add(const std::string& name, int64_t code) {
    if ((float8_format(code) != nullptr || narrow_integer(code) != nullptr) && !name.empty() &&
        codes_.emplace(name, code).second)
      pending_.push_back(name);
  }
  void add_initializers(const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializer()) add(tensor.name(), tensor.data_type());
  }
  void add_outputs(const onnx::NodeProto& node, int64_t code) {
    for (const std::string& name : node.output()) add(name, code);
  }

  void read(onnx::NodeProto& node, const std::string& name) {
    const int code = codes_.at(name);
    const std::string type = node.op_type();
    const auto is_input = [&](int index) { return index < node.input_size() && node.input(index) == name; };
    if (type == "CastLike" && is_input(1)) {
      node.set_op_type("Cast");
      node.mutable_input()->RemoveLast();
      set_integer(node, "to", code);
    } else if (type == "QuantizeLinear" && is_input(2)) {
      const auto named =
          std::ranges::find(*node.mutable_attribute(), "output_dtype", &onnx::AttributeProto::name);
      if (named == node.mutable_attribute()->end()) {
        set_integer(node, "output_dtype", code);
      } else if (named->i() == 0) {
        named->set_i(code);
      } else if (named->i() != code) {
        throw UserError("node '{}' has an output_dtype that is not the type of its zero point '{}'",
                        node.name(), name);
      }
    } else if (type == "GatherBlockQuantized" && narrow_integer(code) != nullptr) {
      if (is_input(0)) set_integer(node, std::string(unpacked_table), 1);
      return;
    } else if (std::ranges::count(narrow_readers, type) > 0) {
      return;
    } else if (std::ranges::count(narrow_movers, type) == 0) {
      throw UserError("node '{}' ({}) cannot read '{}', which holds {}. Cast or dequantise it first",
                      node.name(), type, name, onnx::TensorProto::DataType_Name(code));
    }
    add_outputs(node, code);
  }

  void check_outputs(const onnx::GraphProto& graph) const {
    for (const onnx::ValueInfoProto& output : graph.output()) {
      if (const auto found = codes_.find(output.name()); found != codes_.end()) {
        throw UserError("output '{}' is {}, which cannot leave a graph. Cast or dequantise it first",
                        output.name(), onnx::TensorProto::DataType_Name(found->second));
      }
    }
  }

  std::map<std::string, int> codes_;
  std::vector<std::string> pending_;
};

}  // namespace

Tensor NarrowInteger::unpacked(std::span<const uint8_t> bytes, const Shape& shape) const {
  Tensor levels(type, shape);
  const std::span<uint8_t> to = levels.elements<uint8_t>();
  const int mask = (1 << bits) - 1, sign = -lowest();
  for (size_t i = 0; i < to.size(); ++i) to[i] = ((bytes[i * bits / 8] >> i * bits % 8 & mask) ^ sign) - sign;
  return levels;
}

const NarrowInteger* narrow_integer(int64_t code) {
  const auto* found = std::ranges::find(narrow_integers, code, &NarrowInteger::code);
  return found != std::end(narrow_integers) ? found : nullptr;
}

void name_narrow_types(const onnx::GraphProto& graph, const std::vector<onnx::NodeProto*>& nodes) {
  const NarrowTracer traced(graph, nodes);
}

}  // namespace ridgeline::importer
