#include "cli/audit.h"

#include <fmt/format.h>

#include <chrono>
#include <cmath>

#include "base/error.h"
#include "base/version.h"
#include "cli/default_route.h"
#include "data/sample_checks.h"
#include "runtime/devices.h"
#include "tuner/timing.h"

namespace ridgeline::cli {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();
/// A time over its limit is taken this often, since something else may have had the machine for a moment.
constexpr int timing_attempts = 3;
constexpr size_t fewest_turns = 5;

/// One tolerance's loss so far.
struct Check {
  Audit::Loss result;
  Closeness closeness;
  LossMeter meter{result.tolerance.metric};
  double worst = -1;

  void add(const Tensor& output, const Tensor& reference, const std::string& sample) {
    LossMeter one(result.tolerance.metric, closeness);
    one.add(output, reference);
    meter.merge(one);
    result.loss = meter.loss();
    if (one.loss() > worst) std::tie(worst, result.worst_sample) = std::pair(one.loss(), sample);
  }
};

bool was_tuned(const Plan& plan) { return plan.evidence && plan.evidence->latency_ms; }

class Auditor {
 public:
  explicit Auditor(const AuditFlags& flags)
      : flags_(flags), engine_(flags.engine), samples_(engine_.samples(flags.data)) {
    if (engine_.flexible() != nullptr) model_ = engine_.flexible()->model;
    if (!flags.model.empty()) model_ = look_for_model();
  }

  Audit run() {
    audit_.device = engine_.device();
    audit_.samples = samples_.size();
    note_setting();
    measure_losses();
    note_samples();
    measure_times();
    return audit_;
  }

 private:
  std::shared_ptr<const OnnxModel> look_for_model() const {
    return find_model(engine_.plans().front(), flags_.model, flags_.engine.engine, flags_.data);
  }

  void note(std::string kind, std::string text) {
    Audit::Change change{std::move(kind), std::move(text)};
    if (std::ranges::count(audit_.changes, change) == 0) audit_.changes.push_back(std::move(change));
  }

  void note_setting() {
    for (const Plan& plan : engine_.plans()) {
      for (const std::string& text : device_differences(plan.device, engine_.device())) note("device", text);
      if (plan.release != version())
        note("release", fmt::format("Ridgeline was {} and is {} here", plan.release, version()));
    }
  }

  /// Of the plan that has just run at its own shapes.
  void note_tactics(const Plan& plan) {
    if (engine_.staged()) return;
    for (const Context* context : engine_.last_contexts()) {
      for (const Plan::Layer& layer : context->engine().plan().layers) {
        const auto stored = std::ranges::find(plan.layers, layer.name, &Plan::Layer::name);
        if (stored != plan.layers.end() && stored->tactic == layer.tactic) continue;
        note("tactic",
             fmt::format("layer '{}' had {} and has {} here", layer.name,
                         stored != plan.layers.end() ? stored->tactic.id() : "no tactic", layer.tactic.id()));
      }
    }
  }

  void note_samples() {
    const std::string hash = samples_.hash().hex();
    for (const auto& [plan, checks] : checks_) {
      if (!plan->evidence) continue;
      const Evidence& evidence = *plan->evidence;
      const bool known = !evidence.samples_hash.empty();
      if (known ? evidence.samples_hash == hash
                : evidence.samples == samples_.size() && !evidence.random_samples)
        continue;
      note("samples", fmt::format("the samples are not the {} {}that it was checked on", evidence.samples,
                                  evidence.random_samples ? "random ones " : ""));
    }
    std::vector<std::string> others;
    for (const auto& [shapes, sample] : first_of_shapes_) {
      if (std::ranges::count(engine_.plans(), shapes, &Plan::shapes) == 0)
        others.push_back(shapes_text(shapes));
    }
    if (others.empty()) return;
    note("shapes", fmt::format("it has no plan for {}{}, so that was planned by heuristic", others[0],
                               others.size() > 1 ? fmt::format(" and {} more", others.size() - 1) : ""));
  }

