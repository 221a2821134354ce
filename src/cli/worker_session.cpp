#include "cli/worker_session.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "builder/folds.h"
#include "builder/safe_lowering.h"
#include "knobs/builder_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"
#include "tuner/timing.h"

namespace ridgeline::cli {
namespace {

constexpr size_t most_kept_bytes = size_t{256} << 20;
constexpr int most_repeats = 1000;
/// Ranges are measured for this long, on at least so many samples. Every trial is still checked on them all.
constexpr std::chrono::milliseconds range_time{1500};
constexpr size_t fewest_range_samples = 8;
/// The share of the budget that calibration, or one measurement of the layers' costs, may take.
constexpr double fitting_share = 0.1;

size_t bytes_of(const Sample& sample) {
  size_t bytes = 0;
  for (const Tensor& input : sample.inputs) bytes += input.bytes().size();
  for (const auto& output : sample.outputs) bytes += output->bytes().size();
  return bytes;
}

int repeats_in_a_turn(double latency_ms) {
  return std::clamp<double>(std::ceil(turn_ms / latency_ms), 1, most_repeats);
}

/// Streams and the looser ways to share memory may not buy their speed with any amount of it.
void check_arena(const Engine& engine) {
  const Route& route = engine.plan().route;
  if (route.get(knobs::memory_reuse) == "smallest" && route.number(knobs::streams) == 1) return;
  const int64_t live = peak_live_bytes(engine.graph(), engine.schedule());
  if (engine.memory().arena - live - live / 5 <= engine.plan().constraints.workspace) return;
  throw UserError("its arena of {} bytes passes 1.2 times its live tensors by more than --workspace",
                  engine.memory().arena);
}

}  // namespace

WorkerSession::Model WorkerSession::open_model(std::shared_ptr<Device> device, const ModelFlags& flags) {
  const OnnxModel onnx(flags.model);
  const std::optional<Samples> given = flags.samples(onnx);
  Graph graph = onnx.import(flags.input_shapes(given));
  Samples samples = given ? *given : Samples::random(graph, random_sample_count, random_sample_seed);
  Builder builder(std::move(device), std::move(graph), onnx.hash(), flags.build_options());
  if (!given) builder.runtime().overlook_bad_indices();
  return {std::move(builder), std::move(samples)};
}

WorkerSession::WorkerSession(std::shared_ptr<Device> device, const ModelFlags& flags, double budget_seconds,
                             Report report)
    : report_(std::move(report)),
      model_(open_model(std::move(device), flags)),
      fitter_(model_.builder, {model_.samples.size(), [this](size_t index) { return sample(index).inputs; },
                               report_, std::chrono::duration<double>(fitting_share * budget_seconds)}) {}

std::vector<KeptWide> WorkerSession::fragile_under(const Route& route) {
  if (!has_narrow_range(route)) return {};
  check_precisions(route, model_.builder.device());
  // The default route's kernels and weights are at hand, and its ranges serve every route but one that stores
  // attention's scores, which can be far larger than anything around them.
  Route fusions;
  for (const Route::Setting& setting : route.settings()) {
    if (setting.knob == &knobs::fuse_attention)
      fusions = fusions.with(*setting.knob, setting.value, setting.glob);
  }
  const std::string key = route_text(fusions);
  if (const auto found = fragile_.find(key); found != fragile_.end()) return found->second;
  std::chrono::steady_clock::time_point deadline;
  return fragile_[key] = fragile_nodes(model_.builder, fusions, [&](size_t index) {
           report_("measuring ranges");
           const auto now = std::chrono::steady_clock::now();
           if (index == 0) deadline = now + range_time;
           const bool more =
               index < model_.samples.size() && (index < fewest_range_samples || now < deadline);
           return more ? std::optional(sample(index).inputs) : std::nullopt;
         });
}

TrialRunner::Planned WorkerSession::plan(const Route& route, double seconds) {
  using Clock = std::chrono::steady_clock;
  const Findings findings = fitter_.fit(route, fragile_under(route));
  const Pacing pacing{
      Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds)),
      [&](size_t done, size_t total) { report_(fmt::format("measuring tactics {}/{}", done, total)); }};
  const Plan plan = model_.builder.plan(route, pacing, findings);
  const auto unmeasured = static_cast<int64_t>(model_.builder.unmeasured());
  report_("compiling");
  return {plan_text(plan), model_.builder.fingerprint(plan).hex(), unmeasured};
}

WorkerSession::Loaded& WorkerSession::load(const std::string& plan) {
  const auto found = std::ranges::find(loaded_, plan, &Loaded::plan);
  if (found != loaded_.end()) return *found;
  report_("loading");
  return loaded_.emplace_back(plan, Context(model_.builder.load(parse_plan(plan, "the study"))));
}

Sample WorkerSession::sample(size_t index) const {
  return index < kept_.size() ? kept_[index] : model_.samples.load(index);
}

void WorkerSession::complete(Sample& sample, size_t index, const std::vector<Tensor>& outputs,
                             bool by_default) {
  std::vector<Tensor> computed = outputs;
  if (!by_default && !std::ranges::all_of(sample.outputs, &std::optional<Tensor>::has_value)) {
    if (!reference_) reference_.emplace(model_.builder.load(model_.builder.plan({})));
    computed = reference_->infer(sample.inputs);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!sample.outputs[i]) sample.outputs[i] = computed[i];
    if (sample.outputs[i]->shape() != outputs[i].shape()) {
      throw UserError(
          "sample '{}' has shape {} for output '{}', but the model gives {}. Save it in that shape",
          model_.samples.name(index), shape_text(sample.outputs[i]->shape()),
          model_.builder.graph().outputs[i].name, shape_text(outputs[i].shape()));
    }
  }
  if (index == kept_.size() && kept_bytes_ + bytes_of(sample) <= most_kept_bytes) {
    kept_bytes_ += bytes_of(sample);
    kept_.push_back(sample);
  }
  if (kept_.size() == model_.samples.size()) reference_.reset();
}

