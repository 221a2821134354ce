#pragma once

#include "support/case_table.h"

namespace ridgeline::testing {

/// A row's inputs with one NaN among them, which no tactic may lose.
class NanTrial {
 public:
  /// Nothing if no input of the row can take one.
  static std::optional<NanTrial> of(const KernelCase& row, const OptionalTensors& inputs);

  size_t input() const { return input_; }
  const Tensor& spoiled() const { return spoiled_; }
  /// What is wrong with a kernel that gave `results` and set its fault or not, or "".
  std::string judge(const std::vector<Tensor>& results, bool reported) const;

 private:
  size_t input_ = 0;
  Tensor spoiled_;
  /// For each output, the elements that the NaN reaches.
  std::vector<std::vector<int64_t>> reached_;
  /// Whether the NaN is rounded to an integer, if the problem rounds any float to one.
  std::optional<bool> hidden_;
};

}  // namespace ridgeline::testing
