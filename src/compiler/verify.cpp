#include "compiler/verify.h"

#include <fmt/format.h>

#include <chrono>
#include <cmath>

#include "base/device_json.h"
#include "base/error.h"
#include "base/stored_json.h"
#include "base/version.h"
#include "compiler/call.h"
#include "compiler/default_route.h"
#include "compiler/evidence.h"
#include "data/sample_checks.h"
#include "data/samples.h"
#include "flexible/shape_range.h"
#include "measure/comparison.h"
#include "measure/judge.h"
#include "measure/timer.h"
#include "runtime/devices.h"

namespace ridgeline::compiler {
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

  void add(const Tensor& output, const Tensor& reference, const std::optional<BoxLoss>& matched,
           const LabelScore& score, const std::string& sample) {
    LossMeter one(result.tolerance.metric, closeness);
    one.add(output, reference, matched, score);
    meter.merge(one);
    result.score = meter.score();
    result.loss = meter.loss();
    result.reason = shape_reason(result.tolerance, result.loss, meter.shape_difference());
    if (one.loss() > worst) std::tie(worst, result.worst_sample) = std::pair(one.loss(), sample);
  }
};

nlohmann::json number_or_null(std::optional<double> value) {
  return value ? stored::real(*value) : nlohmann::json();
}

class Auditor {
 public:
  Auditor(const Path& path, const VerifyOptions& options)
      : options_(options),
        path_(path),
        engine_(open_engine(path, options.device, options.threads)),
        samples_(samples_for(*engine_, options.data, options.samples)) {
    if (engine_->planner() != nullptr) model_ = flexible_of(*engine_)->model;
    if (!options.model.empty()) model_ = look_for_model();
  }

  Audit run() {
    audit_.device = engine_->device().info();
    audit_.samples = samples_.size();
    note_setting();
    measure_losses();
    note_samples();
    measure_times();
    if (!std::ranges::all_of(audit_.losses, &Audit::Loss::passed)) audit_.failed.emplace_back("tolerance");
    if (!std::ranges::all_of(audit_.timings, &Audit::Timing::passed)) audit_.failed.emplace_back("latency");
    if (options_.strict && !std::ranges::all_of(audit_.changes, &Audit::Change::of_data))
      audit_.failed.emplace_back("changes");
    return audit_;
  }

 private:
  std::shared_ptr<const OnnxModel> look_for_model() const {
    return find_model(engine_->plans().front(), options_.model, path_, options_.data);
  }

  /// The plan whose tolerance holds for these shapes: the one that serves them, or else the one that lent it
  /// its route.
  const Plan& judging_plan(const InputShapes& shapes) const {
    const Plan& serving = nearest_plan(engine_->plans(), shapes);
    const auto lender = std::ranges::find_if(
        engine_->plans(), [&](const Plan& plan) { return plan.evidence && plan.shapes == serving.shapes; });
    return serving.evidence || lender == engine_->plans().end() ? serving : *lender;
  }

  /// The calls whose time is compared with that of `plan`, if there is one.
  std::vector<Resident> calls_for(const InputShapes& shapes, const Plan* plan) {
    std::vector<Resident> calls;
    if (plan != nullptr && engine_->planner() == nullptr && plan->evidence->samples_hash == samples_hash_) {
      for (const size_t index :
           timing_mix(samples_, engine_->executables()[plan - engine_->plans().data()]->graph()))
        calls.emplace_back(context_, samples_.load(index).inputs, Widening::withheld);
      return calls;
    }
    const auto sample = first_of_shapes_.find(shapes);
    calls.emplace_back(context_,
                       sample != first_of_shapes_.end() ? samples_.load(sample->second).inputs
                                                        : random_inputs(*engine_, shapes),
                       Widening::withheld);
    return calls;
  }

  void note(std::string kind, std::string text) {
    Audit::Change change{std::move(kind), std::move(text)};
    if (std::ranges::count(audit_.changes, change) == 0) audit_.changes.push_back(std::move(change));
  }

  void note_setting() {
    for (const Plan& plan : engine_->plans()) {
      for (const std::string& text : device_differences(plan.device, engine_->device().info()))
        note("device", text);
      if (plan.release != version())
        note("release", fmt::format("Ridgeline was {} and is {} here", plan.release, version()));
    }
  }

  void note_tactics(const Plan& plan) {
    const std::shared_ptr<const Executable> executable =
        engine_->planner() == nullptr ? engine_->executables()[&plan - engine_->plans().data()]
                                      : engine_->planner()->executable_for(plan.shapes);
    if (!executable) return;
    for (const Plan::Layer& layer : executable->plan().layers) {
      const auto stored = std::ranges::find(plan.layers, layer.name, &Plan::Layer::name);
      if (stored != plan.layers.end() && stored->tactic == layer.tactic) continue;
      note("tactic",
           fmt::format("layer '{}' had {} and has {} here", layer.name,
                       stored != plan.layers.end() ? stored->tactic.id() : "no tactic", layer.tactic.id()));
    }
  }

