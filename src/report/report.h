#pragma once

#include <optional>

#include "tuner/standings.h"

namespace ridgeline {

/// How one trial's plan does on the samples.
struct SampleSheet {
  struct Loss {
    std::string sample, output;
    Metric metric = Metric::rel_l2;
    double loss = 0;
  };
  struct Label {
    std::string sample, output;
    int64_t row = 0, reference = 0, given = 0;
  };
  /// How many samples ran, of how many.
  size_t count = 0, total = 0;
  /// The worst first, each with its worst output.
  std::vector<Loss> worst;
  int64_t labels = 0, changed_count = 0;
  /// The first of those.
  std::vector<Label> changed;
};

/// The layers of one trial's plan, in the plan's order.
struct LayerSheet {
  struct Layer {
    std::string name, op, precision, tactic;
    /// The ONNX nodes whose work it does. By these, layers are matched with the default route's.
    std::vector<std::string> nodes;
    /// Why it has its precision, or "".
    std::string reason;
    /// Whether that is wider than the route asks for, to keep it accurate.
    bool held_back = false;
  };
  std::vector<Layer> layers;
  /// The milliseconds of each of `layers`, and of each of the default route's as it ran in turn with them.
  /// Both are empty if they were not timed.
  std::vector<double> ms, default_ms;
  /// The least that each of `layers` could take on this device. Empty likewise.
  std::vector<double> floor_ms;
  std::optional<SampleSheet> samples;
};

/// What a report shows beside the trials.
struct ReportExtras {
  /// The words that `ridgeline pick` needs to find the study and its model.
  std::vector<std::string> pick_arguments;
  /// How many of the study's trials were made under other conditions.
  size_t other_trials = 0;
  /// For each of `reported_trials`.
  std::map<int64_t, LayerSheet> sheets;
  /// In sentences: where the layers were timed, and why any were not.
  std::string layer_note;
  /// Why a sheet has no samples.
  std::string sample_note;
};

/// The ids of the trials whose layers a report can show: the default route's, the winner's, and then all
/// that win at some tolerance.
std::vector<int64_t> reported_trials(const Run& run, const std::deque<Trial>& trials);

/// One HTML file that loads nothing. The default route must have been measured.
std::string report_html(const Run& run, const std::deque<Trial>& trials, const ReportExtras& extras);

}  // namespace ridgeline
