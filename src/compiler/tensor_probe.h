#pragma once

#include <functional>
#include <map>

#include "runtime/execution.h"

namespace ridgeline::compiler {

/// Runs an engine a layer at a time, and reads or replaces the ONNX tensors that it holds, whatever their
/// layout and precision.
class TensorProbe {
 public:
  /// Gets the values that are whole once `layer` has run, for which `read` and `write` then serve. Each ONNX
  /// name comes once, so a loop shows its first trip.
  using Visit = std::function<void(size_t layer, const std::vector<ValueId>& values)>;

  /// It refers to `execution`, whose inputs are in place.
  explicit TensorProbe(Execution& execution);

  const Graph& graph() const { return execution_.executable().graph(); }
  void run(const Visit& visit);
  /// Values that were quantised by the plan's scales come as the floats that they stand for.
  Tensor read(ValueId id) const;
  /// It is rounded as the engine would round it.
  void write(ValueId id, const Tensor& tensor) const;

 private:
  struct Quantisation {
    const InputScale* scale;
    /// Of the channels.
    size_t axis;
  };

  void find_scales();
  /// What converts the value from or to floats, which takes that tensor. Nothing if it is not quantised.
  std::optional<Tensor> converted(ValueId id, const Tensor& tensor, bool to_floats) const;

  Execution& execution_;
  std::map<ValueId, Quantisation> quantised_;
  /// By storage: how many outputs of layers lie in it, and its views.
  std::map<ValueId, int> writers_;
  std::map<ValueId, std::vector<ValueId>> views_;
};

}  // namespace ridgeline::compiler
