#include "ops/infer.h"

#include <algorithm>
#include <cmath>

#include "ops/checks.h"

namespace ridgeline {
namespace ops {
namespace {

/// Far past any memory, yet small enough that sums of sizes, byte counts and strides cannot overflow.
constexpr int64_t max_elements = int64_t{1} << 48;
/// For the kernels, strides, dilations and pads of windows, so that the product of two cannot overflow.
constexpr int64_t max_window = (int64_t{1} << 31) - 1;

void check_size(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) throw UserError("shape {} has a negative size", shape_text(shape));
    if (size > max_elements / count) throw UserError("shape {} has too many elements", shape_text(shape));
    count *= std::max<int64_t>(size, 1);
  }
}

void check_list(const char* what, const Shape& values, size_t count, int64_t least, int64_t most) {
  require(values.size() == count, "{} has {} entries, but needs {}", what, values.size(), count);
  for (const int64_t value : values) {
    require(value >= least && value <= most, "{} has {}, but must lie between {} and {}", what, value, least,
            most);
  }
}

void check_axis(int64_t axis, const Shape& shape) {
  require(axis >= 0 && axis < std::ssize(shape), "shape {} has no axis {}", shape_text(shape), axis);
}

void check_float(const char* what, const TensorType& input) {
  require(is_float(input.type), "{} is {}, but must be a float", what, name_of(input.type));
}

void check_number(const TensorType& input) {
  require(input.type != DType::boolean, "the input is bool, but must be a number");
}

void check_type(const char* what, const TensorType& input, DType type) {
  require(can_mix(input.type, type), "{} is {}, but the first input is {}", what, name_of(input.type),
          name_of(type));
}

void check_broadcast(const char* what, const Shape& shape, const Shape& target) {
  require(broadcast_shapes(shape, target) == target, "{} has shape {}, which does not broadcast to {}", what,
          shape_text(shape), shape_text(target));
}

/// An optional input, which if present must be like `wanted`.
void check_like(const char* what, const TensorType* input, const TensorType& wanted) {
  if (input == nullptr) return;
  check_type(what, *input, wanted.type);
  require(input->shape == wanted.shape, "{} has shape {}, but needs {}", what, shape_text(input->shape),
          shape_text(wanted.shape));
}

void check_activation(const Activation& activation, DType type) {
  using Kind = Activation::Kind;
  if (is_float(type) || activation.kind == Kind::none || activation.kind == Kind::relu) return;
  require(activation.kind == Kind::clip && std::abs(activation.alpha) < 0x1p63 &&
              std::abs(activation.beta) < 0x1p63,
          "activation {} does not fit {}", name_of(activation.kind), name_of(type));
}

void check_image(const TensorType& x) {
  require(x.shape.size() >= 3 && x.shape.size() <= 5,
          "the input has shape {}, but needs a batch, channels and one to three spatial dimensions",
          shape_text(x.shape));
}

/// The shape that `kernel` leaves of `x` when it slides as a Conv or Pool says.
template <class Window>
Shape slide(const Window& op, const Shape& x, const Shape& kernel, bool ceil_mode) {
  const size_t spatial = x.size() - 2;
  check_list("the kernel", kernel, spatial, 1, max_window);
  check_list("strides", op.strides, spatial, 1, max_window);
  check_list("dilations", op.dilations, spatial, 1, max_window);
  check_list("pads_begin", op.pads_begin, spatial, 0, max_window);
  check_list("pads_end", op.pads_end, spatial, 0, max_window);
  Shape shape = x;
  for (size_t i = 0; i < spatial; ++i) {
    const int64_t extent = (kernel[i] - 1) * op.dilations[i] + 1;
    const int64_t padded = x[i + 2] + op.pads_begin[i] + op.pads_end[i];
    const int64_t room = padded - extent + (ceil_mode ? op.strides[i] - 1 : 0);
    require(room >= 0, "the window spans {} elements, but axis {} of input {} has only {} with its padding",
            extent, i + 2, shape_text(x), padded);
    int64_t& size = shape[i + 2];
    size = room / op.strides[i] + 1;
    // No window starts in the end padding.
    if (ceil_mode && (size - 1) * op.strides[i] >= x[i + 2] + op.pads_begin[i]) --size;
  }
  return shape;
}

class Inference {
 public:
  using Outputs = std::vector<TensorType>;