bool WorkerSession::is_held_out(size_t index, const Plan& plan, size_t left_out) const {
  return (plan.findings.scales.empty() || fold_of(index) == left_out) &&
         (plan.findings.spared.empty() || !fitter_.is_probe(index));
}

double WorkerSession::judge(Context& context, size_t index, bool held_out, std::vector<SampleLosses>& meters,
                            const Show& show) {
  report_(fmt::format("checking sample {}/{}", index + 1, model_.samples.size()));
  Sample current = sample(index);
  double latency_ms = 0;
  std::vector<Tensor> outputs;
  try {
    context.set_inputs(current.inputs);
    latency_ms = context.run();
    outputs = context.outputs();
  } catch (const UserError& error) {
    throw UserError("sample '{}': {}", model_.samples.name(index), error.what());
  }
  complete(current, index, outputs, context.engine().plan().route == Route());
  std::vector<Tensor> references;
  for (size_t i = 0; i < meters.size(); ++i) {
    const Tensor& reference = *current.outputs.at(i);
    held_out ? meters[i].add_held_out(outputs.at(i), reference)
             : meters[i].add_fitted(outputs.at(i), reference);
    if (show) references.push_back(reference.converted(outputs[i].type()));
  }
  if (show) show(model_.builder.graph().outputs, outputs, references, held_out);
  return latency_ms;
}

TrialRunner::Checked WorkerSession::check(const std::string& text, Closeness closeness, Caution caution,
                                          const Show& show) {
  Loaded& loaded = load(text);
  check_arena(loaded.context.engine());
  const Plan& plan = loaded.context.engine().plan();
  const size_t count = model_.samples.size();
  caution.risk = risks_.of(plan);
  std::vector<SampleLosses> meters;
  for (size_t i = 0; i < model_.builder.graph().outputs.size(); ++i)
    meters.emplace_back(closeness, risks_.response_of(i));

  // A user's metric sees each sample once.
  const bool refits = caution.asks_for_bound() && !plan.findings.scales.empty() && count > 1;
  for (size_t index = 0; index < count; ++index) {
    const bool held_out = caution.risk != Risk::fitting || is_held_out(index, plan, held_out_fold);
    const bool again = refits && fold_of(index) != held_out_fold;
    const double latency_ms = judge(loaded.context, index, held_out, meters, again ? Show() : show);
    loaded.latency_ms = index == 0 ? latency_ms : std::min(loaded.latency_ms, latency_ms);
  }
  for (size_t fold = 0; refits && fold < std::min(held_out_fold, count); ++fold) {
    report_("fitting again without some samples");
    const Pacing untimed{std::chrono::steady_clock::now()};
    Context twin(model_.builder.load(model_.builder.plan(plan.route, untimed, fitter_.refit(plan, fold))));
    for (size_t index = fold; index < count; index += fold_count)
      judge(twin, index, is_held_out(index, plan, fold), meters, show);
  }
  warm_up(loaded);

  TrialRunner::Checked checked{.memory_bytes = loaded.context.engine().memory().total(),
                               .latency_ms = loaded.latency_ms,
                               .risk = caution.risk};
  const int64_t held_out = meters.empty() ? 0 : meters[0].held_out_count();
  for (const SampleLosses& meter : meters) {
    for (size_t i = 0; i < metric_count; ++i) {
      const auto metric = static_cast<Metric>(i);
      checked.all_losses.push_back(meter.bound(metric, caution));
      if (caution.risk != Risk::none && held_out > 0)
        checked.held_out_losses.push_back(meter.held_out_loss(metric));
    }
  }
  const bool lossless = std::ranges::all_of(checked.all_losses, [](double loss) { return loss == 0; });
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

/// Every engine is timed on the first sample.
void WorkerSession::warm_up(Loaded& loaded) {
  loaded.context.set_inputs(sample(0).inputs);
  if (loaded.latency_ms == 0) loaded.latency_ms = loaded.context.run();
  for (int turn = 0; turn < 2 && loaded.latency_ms < rewarm_below_ms; ++turn) {
    loaded.latency_ms = loaded.context.run(repeats_in_a_turn(loaded.latency_ms));
  }
}

TrialRunner::Rounds WorkerSession::time(const std::vector<std::string>& plans, int rounds) {
  std::erase_if(loaded_, [&](const Loaded& loaded) { return std::ranges::count(plans, loaded.plan) == 0; });
  std::vector<Loaded*> engines;
  for (const std::string& plan : plans) {
    engines.push_back(&load(plan));
    if (engines.back()->latency_ms == 0) warm_up(*engines.back());
  }
  const bool rewarm = engines.size() > 1 && std::ranges::any_of(engines, [](const Loaded* loaded) {
                        return loaded->latency_ms < rewarm_below_ms;
                      });

  TrialRunner::Rounds times(engines.size());
  for (int round = 0; round < rounds; ++round) {
    for (size_t turn = 0; turn < engines.size(); ++turn) {
      // Every other round goes backwards, so that a drift in the machine's speed favours no place.
      const size_t i = round % 2 == 0 ? turn : engines.size() - 1 - turn;
      report_("timing");
      if (rewarm) engines[i]->context.run();
      times[i].push_back(engines[i]->context.run(repeats_in_a_turn(engines[i]->latency_ms)));
    }
  }
  return times;
}

}  // namespace ridgeline::cli
