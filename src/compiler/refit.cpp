#include "compiler/refit.h"

#include <fmt/format.h>

#include <cmath>

#include "base/version.h"
#include "compiler/architecture.h"
#include "compiler/describe.h"
#include "compiler/evidence.h"
#include "compiler/tuning/terms.h"
#include "compiler/tuning/worker_session.h"
#include "data/sample_checks.h"
#include "measure/comparison.h"
#include "runtime/validate.h"

namespace ridgeline::compiler {
namespace {

constexpr int retiming_rounds = 9;

bool refers_to_nodes(const Plan& plan) {
  return plan.findings != Findings() ||
         std::ranges::any_of(plan.route.settings(),
                             [](const Route::Setting& one) { return !one.glob.empty(); });
}

bool have_same_kernels(const Plan& a, const Plan& b) {
  return a.device == b.device &&
         std::ranges::equal(a.layers, b.layers, {}, &Plan::Layer::tactic, &Plan::Layer::tactic);
}

class Refit {
 public:
  Refit(const Path& engine, const Model& model, const Path& output, const RefitOptions& options)
      : path_(engine), model_(model), options_(options), files_{output, options.save_plan} {}

  Refitted run() {
    if (files_.engine.empty()) throw UserError("give the engine a file name");
    check_outputs(files_.files(), {model_.path});
    read_old_engine();
    onnx_ = open_model(model_);
    check_outputs(files_.files(), onnx_->weight_files());
    const Graph& widest = stored_.back().graph;
    require_same(
        port_difference(flexible_ ? flexible_->model->inputs() : declared_ports(widest, widest.inputs),
                        onnx_->inputs(), "input"));
    require_same(port_difference(declared_ports(widest, widest.outputs), onnx_->outputs(), "output"));
    runtime_ = std::make_shared<Runtime>(
        open_device_for(stored_.front().plan, path_, options_.device, options_.threads), options_.threads);

    Refitted result;
    std::vector<StoredEngine> made;
    for (const StoredEngine& old : stored_) {
      const Graph graph = imported_for(*onnx_, old.plan);
      const auto lender = std::ranges::find(result.plans, old.plan.shapes, &Plan::shapes);
      const Plan& plan = result.plans.emplace_back(
          lender != result.plans.end() ? widened(old, graph, *lender) : refitted(old, graph, result.miss));
      if (!result.miss.empty()) return result;
      if (!flexible_) made.push_back(lowered_engine(graph, plan));
    }
    call_.check_stop();
    result.engine = files_.engine;
    result.flexible = flexible_ ? files_.write({onnx_, flexible_->range, result.plans})
                                : files_.write(onnx_, range_for(*onnx_, result.plans.back(), {}, {}),
                                               std::move(made), runtime_);
    return result;
  }

 private:
  void read_old_engine() {
    const Sections sections = read_container(path_);
    if (!is_flexible(sections)) {
      stored_ = read_engines(sections);
      return;
    }
    flexible_ = read_flexible(sections);
    if (flexible_->staged)
      throw UserError(
          "'{}' runs in stages, so it holds no decisions but its route. Build the new model with that",
          path_);
    for (const Plan& plan : flexible_->plans)
      stored_.push_back(lowered_engine(imported_for(*flexible_->model, plan), plan));
  }

  void require_same(const std::optional<std::string>& difference) const {
    if (!difference) return;
    const std::string& release = stored_.front().plan.release;
    throw UserError(
        "{} has another architecture than '{}'{}: {}. Tune or build it afresh",
        model_.bytes ? "the model" : fmt::format("'{}'", model_.path.string()), path_,
        release == version() ? "" : fmt::format(", or Ridgeline {} lowered it in another way", release),
        *difference);
  }