  std::vector<Tolerance> tolerances_of(const Plan& plan) const {
    std::vector<std::string> outputs;
    for (const DeclaredPort& port : engine_.outputs()) outputs.push_back(port.name);
    const std::vector<Evidence::Loss> recorded =
        was_tuned(plan) ? plan.evidence->losses : std::vector<Evidence::Loss>();
    const auto is_known = [](const Evidence::Loss& loss) {
      return std::ranges::count(names_of(Metric{}).first(metric_count), loss.metric) > 0;
    };
    const bool usable = !recorded.empty() && std::ranges::all_of(recorded, is_known);
    if (!flags_.tolerances.empty()) {
      const bool one = usable && std::ranges::count(recorded, recorded[0].metric, &Evidence::Loss::metric) ==
                                     std::ssize(recorded);
      const std::string metric = flags_.metric.value_or(one ? recorded[0].metric : "rel-l2");
      return parse_tolerances(flags_.tolerances, metric_named(metric), outputs);
    }
    if (flags_.metric)
      throw UserError("--metric needs a --tolerance, since the engine's are for its own metrics");
    if (!usable) {
      throw UserError("'{}' was {}, so it has no tolerance to be held to. Give --tolerance X",
                      flags_.engine.engine, recorded.empty() ? "not tuned" : "tuned by a metric of your own");
    }
    std::vector<Tolerance> tolerances;
    for (const Evidence::Loss& loss : recorded) {
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (loss.output.empty() || loss.output == outputs[i])
          tolerances.push_back({i, outputs[i], metric_named(loss.metric), loss.tolerance});
      }
    }
    return tolerances;
  }

  std::vector<Check>& checks_of(const Plan& plan) {
    const auto [place, fresh] = checks_.try_emplace(&plan);
    if (!fresh) return place->second;
    const Evidence evidence = plan.evidence.value_or(Evidence());
    const Closeness closeness{flags_.atol.value_or(evidence.atol.value_or(Closeness().atol)),
                              flags_.rtol.value_or(evidence.rtol.value_or(Closeness().rtol))};
    for (const Tolerance& tolerance : tolerances_of(plan)) {
      Check& check = place->second.emplace_back(Check{{plan.shapes, tolerance}, closeness});
      for (const Evidence::Loss& loss : evidence.losses) {
        if (loss.output == tolerance.name && loss.metric == name_of(tolerance.metric))
          check.result.recorded = loss.loss;
      }
    }
    return place->second;
  }

  /// Gives the sample the outputs that it lacks.
  void complete(Sample& sample, const std::string& name, std::optional<DefaultRoute>& reference) {
    const auto lacking = std::ranges::find(sample.outputs, false, &std::optional<Tensor>::has_value);
    if (lacking == sample.outputs.end()) return;
    if (!model_) model_ = look_for_model();
    if (!model_) {
      throw UserError(
          "sample '{}' has no output '{}' to compare with, and the engine's model is not beside it. Give "
          "--model MODEL.onnx, or samples that hold their outputs",
          name, engine_.outputs()[lacking - sample.outputs.begin()].name);
    }
    if (!reference) reference.emplace(model_, engine_, flags_.engine.device.threads);
    const std::vector<Tensor> outputs = reference->infer(sample.inputs);
    for (size_t i = 0; i < outputs.size(); ++i) sample.outputs[i] = sample.outputs[i].value_or(outputs[i]);
    ++audit_.computed_references;
  }

