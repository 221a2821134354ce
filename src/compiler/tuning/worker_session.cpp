#include "compiler/tuning/worker_session.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "builder/builder.h"
#include "builder/folds.h"
#include "builder/safe_lowering.h"
#include "compiler/tuning/terms.h"
#include "data/samples.h"
#include "knobs/builder_knobs.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"
#include "measure/comparison.h"
#include "measure/range_ends.h"
#include "tuner/space.h"

namespace ridgeline::compiler {
namespace {

constexpr size_t most_kept_bytes = size_t{256} << 20;
/// The share of the budget that one measurement of the layers' costs may take.
constexpr double layer_cost_share = 0.1;

/// Streams and the looser ways to share memory may not buy their speed with any amount of it.
void check_arena(const Executable& engine) {
  const Route& route = engine.plan().route;
  if (route.get(knobs::memory_reuse) == "smallest" && !engine.schedule().has_side_streams()) return;
  const int64_t live = peak_live_bytes(engine.graph(), engine.schedule());
  if (engine.memory().arena - live - live / 5 <= engine.plan().constraints.workspace) return;
  throw UserError("its arena of {} bytes passes 1.2 times its live tensors by more than --workspace",
                  engine.memory().arena);
}

/// Fitting takes the device, so `findings`, which are those of `fitted`, must stand in for each route's own.
/// They cannot for one that needs samples in another precision.
std::vector<Forerunner::Expected> foreseeable(std::span<const Route> routes, const Route& fitted,
                                              const Findings& findings) {
  std::vector<Forerunner::Expected> expected;
  for (const Route& route : routes) {
    const bool is_alike = precision_only(route) == precision_only(fitted);
    if (is_alike || !needs_samples(route)) expected.push_back({route, is_alike ? findings : Findings()});
  }
  return expected;
}

}  // namespace

WorkerSession::Opened WorkerSession::open(std::shared_ptr<Device> device, const WorkerSetup& setup) {
  const OnnxModel onnx(setup.model);
  const std::optional<Samples> given = samples_for(onnx, setup.options);
  Graph graph = import_model(onnx, setup.options, given).only_graph();
  Samples samples = given ? samples_for(graph, setup.options)
                          : Samples::random(graph, random_sample_count, random_sample_seed);
  Builder builder(std::move(device), std::move(graph), onnx.hash(), builder_options(setup.options));
  if (!given) builder.runtime().expect_random_inputs();
  return {std::move(builder), std::move(samples)};
}

WorkerSession::WorkerSession(std::shared_ptr<Device> device, const WorkerSetup& setup, Report report)
    : WorkerSession(open(std::move(device), setup), std::move(report), setup.budget_seconds) {}

WorkerSession::WorkerSession(Opened model, Report report, double budget_seconds)
    : report_(std::move(report)),
      model_(std::move(model)),
      judge_(
          model_.samples,
          [this](const auto&...) { return Context(model_.builder.engine(model_.builder.plan({}))); },
          most_kept_bytes),
      fitter_(model_.builder, {model_.samples.size(), std::bind_front(&Judge::inputs, &judge_), report_,
                               std::chrono::duration<double>(layer_cost_share * budget_seconds)}) {}

TrialRunner::Planned WorkerSession::plan(const Route& route, double seconds, std::span<const Route> next) {
  using Clock = std::chrono::steady_clock;
  contraster_.reset();
  const Findings findings = fitter_.fit(route);
  const Pacing pacing{
      Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds)),
      [&](size_t done, size_t total) { report_(fmt::format("measuring tactics {}/{}", done, total)); }};
  // Its own later candidates come first, since the builder compiles none while it times the earlier ones.
  std::vector<Route> routes(next.begin(), next.end());
  if (seconds > 0 && route.get(knobs::select) != "heuristic") routes.insert(routes.begin(), route);
  forerunner_.expect(foreseeable(routes, route, findings));
  const Plan plan = model_.builder.plan(route, pacing, findings);
  forerunner_.expect(foreseeable(next, route, findings));
  const auto unmeasured = static_cast<int64_t>(model_.builder.unmeasured());
  report_("compiling");
  return {plan_text(plan), model_.builder.fingerprint(plan).hex(), unmeasured};
}