  /// Those that `graph` takes. With several plans, each of the others is for another plan.
  std::optional<Samples> samples_of(const Plan& plan, const Graph& graph) const {
    if (options_.data.empty() && options_.samples.empty()) return std::nullopt;
    const Graph& widest = stored_.back().graph;
    const Samples all = samples_for(
        options_.data, options_.samples, flexible_ ? onnx_->inputs() : declared_ports(widest, widest.inputs),
        flexible_ ? shapeless(onnx_->outputs()) : declared_ports(widest, widest.outputs));
    std::vector<size_t> served;
    for (size_t index = 0; index < all.size(); ++index) {
      if (plan.range || all.shapes(index) == plan.shapes) served.push_back(index);
    }
    if (served.empty()) return std::nullopt;
    Samples samples = all.only(served);
    check_fit_to_judge(samples, graph);
    return samples;
  }

  static std::vector<DeclaredPort> shapeless(std::vector<DeclaredPort> ports) {
    for (DeclaredPort& port : ports) port.has_rank = false;
    return ports;
  }

  /// Empty if there are none to hold it to.
  std::vector<Tolerance> tolerances_for(const Plan& plan) const {
    if (!was_tuned(plan) && options_.tolerances.empty() && options_.metric.empty()) return {};
    std::vector<std::string> outputs;
    for (const DeclaredPort& port : onnx_->outputs()) outputs.push_back(port.name);
    return tolerances_of(plan, options_.tolerances, options_.metric, outputs, path_);
  }

  /// The old plan, for the new model's hash and its names for the layers.
  Plan carried_over(const StoredEngine& old, const Graph& graph) const {
    Plan plan = old.plan;
    const Graph lowered = lowered_graph(graph, plan);
    require_same(layer_difference(old.graph, lowered, refers_to_nodes(plan)));
    plan.model = onnx_->hash().hex();
    plan.release = version();
    plan.evidence.reset();
    if (const std::vector<size_t> layers = layer_nodes(lowered); layers.size() == plan.layers.size()) {
      for (size_t i = 0; i < layers.size(); ++i) plan.layers[i].name = lowered.nodes[layers[i]].name;
    }
    return plan;
  }

  /// For the plan that serves the rest of a range by the route and findings of `lender`.
  Plan widened(const StoredEngine& old, const Graph& graph, const Plan& lender) const {
    Plan plan = carried_over(old, graph);
    plan.findings = lender.findings;
    return Builder(runtime_, graph, onnx_->hash(), {.constraints = plan.constraints}).adopt(plan);
  }

  Plan refitted(const StoredEngine& old, const Graph& graph, std::string& miss) {
    Plan plan = carried_over(old, graph);
    const std::vector<Tolerance> tolerances = tolerances_for(old.plan);
    const std::optional<Samples> samples = samples_of(plan, graph);
    if (!samples && plan.findings.has_statistics()) {
      throw UserError(
          "'{}' has 8-bit scales or rounding, which must be fitted to the new weights. Give --data DIR, with "
          "samples of "
          "{}",
          path_, shapes_text(plan.shapes));
    }
    Builder builder(runtime_, graph, onnx_->hash(), {.constraints = plan.constraints});
    if (!samples && tolerances.empty()) return builder.adopt(plan);
    if (!samples) {
      log::warning(fmt::format(
          "there is no sample of {}, so the tolerance is checked on random inputs. Give --data DIR",
          shapes_text(plan.shapes)));
      runtime_->expect_random_inputs();
    }
    const Samples judged =
        samples ? *samples : Samples::random(graph, random_sample_count, random_sample_seed);
    WorkerSession session({std::move(builder), judged}, std::bind_front(&Call::step, &call_));
    plan = session.refit(std::move(plan), samples.has_value());

    Evidence evidence = old.plan.evidence.value_or(Evidence());
    evidence.samples = static_cast<int64_t>(judged.size());
    evidence.random_samples = !samples;
    miss = check(session, plan, tolerances, evidence);
    if (!miss.empty() && std::ranges::any_of(judged.load(0).outputs, &std::optional<Tensor>::has_value))
      miss += ". The samples hold outputs, which must be those of the new weights";
    const std::string hash = judged.hash().hex();
    // The same kernels take the same time, on the same mix of shapes.
    const bool keeps_time = was_tuned(old.plan) && have_same_kernels(plan, old.plan) &&
                            (!plan.range || evidence.samples_hash == hash);
    if (miss.empty() && !tolerances.empty() && !keeps_time) time(session, plan, judged, evidence);
    evidence.samples_hash = hash;
    plan.evidence = evidence;
    return plan;
  }