  void measure_losses() {
    std::optional<DefaultRoute> reference;
    for (size_t index = 0; index < samples_.size(); ++index) {
      const std::string& name = samples_.name(index);
      Sample sample = engine_.load(samples_, index);
      const InputShapes shapes = engine_.shapes_of(sample.inputs);
      const Plan& plan = nearest_plan(engine_.plans(), shapes);
      std::vector<Check>& checks = checks_of(plan);
      complete(sample, name, reference);
      const std::vector<Tensor> outputs = engine_.infer(sample.inputs);
      if (first_of_shapes_.try_emplace(shapes, index).second && shapes == plan.shapes) note_tactics(plan);
      for (Check& check : checks) {
        const size_t i = check.result.tolerance.output;
        // Where sizes depend on values, another size is a wrong answer rather than a wrong sample.
        if (!engine_.staged() && sample.outputs[i]->shape() != outputs[i].shape()) {
          throw UserError(
              "sample '{}' has shape {} for output '{}', but the engine gives {}. Save it in that shape",
              name, shape_text(sample.outputs[i]->shape()), engine_.outputs()[i].name,
              shape_text(outputs[i].shape()));
        }
        check.add(outputs[i], *sample.outputs[i], name);
      }
    }
    if (!engine_.staged()) {
      check_fit_to_judge(samples_, model_ ? model_->import(first_of_shapes_.begin()->first)
                                          : engine_.last_contexts().front()->engine().graph());
    }
    for (const auto& [plan, checks] : checks_) {
      for (const Check& check : checks) audit_.losses.push_back(check.result);
    }
  }

  /// `evidence` is null for shapes that were not tuned.
  double latency_limit(const Evidence* evidence) const {
    if (flags_.max_latency_ms || flags_.max_slowdown) {
      const bool relative = flags_.max_slowdown && evidence != nullptr;
      return std::min(flags_.max_latency_ms.value_or(unbounded),
                      relative ? *flags_.max_slowdown * *evidence->latency_ms : unbounded);
    }
    if (evidence == nullptr) return unbounded;
    return evidence->max_latency_ms.value_or(default_max_slowdown * *evidence->latency_ms);
  }

  /// As the tuner times: the median of turns, each of as many runs as fill `turn_ms`.
  double median_ms(const std::vector<Tensor>& inputs, double seconds) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    double last_ms = engine_.time(inputs, 1);
    std::vector<double> times;
    while (times.size() < fewest_turns || std::chrono::steady_clock::now() < end) {
      last_ms = engine_.time(inputs, std::clamp<double>(std::ceil(turn_ms / last_ms), 1, 1000));
      times.push_back(last_ms);
    }
    return median(times);
  }

  void measure_times() {
    std::map<InputShapes, const Plan*> timed;
    for (const Plan& plan : engine_.plans()) {
      if (was_tuned(plan)) timed[plan.shapes] = &plan;
    }
    if (timed.empty() && flags_.max_slowdown) {
      throw UserError("'{}' was not tuned, so it has no latency for --max-slowdown. Give --max-latency MS",
                      flags_.engine.engine);
    }
    for (const auto& [shapes, index] : first_of_shapes_) {
      if (flags_.max_latency_ms || timed.empty()) timed.try_emplace(shapes);
    }
    for (const auto& [shapes, plan] : timed) {
      const auto sample = first_of_shapes_.find(shapes);
      const std::vector<Tensor> inputs = sample != first_of_shapes_.end()
                                             ? samples_.load(sample->second).inputs
                                             : engine_.random_inputs(shapes);
      engine_.infer(inputs);
      Audit::Timing timing{shapes, unbounded, latency_limit(plan != nullptr ? &*plan->evidence : nullptr)};
      if (plan != nullptr) {
        note_tactics(*plan);
        timing.recorded_ms = plan->evidence->latency_ms;
      }
      for (int attempt = 0; attempt < timing_attempts && (attempt == 0 || !timing.passed()); ++attempt)
        timing.ms = std::min(timing.ms, median_ms(inputs, flags_.seconds / timed.size()));
      audit_.timings.push_back(timing);
    }
  }

  const AuditFlags& flags_;
  OpenEngine engine_;
  Samples samples_;
  /// Null until it is needed or given.
  std::shared_ptr<const OnnxModel> model_;
  std::map<const Plan*, std::vector<Check>> checks_;
  /// The index of the first sample of each shape.
  std::map<InputShapes, size_t> first_of_shapes_;
  Audit audit_;
};

}  // namespace

Audit audit(const AuditFlags& flags) { return Auditor(flags).run(); }

}  // namespace ridgeline::cli
