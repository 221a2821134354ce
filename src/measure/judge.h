#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "data/samples.h"
#include "measure/bound.h"
#include "runtime/context.h"

namespace ridgeline {

/// What an engine gave on one sample, beside what it should have given.
struct Judged {
  std::vector<Tensor> outputs;
  std::vector<std::optional<Tensor>> references;
  /// Whether any reference was computed, and is not the sample's own.
  bool computed = false;
  /// What the call took, by the host's clock.
  double ms = 0;
  /// The sample's, for each output that has any.
  std::vector<std::optional<Tensor>> labels;

  /// For these three, every output has a reference.
  std::vector<std::optional<BoxLoss>> matched() const;
  /// Empty if that output has no labels.
  LabelScore score(size_t output) const;
  /// To each output's losses.
  void add_to(std::vector<SampleLosses>& losses, bool held_out) const;
};

/// Runs engines on samples, and finds the references for their outputs. Whatever takes an engine's loss does
/// so through this.
class Judge {
 public:
  /// Opens the engine that gives the outputs which a sample lacks. It is told of the first such.
  using OpenReference = std::function<Context(const std::string& sample, const std::string& output)>;

  /// Without `open_reference`, the lacking outputs have none, and a reference may have any shape. The first
  /// samples are kept with their references, as many as fit `most_kept_bytes`.
  explicit Judge(Samples samples, OpenReference open_reference = {}, size_t most_kept_bytes = 0);

  const Samples& samples() const { return samples_; }
  std::vector<Tensor> inputs(size_t index) const { return sample(index).inputs; }

  /// `is_reference` says that the engine computes what the reference would. An error names the sample.
  Judged run(Context& context, size_t index, bool is_reference = false);
  /// Only the outputs.
  std::vector<Tensor> infer(Context& context, size_t index) const {
    return infer(context, sample(index), index);
  }

 private:
  Sample sample(size_t index) const { return index < kept_.size() ? kept_[index] : samples_.load(index); }
  std::vector<Tensor> infer(Context& context, const Sample& sample, size_t index) const;
  void keep(Sample sample, size_t index);

  Samples samples_;
  OpenReference open_reference_;
  std::optional<Context> reference_;
  std::vector<Sample> kept_;
  size_t room_;
};

}  // namespace ridgeline