  explicit Inference(const OptionalTypes& inputs) : inputs_(inputs) {}

  Outputs operator()(const Pointwise& op) const { return infer_pointwise(op, inputs_); }
  Outputs operator()(const Recurrent& op) const { return infer_recurrent(op, inputs_); }

  Outputs operator()(const Conv& op) const {
    if (optional(Conv::scales) != nullptr) return infer_quantised(op, inputs_);
    const TensorType& x = first_of(2, 4);
    const TensorType& w = *inputs_[Conv::w];
    check_float("the input", x);
    check_type("the weight", w, x.type);
    check_image(x);
    require(w.shape.size() == x.shape.size(), "weight {} and input {} differ in rank", shape_text(w.shape),
            shape_text(x.shape));
    require(op.groups >= 1 && op.groups <= max_window && w.shape[0] % op.groups == 0 &&
                x.shape[1] % op.groups == 0 && x.shape[1] / op.groups == w.shape[1],
            "the channels of weight {} do not fit input {} in {} group(s)", shape_text(w.shape),
            shape_text(x.shape), op.groups);
    TensorType output{x.type, slide(op, x.shape, Shape(w.shape.begin() + 2, w.shape.end()), false)};
    output.shape[1] = w.shape[0];
    check_like("the bias", optional(Conv::bias), {x.type, {w.shape[0]}});
    check_like("the residual", optional(Conv::residual), output);
    return {output};
  }

  Outputs operator()(const DepthwiseBlock& op) const {
    first_of(2, 6);
    OptionalTypes own = inputs_;
    own.resize(DepthwiseBlock::expansion_bias + 1);
    if (const auto& weights = own[DepthwiseBlock::expansion_w]) {
      require(weights->shape.size() == 4 && is_1x1(plain_1x1({}), weights->shape),
              "its expansion is not 1x1");
      own[0] = infer_outputs(plain_1x1(op.expansion), {own[0], own[DepthwiseBlock::expansion_w],
                                                       own[DepthwiseBlock::expansion_bias]})[0];
    }
    own.resize(DepthwiseBlock::expansion_w);
    Outputs outputs = infer_outputs(op.conv, own);
    const Shape shape = outputs[0].shape;
    require(shape.size() == 4 && shape[1] == op.conv.groups && own[0]->shape[1] == op.conv.groups,
            "its convolution is not depthwise in two dimensions");
    if (op.keep_means) outputs.push_back({outputs[0].type, {shape[0], shape[1], 1, 1}});
    return outputs;
  }

  Outputs operator()(const GatedConv& op) const {
    const TensorType& x = first_of(2, 5);
    require(optional(GatedConv::gate) != nullptr, "the gate is missing");
    Outputs outputs = infer_outputs(plain_1x1(op.activation), {inputs_.begin(), inputs_.end() - 1});
    check_like("the weight", optional(GatedConv::w), {x.type, {outputs[0].shape[1], x.shape[1], 1, 1}});
    check_like("the gate", optional(GatedConv::gate), {x.type, {x.shape[0], x.shape[1], 1, 1}});
    return outputs;
  }

