#include "api/problem_graph.h"

#include <algorithm>
#include <cmath>

#include "onnx/convolutions.h"
#include "onnx/limits.h"
#include "onnx/lone_node.h"

namespace ridgeline::api {
namespace {

/// A list with an entry for each spatial axis. One entry stands for them all.
Shape per_axis(const Shape& given, size_t axes, int64_t least, std::string_view name) {
  const Shape values = given.size() > 1 ? given : Shape(axes, given.empty() ? least : given[0]);
  if (values.size() != axes)
    throw UserError("there are {} {} for {} spatial axes", values.size(), name, axes);
  if (std::ranges::min(values) < least || std::ranges::max(values) > INT32_MAX)
    throw UserError("{} of {} are out of range", name, shape_text(values));
  return values;
}

/// Before and after each spatial axis.
std::pair<Shape, Shape> pads_of(const Shape& given, size_t axes) {
  const auto middle = given.begin() + static_cast<int64_t>(axes);
  if (given.size() != 2 * axes) return {per_axis(given, axes, 0, "pads"), per_axis(given, axes, 0, "pads")};
  return {per_axis({given.begin(), middle}, axes, 0, "pads"),
          per_axis({middle, given.end()}, axes, 0, "pads")};
}

void check_rank(const Shape& shape, size_t least, size_t most, std::string_view name) {
  if (shape.size() >= least && shape.size() <= most) return;
  throw UserError("'{}' has shape {}, but needs {}{} dimensions", name, shape_text(shape), least,
                  least == most ? "" : " to " + std::to_string(most));
}

class ProblemWriter : public importer::LoneNode {
 public:
  ProblemWriter(Graph& graph, DType type, const std::map<std::string, Constant>& constants)
      : LoneNode(graph, std::string(problem_source)), type_(type), constants_(constants) {}

  void write(const Convolution& problem) {
    const Conv op = conv_of(problem);
    const ValueId x = image("x", channels_first(problem), problem.channels_last);
    const ValueId w = input("w", problem.weights);
    const ValueId bias = problem.bias ? widened(input("bias", {problem.weights[0]})) : no_value;
    give_image("y", emit(op, {x, w, bias}), problem.channels_last);
  }

  void write(const ConvolutionDataGradient& problem) {
    const Convolution& forward = problem.forward;
    const ValueId dy = image("dy", output_shape(forward), forward.channels_last);
    const ValueId w = input("w", forward.weights);
    const Shape x = channels_first(forward);
    give_image("dx",
               importer::transposed_conv(*this, conv_of(forward), dy, w, no_value, {x.begin() + 2, x.end()}),
               forward.channels_last);
  }

  void write(const ConvolutionWeightGradient& problem) {
    const Convolution& forward = problem.forward;
    const Shape y = output_shape(forward);
    const ValueId x = image("x", channels_first(forward), forward.channels_last);
    const ValueId dy = image("dy", y, forward.channels_last);
    give("dw", importer::conv_weight_gradient(*this, conv_of(forward), x, dy, forward.weights));
    if (!forward.bias) return;
    Shape axes = importer::axis_range(0, rank(dy));
    std::erase(axes, 1);
    give("db", reshape(reduce(Reduce::Kind::sum, dy, axes), {y[1]}));
  }

  void write(const MatMul& problem) {
    const auto matrix = [&](const std::string& name, const Shape& sizes, bool transposed) {
      check_rank(sizes, 2, 8, name);
      const ValueId x = input(name, sizes);
      return transposed ? moved(x, rank(x) - 1, rank(x) - 2) : x;
    };
    const ValueId a = matrix("a", problem.a, problem.transpose_a);
    const ValueId y = matmul(a, matrix("b", problem.b, problem.transpose_b));
    give("y", problem.bias ? add(y, input("bias", {shape(y).back()})) : y);
  }

  void write(const Attention& problem) {
    check_rank(problem.q, 4, 4, "q");
    const ridgeline::Attention op{problem.scale.value_or(1 / std::sqrt(static_cast<double>(problem.q[3]))),
                                  problem.causal};
    give("y", emit(op, {input("q", problem.q), input("k", problem.k), input("v", problem.v),
                        problem.mask ? widened(input("mask", *problem.mask)) : no_value}));
  }

  void write(const Normalisation& problem) {
    const int64_t axis = importer::checked_axis(problem.axis, std::ssize(problem.input));
    const Shape row(problem.input.begin() + axis, problem.input.end());
    give("y", emit(Norm{problem.rms ? Norm::Kind::rms : Norm::Kind::layer, axis, problem.epsilon},
                   {input("x", problem.input), input("scale", row),
                    problem.bias ? input("bias", row) : no_value}));
  }

  void write(const Pooling& problem) {
    const Shape x = channels_first(problem);
    const size_t axes = x.size() - 2;
    if (problem.kernel.empty()) throw UserError("a pooling needs a kernel");
    const auto [begin, end] = pads_of(problem.pads, axes);
    const Pool op{problem.average ? Pool::Kind::average : Pool::Kind::max,
                  per_axis(problem.kernel, axes, 1, "kernel sides"),
                  per_axis(problem.strides, axes, 1, "strides"),
                  per_axis(problem.dilations, axes, 1, "dilations"),
                  begin,
                  end};
    give_image("y", emit(op, {image("x", x, problem.channels_last)}), problem.channels_last);
  }

