#pragma once

#include "onnx/body.h"

namespace ridgeline::importer {

/// Lets a loop that is planned once carry sequences, if its body only adds items at their ends. The loop then
/// carries just its tensors, and joins what each trip adds. Any other use of them is a UserError.
class Appends {
 public:
  /// `state` is what the first trip starts from.
  Appends(Call& c, std::vector<ValueId> state) : c_(c), state_(std::move(state)), added_(state_.size()) {}

  std::vector<ValueId> tensors() const;
  /// What the body starts from, given those tensors within it.
  std::vector<ValueId> within(const std::vector<ValueId>& tensors);
  /// Takes the sequences out of the body's `results`, which start with its state. Gives what is to be joined.
  std::vector<ValueId> take(const Body& body, std::vector<ValueId>& results);
  /// The loop's outputs, from those of its Leave.
  std::vector<ValueId> outputs(std::vector<ValueId> left) const;

 private:
  Call& c_;
  std::vector<ValueId> state_;
  /// For each sequence of the state: what stands for its earlier items, and what a trip adds.
  std::map<size_t, Run> earlier_;
  std::vector<std::optional<Run>> added_;
  int64_t joined_ = 0;
};

}  // namespace ridgeline::importer