  /// As a trial of `tune` is checked. Returns how it misses, or "".
  std::string check(WorkerSession& session, const Plan& plan, std::vector<Tolerance> tolerances,
                    Evidence& evidence) const {
    // Only a margin below the default gives less coverage.
    const bool had_bound = !tolerances.empty() && evidence.coverage.value_or(1) >= bound_coverage;
    if (options_.atol) evidence.atol = options_.atol;
    if (options_.rtol) evidence.rtol = options_.rtol;
    const Closeness closeness{evidence.atol.value_or(Closeness().atol),
                              evidence.rtol.value_or(Closeness().rtol)};
    const TrialRunner::Checked checked = session.check(
        plan_text(plan), closeness, {.margin = options_.margin.value_or(had_bound ? default_margin : 0)}, {});
    if (tolerances.empty()) {
      for (const DeclaredPort& port : onnx_->outputs())
        tolerances.push_back({tolerances.size(), port.name, Metric::rel_l2, INFINITY});
    } else {
      evidence.coverage = checked.coverage;
    }
    evidence.losses.clear();
    std::string miss =
        checked.finite ? "" : "an output and its reference differ by a NaN, an infinity or their shapes";
    for (const Tolerance& tolerance : tolerances) {
      const double loss = checked.all_losses.at(tolerance.place());
      if (std::isnan(loss)) fail_unlabelled(tolerance);
      Evidence::Loss& entry = evidence.losses.emplace_back(
          tolerance.name, std::string(name_of(tolerance.metric)), loss, tolerance.limit);
      if (!checked.held_out_losses.empty()) entry.held_out = checked.held_out_losses.at(tolerance.place());
      if (miss.empty() && loss > tolerance.limit) {
        miss = fmt::format(
            "with the new weights, output '{}' has a {} loss of {:.3g}, and its tolerance is {:g}",
            tolerance.name, entry.metric, loss, tolerance.limit);
      }
    }
    return miss;
  }

  static void time(WorkerSession& session, const Plan& plan, const Samples& samples, Evidence& evidence) {
    const TrialRunner::Rounds rounds =
        session.time({plan_text(plan), session.plan({}, 0).plan}, retiming_rounds);
    evidence.latency_ms = median(rounds[0]);
    evidence.default_latency_ms = median(rounds[1]);
    evidence.mixed_shapes = false;
    for (size_t index = 1; plan.range && index < samples.size(); ++index)
      evidence.mixed_shapes = evidence.mixed_shapes || samples.shapes(index) != samples.shapes();
  }

  const std::string path_;
  const Model& model_;
  const RefitOptions& options_;
  const EngineWriter files_;
  Call call_{options_};
  std::vector<StoredEngine> stored_;
  /// If the engine keeps its model.
  std::optional<StoredFlexible> flexible_;
  std::shared_ptr<const OnnxModel> onnx_;
  std::shared_ptr<Runtime> runtime_;
};

}  // namespace

nlohmann::json Refitted::json() const {
  const bool passed = miss.empty();
  nlohmann::json document = summary_json(passed ? plans.front() : plans.back());
  document.update({{"passed", passed},
                   {"engine", passed ? nlohmann::json(engine) : nlohmann::json()},
                   {"reason", passed ? nlohmann::json() : nlohmann::json(miss)}});
  if (flexible) document["flexible"] = flexible_json(*flexible);
  return document;
}

Refitted refit(const Path& engine, const Model& model, const Path& output, const RefitOptions& options) {
  return Refit(engine, model, output, options).run();
}

}  // namespace ridgeline::compiler
