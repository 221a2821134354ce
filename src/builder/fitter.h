#pragma once

#include <chrono>
#include <map>
#include <memory>

#include "builder/layer_costs.h"
#include "builder/safe_lowering.h"

namespace ridgeline {

namespace passes {
struct Target;
}

class Calibration;
class InputRanges;
class Moments;

/// Fits routes to the samples: what FP16 would break, INT8 scales, and which layers an error budget lowers.
/// Only the last depends on a clock, so the others are the same whoever asks. No sample of the held-out
/// fold (see folds.h) chooses a layer. What it measures carries over from route to route.
class Fitter {
 public:
  struct Source {
    size_t count = 0;
    std::function<std::vector<Tensor>(size_t index)> inputs;
    /// Called between steps, as a sign of life.
    std::function<void(const std::string& activity)> report = [](const std::string&) {};
    /// An error budget's layers are measured in groups so as to take no longer. Nothing means no limit.
    std::optional<std::chrono::duration<double>> time_limit;
  };

  /// It refers to `builder`.
  Fitter(Builder& builder, Source source);
  ~Fitter();

  Findings fit(const Route& route);
  /// The nodes that the route's 16-bit floats would break.
  std::vector<KeptWide> fragile_under(const Route& route);
  /// The findings of `plan`, with its statistics fitted again to all folds but `left_out`.
  Findings refit(const Plan& plan, size_t left_out);
  /// Whether the layers that an error budget lowers are chosen on this sample. An outlier that joins the
  /// probes does not count: to drop the worst sample from the evidence would flatter the bound more than to
  /// keep it.
  bool is_probe(size_t sample) const;

 private:
  std::optional<std::chrono::steady_clock::time_point> deadline() const;
  const InputRanges& ranges();
  SampleSource tamed_samples();
  Calibration& calibration();
  bool needs_scales(const passes::Target& target);
  /// With no outlier, once their ranges are known.
  std::vector<Tensor> tamed_inputs(size_t index) const;
  Findings without_fold(const Route& route, Findings findings, size_t fold);
  /// The sample that `route` hurts most, if it suffers far more than the probes. None of the held-out fold.
  std::optional<size_t> outlier(const Route& route, const Findings& findings);
  const std::vector<LayerCost>& costs(const Route& route, const Findings& findings);

  Builder& builder_;
  Source source_;
  std::vector<size_t> probes_;
  std::unique_ptr<InputRanges> ranges_;
  std::unique_ptr<Calibration> calibration_;
  std::unique_ptr<Moments> moments_;
  /// Lowered with plain layers.
  std::optional<Graph> plain_;
  /// Of the engine that each route's fusions give. Planning it takes longer than most trials.
  std::map<std::string, Hash> fingerprints_;
  /// By the engine that they were measured in.
  std::map<Hash, std::vector<KeptWide>> fragile_;
  /// By the engine in which all are lowered, and the precisions that the route names.
  std::map<std::string, std::vector<LayerCost>> costs_;
};

/// Whether `route` can be built only with samples.
bool needs_samples(const Route& route);

}  // namespace ridgeline