std::optional<Contrast> WorkerSession::contrast(const std::string& plan, const Route& route,
                                                std::span<const Route> next) {
  Builder& builder = model_.builder;
  const Plan base = parse_plan(plan, "the study");
  forerunner_.expect(foreseeable(next, base.route, base.findings));
  // Both are planned from the same timings and findings, so that only the routes tell them apart.
  const auto engine_of = [&](const Route& own) {
    return builder.load(builder.plan(own, {std::chrono::steady_clock::now()}, base.findings));
  };
  if (!contraster_ || contrasted_plan_ != plan) {
    const std::vector<size_t> mix = timing_mix(model_.samples, builder.graph());
    std::shared_ptr<const Executable> engine = engine_of(base.route);
    loaded_.clear();
    contraster_.emplace(std::move(engine), judge_.inputs(mix[mix.size() / 2]), roofline_,
                        [this] { report_("timing layers"); });
    contrasted_plan_ = plan;
  }
  return contraster_->with(engine_of(route));
}

Plan WorkerSession::refit(Plan plan, bool fits) {
  if (fits) {
    // What the samples show is found again. What was chosen by it stays.
    Findings findings = fitter_.refit(plan, no_fold);
    findings.fragile = fitter_.fragile_under(plan.route);
    const Plan anew = model_.builder.plan(plan.route, {std::chrono::steady_clock::now()}, findings);
    plan.findings = anew.findings;
    plan.kept_wide = anew.kept_wide;
  }
  return model_.builder.adopt(plan);
}

WorkerSession::Loaded& WorkerSession::load(const std::string& plan) {
  const auto found = std::ranges::find(loaded_, plan, &Loaded::plan);
  if (found != loaded_.end()) return *found;
  report_("loading");
  return loaded_.emplace_back(plan, Context(model_.builder.engine(parse_plan(plan, "the study"))));
}

bool WorkerSession::is_held_out(size_t index, const Plan& plan, size_t left_out) const {
  return (!plan.findings.has_statistics() || fold_of(index) == left_out) &&
         (!plan.findings.has_choices() || !fitter_.is_probe(index));
}

double WorkerSession::judge(Context& context, size_t index, bool held_out, std::vector<SampleLosses>& meters,
                            const Show& show) {
  report_(fmt::format("checking sample {}/{}", index + 1, model_.samples.size()));
  const Judged judged = judge_.run(context, index, context.engine().plans().front().route == Route());
  judged.add_to(meters, held_out);
  if (show) show(index, context.engine().outputs(), judged, held_out);
  return judged.ms;
}

void WorkerSession::find_range_ends() {
  ends_.emplace();
  std::vector<std::vector<Tensor>> all = inputs_at_range_ends(model_.builder.graph(), model_.samples);
  if (all.empty()) return;
  Context reference(model_.builder.engine(model_.builder.plan({})));
  for (std::vector<Tensor>& inputs : all) {
    report_("checking the ends of the range");
    // A sample that has been cut may hold an index or a length that no longer fits.
    try {
      reference.seed(0);
      const std::vector<Tensor> outputs = reference.infer(inputs);
      ends_->push_back({std::move(inputs), {outputs.begin(), outputs.end()}});
    } catch (const UserError& error) {
      log::detail(fmt::format("An end of the range is not checked: {}", error.what()));
    }
  }
}

void WorkerSession::check_range_ends(Context& context, Closeness closeness, std::vector<double>& losses) {
  if (!ends_) find_range_ends();
  for (const Sample& end : *ends_) {
    report_("checking the ends of the range");
    context.seed(0);
    const std::vector<Tensor> outputs = context.infer(end.inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      SampleLosses meter(closeness);
      meter.add_held_out(outputs[i], *end.outputs[i]);
      for (size_t k = 0; k < metric_count; ++k) {
        if (const auto metric = static_cast<Metric>(k); !is_share_of_rows(metric))
          losses[i * metric_count + k] = std::max(losses[i * metric_count + k], meter.loss(metric));
      }
    }
  }
}