  Outputs operator()(const MatMul& op) const {
    if (optional(MatMul::scales) != nullptr) return infer_quantised(op, inputs_);
    const TensorType& a = first_of(2, 4);
    const TensorType& b = *inputs_[MatMul::b];
    check_number(a);
    check_type("the second input", b, a.type);
    check_activation(op.activation, a.type);
    std::optional<Shape> shape;
    if (a.shape.size() >= 2 && b.shape.size() >= 2 && a.shape.back() == b.shape.end()[-2]) {
      shape = broadcast_shapes({a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
    }
    require(shape.has_value(), "matrices of shapes {} and {} cannot be multiplied", shape_text(a.shape),
            shape_text(b.shape));
    shape->push_back(a.shape.end()[-2]);
    shape->push_back(b.shape.back());
    check_like("the bias", optional(MatMul::bias), {a.type, {b.shape.back()}});
    if (const TensorType* residual = optional(MatMul::residual)) {
      check_type("the residual", *residual, a.type);
      check_broadcast("the residual", residual->shape, *shape);
    }
    return {{a.type, *shape}};
  }

  Outputs operator()(const Attention& op) const {
    const TensorType& query = first_of(3, 4);
    const Shape& q = query.shape;
    const Shape& k = inputs_[Attention::k]->shape;
    const Shape& v = inputs_[Attention::v]->shape;
    check_float("the query", query);
    require(std::isfinite(op.scale), "the scale is {}, but must be finite", op.scale);
    require(q.size() == 4 && k.size() == 4 && v.size() == 4,
            "query {}, key {} and value {} must each have four dimensions", shape_text(q), shape_text(k),
            shape_text(v));
    check_like("the key", optional(Attention::k), {query.type, {q[0], q[1], k[2], q[3]}});
    check_like("the value", optional(Attention::v), {query.type, {q[0], q[1], k[2], v[3]}});
    if (const TensorType* mask = optional(Attention::mask)) {
      check_float("the mask", *mask);
      check_broadcast("the mask", mask->shape, {q[0], q[1], q[2], k[2]});
    }
    return {{query.type, {q[0], q[1], q[2], v[3]}}};
  }

  Outputs operator()(const Norm& op) const {
    const TensorType& x = first_of(1, 4);
    check_float("the input", x);
    check_axis(op.axis, x.shape);
    require(op.epsilon >= 0, "epsilon is {}, but must be 0 or more", op.epsilon);
    const TensorType row{x.type, {x.shape.begin() + op.axis, x.shape.end()}};
    check_like("the scale", optional(Norm::scale), row);
    check_like("the bias", optional(Norm::bias), row);
    check_like("the residual", optional(Norm::residual), x);
    require(!op.keep_sum || optional(Norm::residual) != nullptr, "keep_sum needs a residual");
    return Outputs(op.keep_sum ? 2 : 1, x);
  }

  Outputs operator()(const Softmax& op) const {
    const TensorType& x = first_of(1, 1);
    check_float("the input", x);
    check_axis(op.axis, x.shape);
    return {x};
  }

  Outputs operator()(const Reduce& op) const {
    using Kind = Reduce::Kind;
    TensorType output = first_of(1, 1);
    if (op.kind == Kind::sum || op.kind == Kind::mean || op.kind == Kind::prod) check_number(output);
    for (size_t i = 0; i < op.axes.size(); ++i) {
      check_axis(op.axes[i], output.shape);
      require(i == 0 || op.axes[i - 1] < op.axes[i], "the axes must ascend, and none may repeat");
    }
    if (op.kind == Kind::arg_max || op.kind == Kind::arg_min) {
      require(op.axes.size() == 1, "{} takes one axis, not {}", name_of(op.kind), op.axes.size());
      require(output.shape[op.axes[0]] > 0, "{} has no answer for an empty axis", name_of(op.kind));
      output.type = DType::i64;
    }
    for (const int64_t axis : op.axes) output.shape[axis] = 1;
    return {output};
  }

  Outputs operator()(const Pool& op) const {
    const TensorType& x = first_of(1, 1);
    const bool small_integer = x.type != DType::boolean && size_of(x.type) <= 4;
    if (op.kind == Pool::Kind::average || !small_integer) check_float("the input", x);
    check_image(x);
    return {{x.type, slide(op, x.shape, op.kernel, op.ceil_mode)}};
  }

  Outputs operator()(const Resize& op) const {
    const TensorType& x = first_of(1, 1);
    if (op.mode != Resize::Mode::nearest) check_float("the input of a linear or cubic resize", x);
    check_list("sizes", op.sizes, x.shape.size(), 0, max_elements);
    require(op.scales.size() == x.shape.size(), "scales has {} entries, but needs {}", op.scales.size(),
            x.shape.size());
    require(std::isfinite(op.cubic_a), "the cubic coefficient is {}, but must be finite", op.cubic_a);
    for (size_t i = 0; i < x.shape.size(); ++i) {
      // A size is the scaled one, rounded either way.
      const double scaled = op.scales[i] * x.shape[i];
      require(op.sizes[i] == 0 || (scaled >= op.sizes[i] / 4.0 && scaled <= op.sizes[i] * 4.0),
              "scale {} does not take axis {} from size {} to {}", op.scales[i], i, x.shape[i], op.sizes[i]);
    }
    return {{x.type, op.sizes}};
  }

  Outputs operator()(const Concat& op) const {
    const size_t count = std::max<size_t>(inputs_.size(), 1);
    TensorType output = first_of(count, count);
    check_axis(op.axis, output.shape);
    for (size_t i = 1; i < count; ++i) {
      const Shape& part = inputs_[i]->shape;
      check_type("a later input", *inputs_[i], output.type);
      Shape wanted = output.shape;
      if (part.size() == wanted.size()) wanted[op.axis] = part[op.axis];
      require(part == wanted, "shapes {} and {} cannot be joined along axis {}",
              shape_text(inputs_[0]->shape), shape_text(part), op.axis);
      output.shape[op.axis] += part[op.axis];
      check_size(output.shape);
    }
    return {output};
  }

  Outputs operator()(const Pad& op) const {
    TensorType output = first_of(1, 1);
    check_list("the padding at the start", op.begin, output.shape.size(), 0, max_elements);
    check_list("the padding at the end", op.end, output.shape.size(), 0, max_elements);
    for (size_t i = 0; i < output.shape.size(); ++i) {
      const int64_t added = op.begin[i] + op.end[i];
      require(op.mode == Pad::Mode::constant || added == 0 || output.shape[i] > 0,
              "axis {} is empty, so {} padding has nothing to repeat", i, name_of(op.mode));
      output.shape[i] += added;
    }
    return {output};
  }

  Outputs operator()(const Gather& op) const {
    const TensorType& data = first_of(2, 2);
    const TensorType& indices = *inputs_[1];
    check_axis(op.axis, data.shape);
    require(indices.type == DType::i32 || indices.type == DType::i64,
            "the indices are {}, but must be i32 or i64", name_of(indices.type));
    Shape shape = indices.shape;
    if (op.elements) {
      bool fits = shape.size() == data.shape.size();
      for (int64_t i = 0; fits && i < std::ssize(shape); ++i)
        fits = i == op.axis || shape[i] <= data.shape[i];
      require(fits, "indices of shape {} do not fit data of shape {} along axis {}", shape_text(shape),
              shape_text(data.shape), op.axis);
    } else {
      shape.insert(shape.begin(), data.shape.begin(), data.shape.begin() + op.axis);
      shape.insert(shape.end(), data.shape.begin() + op.axis + 1, data.shape.end());
    }
    return {{data.type, shape}};
  }

  Outputs operator()(const Scatter& op) const {
    const TensorType& data = first_of(3, 3);
    const TensorType& updates = *inputs_[Scatter::updates];
    check_type("the update", updates, data.type);
    if (op.reduction != Scatter::Reduction::none) check_number(data);
    const Shape places = infer_outputs(Gather{op.axis, true}, {data, inputs_[Scatter::indices]})[0].shape;
    require(updates.shape == places, "updates of shape {} do not fit indices of shape {}",
            shape_text(updates.shape), shape_text(places));
    return {data};
  }

  Outputs operator()(const Top& op) const {
    const TensorType& x = first_of(1, 1);
    check_number(x);
    check_axis(op.axis, x.shape);
    require(op.count >= 0 && op.count <= x.shape[op.axis], "it cannot take {} of {} elements", op.count,
            x.shape[op.axis]);
    Shape shape = x.shape;
    shape[op.axis] = op.count;
    return {{DType::i64, shape}};
  }

  Outputs operator()(const CumSum& op) const {
    const TensorType& x = first_of(1, 1);
    check_number(x);
    check_axis(op.axis, x.shape);
    return {x};
  }

  Outputs operator()(const Reshape& op) const {
    const TensorType& x = first_of(1, 1);
    check_size(op.shape);
    require(element_count(op.shape) == element_count(x.shape),
            "shape {} cannot become {}, which has another number of elements", shape_text(x.shape),
            shape_text(op.shape));
    return {{x.type, op.shape}};
  }

  Outputs operator()(const Transpose& op) const {
    const TensorType& x = first_of(1, 1);
    check_list("the permutation", op.order, x.shape.size(), 0, std::ssize(x.shape) - 1);
    std::vector<bool> seen(x.shape.size());
    for (const int64_t axis : op.order) {
      require(!seen[axis], "the permutation names axis {} twice", axis);
      seen[axis] = true;
    }
    return {{x.type, permuted(x.shape, op.order)}};
  }

  Outputs operator()(const Slice& op) const {
    const TensorType& x = first_of(1, 1);
    check_list("sizes", op.sizes, x.shape.size(), 0, max_elements);
    check_list("starts", op.starts, x.shape.size(), INT64_MIN, INT64_MAX);
    check_list("steps", op.steps, x.shape.size(), INT64_MIN, INT64_MAX);
    for (size_t i = 0; i < x.shape.size(); ++i) {
      require(op.steps[i] != 0, "the step along axis {} is 0", i);
      const __int128 last = op.starts[i] + static_cast<__int128>(op.sizes[i] - 1) * op.steps[i];
      require(op.sizes[i] == 0 ||
                  (op.starts[i] >= 0 && op.starts[i] < x.shape[i] && last >= 0 && last < x.shape[i]),
              "{} elements from {}, {} apart, do not lie in axis {} of shape {}", op.sizes[i], op.starts[i],
              op.steps[i], i, shape_text(x.shape));
    }
    return {{x.type, op.sizes}};
  }

  Outputs operator()(const Expand& op) const {
    const TensorType& x = first_of(1, 1);
    check_broadcast("the input", x.shape, op.shape);
    return {{x.type, op.shape}};
  }

 private:
  /// The first input, once it is known that the first `needed` are there and that there are at most `most`.
  const TensorType& first_of(size_t needed, size_t most) const {
    require(inputs_.size() <= most, "it has {} inputs, but takes at most {}", inputs_.size(), most);
    for (size_t i = 0; i < needed; ++i) require(optional(i) != nullptr, "input {} is missing", i);
    return *inputs_[0];
  }

  const TensorType* optional(size_t index) const {
    return index < inputs_.size() && inputs_[index] ? &*inputs_[index] : nullptr;
  }

  const OptionalTypes& inputs_;
};

}  // namespace
}  // namespace ops

std::vector<TensorType> infer_outputs(const Op& op, const std::vector<std::optional<TensorType>>& inputs) {
  for (const std::optional<TensorType>& input : inputs) {
    if (input) ops::check_size(input->shape);
  }
  const auto has = [&](size_t index) { return index < inputs.size() && inputs[index]; };
  const std::optional<size_t> scales = output_scales_index(op);
  const bool writes_levels = scales && has(*scales) && (quantised_of(op) == nullptr || !has(Conv::scales));
  std::vector<TensorType> outputs =
      writes_levels ? ops::infer_with_levels(op, inputs) : std::visit(ops::Inference(inputs), op);
  for (const TensorType& output : outputs) ops::check_size(output.shape);
  return outputs;
}

}  // namespace ridgeline
