#include "compiler/sample_sheet.h"

namespace ridgeline::compiler {
namespace {

constexpr size_t fewest_reported_samples = 16, most_worst_samples = 10, most_changed_labels = 50;

bool counts_labels(Metric metric) { return metric == Metric::top1 || metric == Metric::accuracy; }

/// An image or a sequence of features has none, unless the user has judged it by them.
bool has_labels(const Gate& gate, size_t output, const Tensor& tensor) {
  const auto is_judged = [&](const Tolerance& one) {
    return one.output == output && counts_labels(one.metric);
  };
  const auto long_axes = std::ranges::count_if(tensor.shape(), [](int64_t size) { return size > 1; });
  const bool are_scores = long_axes > 0 && (tensor.shape().size() <= 2 || long_axes == 1);
  return std::ranges::any_of(gate.tolerances, is_judged) ||
         (is_float(tensor.type()) ? are_scores : long_axes <= 2);
}

void add_labels(SampleSheet& sheet, SampleSheet::Label place, const Tensor& output, const Tensor& reference) {
  if (output.shape() != reference.shape()) return;
  const std::vector<int64_t> now = top_classes(output), before = top_classes(reference);
  sheet.labels += std::ssize(now);
  for (size_t row = 0; row < now.size(); ++row) {
    if (now[row] == before[row]) continue;
    ++sheet.changed_count;
    place.row = static_cast<int64_t>(row), place.reference = before[row], place.given = now[row];
    if (sheet.changed.size() < most_changed_labels) sheet.changed.push_back(place);
  }
}

}  // namespace

SampleSheet sample_sheet(Judge& judge, Context& context, const Gate& gate, Closeness closeness,
                         std::chrono::steady_clock::time_point deadline, const Call& call) {
  const Samples& samples = judge.samples();
  const std::vector<api::Port>& ports = context.engine().outputs();
  SampleSheet sheet{.total = samples.size()};
  for (size_t index = 0; index < samples.size(); ++index, ++sheet.count) {
    if (index >= fewest_reported_samples && std::chrono::steady_clock::now() > deadline) break;
    call.check_stop();
    const Judged judged = judge.run(context, index);
    const std::vector<std::optional<BoxLoss>> boxes = judged.matched();
    SampleSheet::Loss worst{.loss = -1};
    for (size_t i = 0; i < ports.size(); ++i) {
      // One sample's share of changed labels ranks nothing, and a user's own metric is not here.
      const auto own = std::ranges::find(gate.tolerances, i, &Tolerance::output);
      const bool ranks =
          own != gate.tolerances.end() && !counts_labels(own->metric) && own->metric != Metric::custom;
      const Metric metric = ranks ? own->metric : Metric::rel_l2;
      LossMeter meter(metric, closeness);
      meter.add(judged.outputs[i], *judged.references[i], boxes[i]);
      if (meter.loss() > worst.loss) worst = {samples.name(index), ports[i].name, metric, meter.loss()};
      if (has_labels(gate, i, judged.outputs[i]))
        add_labels(sheet, {samples.name(index), ports[i].name}, judged.outputs[i], *judged.references[i]);
    }
    if (worst.loss > 0) sheet.worst.push_back(std::move(worst));
  }
  std::ranges::stable_sort(sheet.worst, std::greater(), &SampleSheet::Loss::loss);
  sheet.worst.resize(std::min(sheet.worst.size(), most_worst_samples));
  return sheet;
}

}  // namespace ridgeline::compiler
