#pragma once

#include <string>

#include "ops/rules.h"

namespace ridgeline {

/// Several operators as one layer. Its body gives its shapes, its reference result and its work, and a device
/// that has no kernel for the whole runs the body's steps in turn. ops/fusions has the bodies that kernels
/// know.
///
/// One step is the main one, whose rules for layouts and precisions are the composite's. The composite's
/// first inputs stand where the main step's do.
struct Composite {
  /// Defined in ops/op.h, since it holds an operator.
  struct Step;

  /// What plans and messages call it.
  std::string name;
  std::vector<Step> body;
  /// For each output, the step that gives it.
  std::vector<int64_t> results;
  int64_t main = 0;

  /// How a step names the result of an earlier one among its inputs. The composite's own are 0, 1 and so on.
  static constexpr int64_t result_of(int64_t step) { return -1 - step; }

  /// What a step that reads `sources` is given, from the composite's inputs and the results of the steps
  /// before it.
  template <class T>
  static std::vector<std::optional<T>> gather(const std::vector<int64_t>& sources,
                                              const std::vector<std::optional<T>>& inputs,
                                              const std::vector<T>& earlier) {
    std::vector<std::optional<T>> given;
    for (const int64_t source : sources) {
      const T* found = source >= 0 ? optional_input(inputs, source) : &earlier.at(result_of(source));
      given.push_back(found != nullptr ? std::optional(*found) : std::nullopt);
    }
    while (!given.empty() && !given.back()) given.pop_back();
    return given;
  }
  /// The type of each step's result.
  ValueTypes step_types(const OptionalValueTypes& inputs) const;
  Types step_types(const OptionalTypes& inputs) const;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  Tensor evaluate_at(const OptionalTensors& inputs, size_t output, const Shape& shape,
                     const Indices& wanted) const;
  Work work(const OptionalTypes& inputs, const Shape& output) const;
  LayoutRule layout_rule() const;
  PrecisionRule precision_rule() const;

  bool operator==(const Composite&) const;
  void fields(auto&& field) {
    field("name", name), field("body", body), field("results", results), field("main", main);
  }
};

}  // namespace ridgeline
