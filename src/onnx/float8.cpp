#include "onnx/float8.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/error.h"

namespace ridgeline::importer {
namespace {

constexpr Float8Format float8_formats[]{{onnx::TensorProto::FLOAT8E4M3FN, 3, 7, 448, false, true},
                                        {onnx::TensorProto::FLOAT8E4M3FNUZ, 3, 8, 240, false, false},
                                        {onnx::TensorProto::FLOAT8E5M2, 2, 15, 57344, true, true},
                                        {onnx::TensorProto::FLOAT8E5M2FNUZ, 2, 16, 57344, false, false}};

/// Their results have the type of their first input.
constexpr std::string_view float8_movers[]{"Concat",   "Expand",  "Flatten",   "Gather",
                                           "Identity", "Pad",     "Reshape",   "Slice",
                                           "Split",    "Squeeze", "Transpose", "Unsqueeze"};
constexpr std::string_view float8_readers[]{"Cast", "CastLike", "DequantizeLinear", "Shape", "Size"};

double value_of_bits(const Float8Format& format, int bits) {
  if (!format.has_negative_zero && bits == 0x80) return NAN;
  const int unit = 1 << format.fraction_bits, exponent = bits % 0x80 / unit, fraction = bits % unit;
  double size = std::ldexp(exponent == 0 ? fraction : unit + fraction,
                           std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (size > format.largest) size = format.has_infinity && fraction == 0 ? INFINITY : NAN;
  return bits < 0x80 ? size : -size;
}

/// Ends `made` with the rounding of its instruction `x`. Every step but the `round` is exact.
Pointwise with_rounding(Pointwise made, int64_t x, const Float8Format& format, bool saturates) {
  const DType type = made.program[x].type;
  const auto number = [&](double value) { return made.constant(value, type); };
  if (saturates) {
    x = made.call(Fn::min, {x, number(format.largest)});
    x = made.call(Fn::max, {x, number(-format.largest)});
  }
  // Bisection finds the power of two below the value, or else the least normal number.
  const int64_t size = made.call(Fn::abs, {x});
  int64_t power = number(std::ldexp(1, 1 - format.bias));
  for (int stride = 64 >> format.fraction_bits; stride > 0; stride /= 2) {
    const int64_t higher = made.call(Fn::mul, {power, number(std::ldexp(1, stride))});
    power = made.call(Fn::select, {made.call(Fn::less, {size, higher}), power, higher});
  }
  const int64_t step = made.call(Fn::mul, {power, number(std::ldexp(1, -format.fraction_bits))});
  x = made.call(Fn::mul, {made.call(Fn::round, {made.call(Fn::div, {x, step})}), step});
  if (!saturates) {
    int64_t past = made.call(Fn::mul, {x, number(INFINITY)});
    // A program with a NaN among its constants would not equal itself.
    if (!format.has_infinity) past = made.call(Fn::mul, {past, number(0)});
    const int64_t rounded_size = made.call(Fn::abs, {x});
    x = made.call(Fn::select, {made.call(Fn::less, {number(format.largest), rounded_size}), past, x});
  }
  if (!format.has_negative_zero) x = made.call(Fn::add, {x, number(0)});
  made.results = {made.convert(x, DType::f16)};
  return made;
}

void set_integer(onnx::NodeProto& node, const std::string& name, int value) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(value);
}

/// Follows 8-bit floats from where they are made, through nodes that may be in any order.
class Float8Tracer {
 public:
  Float8Tracer(const onnx::GraphProto& graph, const std::vector<onnx::NodeProto*>& nodes) {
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
    if (float8_format(code) != nullptr && !name.empty() && codes_.emplace(name, code).second)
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
    } else if (std::ranges::count(float8_readers, type) > 0) {
      return;
    } else if (std::ranges::count(float8_movers, type) == 0) {
      throw UserError(
          "node '{}' ({}) cannot read '{}', which holds 8-bit floats. Cast or dequantise it first",
          node.name(), type, name);
    }
    add_outputs(node, code);
  }

  void check_outputs(const onnx::GraphProto& graph) const {
    for (const onnx::ValueInfoProto& output : graph.output()) {
      if (const auto found = codes_.find(output.name()); found != codes_.end()) {
        throw UserError(
            "output '{}' is {}, but 8-bit floats cannot leave a graph. Cast or dequantise it first",
            output.name(), onnx::TensorProto::DataType_Name(found->second));
      }
    }
  }

  std::map<std::string, int> codes_;
  std::vector<std::string> pending_;
};

}  // namespace

Tensor Float8Format::decoded(const Tensor& bytes) const {
  std::array<Half, 256> values;
  for (int bits = 0; bits < 256; ++bits) values[bits] = Half(static_cast<float>(value_of_bits(*this, bits)));
  Tensor result(DType::f16, bytes.shape());
  std::ranges::transform(bytes.elements<uint8_t>(), result.elements<Half>().begin(),
                         [&](uint8_t bits) { return values[bits]; });
  return result;
}

Pointwise Float8Format::cast(DType from, bool saturates) const {
  Pointwise made;
  const int64_t x = made.input(0, from),
                wide = from == DType::f32 || from == DType::f64 ? x : made.convert(x, DType::f32);
  return with_rounding(std::move(made), wide, *this, saturates);
}

Pointwise Float8Format::quantise(DType from, bool saturates) const {
  Pointwise made;
  const int64_t steps = made.call(Fn::div, {made.input(0, from), made.input(1, DType::f32)});
  const int64_t shifted = made.call(Fn::add, {steps, made.input(2, DType::f32)});
  return with_rounding(std::move(made), shifted, *this, saturates);
}

const Float8Format* float8_format(int64_t code) {
  const auto* found = std::ranges::find(float8_formats, code, &Float8Format::code);
  return found != std::end(float8_formats) ? found : nullptr;
}

void name_float8_types(const onnx::GraphProto& graph, const std::vector<onnx::NodeProto*>& nodes) {
  const Float8Tracer traced(graph, nodes);
}

}  // namespace ridgeline::importer