TrialRunner::Checked WorkerSession::check(const std::string& text, Closeness closeness, Caution caution,
                                          const Show& show) {
  Loaded& loaded = load(text);
  const Executable& executable = *loaded.context.engine().executable_for({});
  check_arena(executable);
  const Plan& plan = executable.plan();
  const size_t count = model_.samples.size();
  caution.risk = risks_.of(plan);
  std::vector<SampleLosses> meters;
  for (size_t i = 0; i < model_.builder.graph().outputs.size(); ++i)
    meters.emplace_back(closeness, risks_.response_of(i));

  double rough_ms = INFINITY;
  // Without a bound, one fold is enough to show what the fit has flattered.
  const auto is_refitted = [&](size_t fold) {
    return plan.findings.has_statistics() && count > 1 && (caution.asks_for_bound() || fold == held_out_fold);
  };
  for (size_t index = 0; index < count; ++index) {
    const bool held_out = caution.risk != Risk::fitting || is_held_out(index, plan, no_fold);
    // A user's metric sees each sample once.
    const bool again = is_refitted(fold_of(index));
    rough_ms = std::min(rough_ms, judge(loaded.context, index, held_out, meters, again ? Show() : show));
  }
  for (size_t turn = 0; turn < fold_count; ++turn) {
    const size_t fold = fold_of(held_out_fold + turn);
    if (fold >= count || !is_refitted(fold)) continue;
    report_("fitting again without some samples");
    const Pacing untimed{std::chrono::steady_clock::now()};
    Context twin(model_.builder.engine(model_.builder.plan(plan.route, untimed, fitter_.refit(plan, fold))));
    for (size_t index = fold; index < count; index += fold_count)
      judge(twin, index, is_held_out(index, plan, fold), meters, show);
  }

  TrialRunner::Checked checked{.memory_bytes = executable.memory().total(),
                               .latency_ms = warm_up(loaded, rough_ms).rough_ms(),
                               .risk = caution.risk};
  const int64_t held_out = meters.empty() ? 0 : meters[0].held_out_count();
  for (const SampleLosses& meter : meters) {
    checked.shape_differences.push_back(meter.shape_difference());
    for (size_t i = 0; i < metric_count; ++i) {
      const auto metric = static_cast<Metric>(i);
      const bool is_known = metric != Metric::accuracy || meter.has_labels();
      checked.all_losses.push_back(is_known ? meter.bound(metric, caution) : NAN);
      if (caution.risk != Risk::none && held_out > 0)
        checked.held_out_losses.push_back(is_known ? meter.held_out_loss(metric) : NAN);
    }
  }
  if (caution.risk != Risk::none) check_range_ends(loaded.context, closeness, checked.all_losses);
  const bool lossless =
      std::ranges::all_of(checked.all_losses, [](double loss) { return loss == 0 || std::isnan(loss); });
  if (caution.risk == Risk::none && (lossless || is_all_fp32(plan))) {
    checked.coverage = 1;
  } else if (caution.asks_for_bound() && caution.margin >= default_margin) {
    checked.coverage = bound_coverage;
  } else {
    checked.coverage = std::min(coverage_of_worst(held_out), bound_coverage);
  }
  for (const SampleLosses& meter : meters)
    checked.finite = checked.finite && std::isfinite(meter.loss(Metric::linf));
  return checked;
}

Timer& WorkerSession::warm_up(Loaded& loaded, double rough_ms) {
  for (const size_t index :
       mix_.empty() ? timing_mix(model_.samples, model_.builder.graph()) : std::vector<size_t>())
    mix_.emplace_back(loaded.context, judge_.inputs(index), Widening::withheld);
  return loaded.timer.emplace(loaded.context, mix_, rough_ms);
}

TrialRunner::Rounds WorkerSession::time(const std::vector<std::string>& plans, int rounds) {
  std::erase_if(loaded_, [&](const Loaded& loaded) { return std::ranges::count(plans, loaded.plan) == 0; });
  std::vector<Timer*> timers;
  for (const std::string& plan : plans) {
    Loaded& loaded = load(plan);
    timers.push_back(loaded.timer ? &*loaded.timer : &warm_up(loaded));
  }
  return time_in_turns(timers, rounds, [this] { report_("timing"); });
}

}  // namespace ridgeline::compiler