  void note_samples() {
    samples_hash_ = samples_.hash().hex();
    for (const auto& [plan, checks] : checks_) {
      if (!plan->evidence) continue;
      const Evidence& evidence = *plan->evidence;
      const bool known = !evidence.samples_hash.empty();
      if (known ? evidence.samples_hash == samples_hash_
                : evidence.samples == samples_.size() && !evidence.random_samples)
        continue;
      note("samples", fmt::format("the samples are not the {} {}that it was checked on", evidence.samples,
                                  evidence.random_samples ? "random ones " : ""));
    }
    std::vector<std::string> others;
    for (const auto& [shapes, sample] : first_of_shapes_) {
      const Plan& plan = judging_plan(shapes);
      if (!plan.range && plan.shapes != shapes) others.push_back(shapes_text(shapes));
    }
    if (others.empty()) return;
    note("shapes", fmt::format("it has no plan for {}{}, so that was planned by heuristic", others[0],
                               others.size() > 1 ? fmt::format(" and {} more", others.size() - 1) : ""));
  }

  std::vector<Tolerance> tolerances_for(const Plan& plan) const {
    std::vector<std::string> outputs;
    for (const api::Port& port : engine_->outputs()) outputs.push_back(port.name);
    return tolerances_of(plan, options_.tolerances, options_.metric, outputs, path_);
  }

  std::vector<Check>& checks_of(const Plan& plan) {
    const auto [place, fresh] = checks_.try_emplace(&plan);
    if (!fresh) return place->second;
    const Evidence evidence = plan.evidence.value_or(Evidence());
    const Closeness closeness{options_.atol.value_or(evidence.atol.value_or(Closeness().atol)),
                              options_.rtol.value_or(evidence.rtol.value_or(Closeness().rtol))};
    for (const Tolerance& tolerance : tolerances_for(plan)) {
      Check& check = place->second.emplace_back(Check{{plan.shapes, tolerance}, closeness});
      for (const Evidence::Loss& loss : evidence.losses) {
        if (loss.output == tolerance.name && loss.metric == name_of(tolerance.metric))
          check.result.recorded = loss.loss;
      }
    }
    return place->second;
  }

  Context open_reference(const std::string& sample, const std::string& output) {
    if (!model_) model_ = look_for_model();
    if (model_) return Context(default_route_of(*engine_, model_));
    throw UserError(
        "sample '{}' has no output '{}' to compare with, and the engine's model is not beside it. Give "
        "--model MODEL.onnx, or samples that hold their outputs",
        sample, output);
  }

  void measure_losses() {
    Judge judge(samples_, std::bind_front(&Auditor::open_reference, this));
    for (size_t index = 0; index < samples_.size(); ++index) {
      call_.step(fmt::format("checking sample {}/{}", index + 1, samples_.size()));
      const InputShapes shapes = checked_shapes(*engine_, samples_, index);
      const Plan& plan = judging_plan(shapes);
      std::vector<Check>& checks = checks_of(plan);
      const uint64_t wide_calls = engine_->tally()->wide_calls;
      const Judged judged = judge.run(context_, index);
      if (!plan.findings.guard.empty() && !audit_.wide_samples) audit_.wide_samples.emplace();
      if (audit_.wide_samples && engine_->tally()->wide_calls > wide_calls)
        audit_.wide_samples->push_back(samples_.name(index));
      const std::vector<std::optional<BoxLoss>> matched = judged.matched();
      audit_.computed_references += judged.computed ? 1 : 0;
      if (first_of_shapes_.try_emplace(shapes, index).second && (plan.range || shapes == plan.shapes))
        note_tactics(plan);
      for (Check& check : checks) {
        const size_t i = check.result.tolerance.output;
        check.add(judged.outputs[i], *judged.references[i], matched[i], judged.score(i),
                  samples_.name(index));
      }
    }
    if (!is_staged(*engine_)) {
      check_fit_to_judge(samples_, engine_->planner() != nullptr
                                       ? model_->import(first_of_shapes_.begin()->first)
                                       : engine_->executables().back()->graph());
    }
    for (const auto& [plan, checks] : checks_) {
      for (const Check& check : checks) {
        const Audit::Loss& loss = audit_.losses.emplace_back(check.result);
        if (loss.tolerance.metric == Metric::accuracy && loss.score.rows == 0 && std::isfinite(loss.loss))
          fail_unlabelled(loss.tolerance);
      }
    }
  }