  void write(const Recurrent& problem) {
    check_rank(problem.input, 3, 3, "x");
    check_size({problem.hidden_size}, "its hidden state");
    constexpr std::array types{"RNN", "GRU", "LSTM"}, ways{"forward", "reverse", "bidirectional"};
    const auto cell = static_cast<size_t>(problem.cell);
    const bool is_lstm = problem.cell == Recurrent::Cell::lstm;
    const int64_t directions = problem.direction == Recurrent::Direction::bidirectional ? 2 : 1;
    const int64_t all = std::array{1, 3, 4}.at(cell) * problem.hidden_size, batch = problem.input[1];
    std::vector<ValueId> inputs{input("x", problem.input), input("w", {directions, all, problem.input[2]}),
                                input("r", {directions, all, problem.hidden_size}),
                                problem.bias ? input("bias", {directions, 2 * all}) : no_value,
                                problem.lengths ? input("lengths", {batch}, DType::i32) : no_value};
    const Shape state{directions, batch, problem.hidden_size};
    if (problem.state) inputs.push_back(input("hidden", state));
    if (problem.state && is_lstm) inputs.push_back(input("cell", state));
    importer::Attributes attributes{{"direction", ways.at(static_cast<size_t>(problem.direction))}};
    if (problem.cell == Recurrent::Cell::gru) attributes["linear_before_reset"] = int64_t{1};
    const std::vector<ValueId> results = call(types.at(cell), inputs, attributes, is_lstm ? 3 : 2);
    for (size_t i = 0; i < results.size(); ++i)
      give(std::array{"y", "last_hidden", "last_cell"}[i], results[i]);
  }

  void check_constants_used() const {
    for (const auto& [name, constant] : constants_) {
      if (std::ranges::count(names_, name) == 0) throw UserError("the problem has no input '{}'", name);
    }
  }

 private:
  static Shape channels_first(const auto& problem) {
    Shape sizes = problem.input;
    check_rank(sizes, 3, 5, "x");
    if (problem.channels_last) std::rotate(sizes.begin() + 1, sizes.end() - 1, sizes.end());
    return sizes;
  }

  static Conv conv_of(const Convolution& problem) {
    const size_t axes = channels_first(problem).size() - 2;
    check_rank(problem.weights, axes + 2, axes + 2, "w");
    const auto [begin, end] = pads_of(problem.pads, axes);
    return {per_axis(problem.strides, axes, 1, "strides"), per_axis(problem.dilations, axes, 1, "dilations"),
            begin, end, problem.groups};
  }

  Shape output_shape(const Convolution& problem) const {
    Convolution plain = problem;
    plain.input = channels_first(problem);
    plain.channels_last = false;
    const Graph forward = graph_of(plain, type_, {});
    return forward[forward.outputs[0].value].shape;
  }

  ValueId input(const std::string& name, const Shape& sizes) { return input(name, sizes, type_); }
  ValueId input(const std::string& name, const Shape& sizes, DType type) {
    check_size(sizes, "input '" + name + "'");
    if (element_count(sizes) == 0)
      throw UserError("input '{}' has the empty shape {}", name, shape_text(sizes));
    names_.push_back(name);
    const auto found = constants_.find(name);
    if (found == constants_.end()) return graph().add_input(name, {type, sizes});
    const Constant& given = found->second;
    if (given.type() != type || given.shape() != sizes) {
      throw UserError("constant '{}' is {} {}, but the problem takes {} {}", name, name_of(given.type()),
                      shape_text(given.shape()), name_of(type), shape_text(sizes));
    }
    return constant(given);
  }

  /// `sizes` and the result are N,C,spatial..., however the caller's tensor lies.
  ValueId image(const std::string& name, Shape sizes, bool channels_last) {
    if (!channels_last) return input(name, sizes);
    std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
    return moved(input(name, sizes), std::ssize(sizes) - 1, 1);
  }

  void give(const std::string& name, ValueId y) { graph().outputs.push_back({name, y}); }
  void give_image(const std::string& name, ValueId y, bool channels_last) {
    give(name, channels_last ? moved(y, 1, rank(y) - 1) : y);
  }

  DType type_;
  const std::map<std::string, Constant>& constants_;
  std::vector<std::string> names_;
};

}  // namespace

Graph graph_of(const Problem& problem, DType type, const std::map<std::string, Constant>& constants) {
  if (!is_float(type)) throw UserError("an operator takes f32, f16, bf16 or f64, and not {}", name_of(type));
  Graph graph;
  ProblemWriter writer(graph, type, constants);
  std::visit([&](const auto& one) { writer.write(one); }, problem);
  writer.check_constants_used();
  return graph;
}

}  // namespace ridgeline::api
