#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ops/evaluate.h"
#include "runtime/runtime.h"

namespace ridgeline {

/// For each input of a layer, its constant if it is one.
using LayerConstants = std::vector<std::optional<Constant>>;

/// One problem set up on the device, for its candidates to be checked and timed on: the layer's own weights,
/// seeded inputs in their real layouts and alignments, and one set of outputs that all candidates write.
/// A "place" is an element's position in an output's memory, and an "index" its row-major position.
class Testbed {
 public:
  Testbed(Runtime& runtime, const Problem& problem, LayerConstants constants, int64_t workspace_bytes);

  Device& device() const { return runtime_.device(); }
  const Problem& problem() const { return problem_; }

  /// Device memory that lasts as long as the testbed.
  std::byte* allocate(int64_t bytes) {
    return memory_.emplace_back(runtime_.weights().allocate(bytes)).get();
  }
  /// Packs the weights for `kernel`. They stay as long as the testbed.
  Launch launch_of(const std::shared_ptr<const Kernel>& kernel);

  /// Fills the outputs, the guard bytes around them and the workspace with bytes that read as NaN.
  void poison(const Kernel& kernel);
  /// Whether the bytes around the outputs, and in their gaps, are still poison. It brings `output` up to
  /// date.
  bool collect();

  /// An output without its gaps, and how it lies there.
  std::byte* output(size_t index) const { return outputs_[index].dense; }
  const Operand& dense_output(size_t index) const { return outputs_[index].operand; }
  /// The right values of these elements, rounded to the output's type.
  std::vector<double> expected(size_t output, const std::vector<int64_t>& indices);

 private:
  struct Output {
    Operand operand;
    /// Where kernels write it, between guards, and how many bytes that spans.
    std::byte* first;
    int64_t span;
    /// `first`, unless it has gaps.
    std::byte* dense;
  };

  std::byte* add_input(size_t index);
  /// The inputs on the host: whole, or only `item` of the batch.
  const OptionalTensors& host_inputs(std::optional<int64_t> item);

  Runtime& runtime_;
  const Problem& problem_;
  LayerConstants constants_;
  OptionalTensors loaded_constants_;
  std::vector<std::shared_ptr<std::byte>> memory_;
  std::vector<Output> outputs_;
  Arguments arguments_;
  std::map<std::optional<int64_t>, OptionalTensors> host_inputs_;
};

int64_t place_of(const Operand& operand, int64_t index);
/// `operand` is dense.
int64_t index_at(const Operand& operand, int64_t place);

}  // namespace ridgeline