  /// `evidence` is null for shapes that were not tuned.
  double latency_limit(const Evidence* evidence) const {
    if (options_.max_latency_ms || options_.max_slowdown) {
      const bool relative = options_.max_slowdown && evidence != nullptr;
      return std::min(options_.max_latency_ms.value_or(unbounded),
                      relative ? *options_.max_slowdown * *evidence->latency_ms : unbounded);
    }
    if (evidence == nullptr) return unbounded;
    return evidence->max_latency_ms.value_or(default_max_slowdown * *evidence->latency_ms);
  }

  void measure_times() {
    std::map<InputShapes, const Plan*> timed;
    for (const Plan& plan : engine_->plans()) {
      // A mean over one mix of shapes says nothing of another.
      if (was_tuned(plan) && (!plan.evidence->mixed_shapes || plan.evidence->samples_hash == samples_hash_))
        timed[plan.shapes] = &plan;
    }
    if (timed.empty() && options_.max_slowdown) {
      throw UserError(
          "'{}' was not tuned, or was timed on another mix of shapes, so it has no latency for "
          "--max-slowdown. Give --max-latency MS",
          path_);
    }
    for (const auto& [shapes, index] : first_of_shapes_) {
      if (options_.max_latency_ms || timed.empty()) timed.try_emplace(shapes);
    }
    for (const auto& [shapes, plan] : timed) {
      call_.step("timing");
      const std::vector<Resident> tensors = calls_for(shapes, plan);
      Timer timer(context_, tensors);
      const double seconds = options_.seconds.value_or(1) / timed.size();
      Audit::Timing timing{shapes, unbounded, latency_limit(plan != nullptr ? &*plan->evidence : nullptr)};
      if (plan != nullptr) {
        note_tactics(*plan);
        timing.recorded_ms = plan->evidence->latency_ms;
      }
      for (int attempt = 0; attempt < timing_attempts && (attempt == 0 || !timing.passed()); ++attempt)
        timing.ms = std::min(timing.ms, median(timer.series(timer.calls_in_a_turn(), seconds, fewest_turns,
                                                            [&] { call_.check_stop(); })));
      audit_.timings.push_back(timing);
    }
  }

  const VerifyOptions& options_;
  Call call_{options_};
  std::string path_, samples_hash_;
  std::shared_ptr<Engine> engine_;
  Samples samples_;
  Context context_{engine_};
  /// Null until it is needed or given.
  std::shared_ptr<const OnnxModel> model_;
  std::map<const Plan*, std::vector<Check>> checks_;
  /// The index of the first sample of each shape.
  std::map<InputShapes, size_t> first_of_shapes_;
  Audit audit_{path_};
};

}  // namespace

nlohmann::json Audit::json() const {
  nlohmann::json checked = nlohmann::json::array(), latencies = checked, changed = checked;
  for (const Loss& loss : losses) {
    checked.push_back({{"output", loss.tolerance.name},
                       {"metric", name_of(loss.tolerance.metric)},
                       {"loss", stored::real(loss.loss)},
                       {"tolerance", stored::real(loss.tolerance.limit)},
                       {"recorded_loss", number_or_null(loss.recorded)},
                       {"worst_sample", loss.worst_sample},
                       {"reason", loss.reason.empty() ? nlohmann::json() : nlohmann::json(loss.reason)},
                       {"plan_shapes", loss.plan},
                       {"passed", loss.passed()}});
    if (loss.score.rows == 0) continue;
    checked.back().update({{"labels", loss.score.rows},
                           {"accuracy", loss.score.accuracy()},
                           {"reference_accuracy", loss.score.reference_accuracy()}});
  }
  for (const Timing& timing : timings) {
    latencies.push_back({{"shapes", timing.shapes},
                         {"latency_ms", timing.ms},
                         {"limit_ms", stored::real(timing.limit_ms)},
                         {"recorded_ms", number_or_null(timing.recorded_ms)},
                         {"passed", timing.passed()}});
  }
  for (const Change& change : changes) changed.push_back({{"kind", change.kind}, {"text", change.text}});
  nlohmann::json guard;
  if (wide_samples)
    guard = {{"calls", samples}, {"wide_calls", wide_samples->size()}, {"wide_samples", *wide_samples}};
  return {{"guard", guard},
          {"engine", engine},
          {"passed", failed.empty()},
          {"failed", failed},
          {"device", device_to_json(device)},
          {"samples", samples},
          {"computed_references", computed_references},
          {"losses", checked},
          {"latencies", latencies},
          {"changes", changed}};
}

Audit verify(const Path& engine, const VerifyOptions& options) { return Auditor(engine, options).run(); }

}  // namespace ridgeline::compiler
