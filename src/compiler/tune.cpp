#include "compiler/tune.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/log.h"
#include "builder/builder.h"
#include "builder/timing_cache.h"
#include "compiler/engine_writer.h"
#include "compiler/output_files.h"
#include "compiler/own_cache.h"
#include "compiler/report.h"
#include "compiler/slow_layers.h"
#include "compiler/tuning/progress.h"
#include "compiler/tuning/terms.h"
#include "compiler/tuning/winner.h"
#include "compiler/tuning/worker_files.h"
#include "compiler/tuning/workers.h"
#include "heuristic/ranker.h"
#include "knobs/expression.h"
#include "knobs/route_text.h"
#include "runtime/devices.h"
#include "tuner/space.h"

namespace ridgeline::compiler {
namespace {

constexpr int64_t most_earlier_winners = 3;

/// What is kept back from the budget to stop the worker, to convert and write the weights on a slow disk, and
/// to look for slow layers.
double spare_seconds(const Graph& graph, double budget_seconds) {
  constexpr double bytes_a_second = 200e6;
  double bytes = 0;
  for (const Value& value : graph.values) bytes += value.constant ? value.bytes().typical() : 0;
  return std::min(2.5, 0.06 * budget_seconds) + bytes / bytes_a_second;
}

/// Whether the file is an engine that `tune` or `pick` wrote, by a route that these trials have not judged.
bool holds_untried_winner(const std::string& path, const Run& run, const std::deque<Trial>& trials) {
  try {
    const Plan plan = parse_plan(read_container(path).at("plan").text(), path);
    const bool tried = plan.model == run.model && std::ranges::any_of(trials, [&](const Trial& trial) {
                         return trial.measured() && parse_route(trial.route) == plan.route;
                       });
    return plan.evidence && plan.evidence->latency_ms && !tried;
  } catch (const UserError&) {
    return false;
  }
}

void require_tolerance(const TuneOptions& options) {
  if (options.tolerances.empty())
    throw UserError("give --tolerance X: the most loss that you accept, such as 0.01. inf accepts any");
}

WorkerRunner::Options runner_options(const TuneOptions& options, const WorkerFiles& files) {
  WorkerSetup setup{std::filesystem::absolute(files.model()), options, budget_of(options)};
  setup.options.data = files.data();
  setup.options.plugins.clear();
  for (const Plugin& plugin : loaded_plugins()) setup.options.plugins.push_back(plugin.library);
  setup.options.verbose = log::verbose();
  return {setup, options.environment, closeness_of(options), margin_of(options),
          options.trial_timeout_seconds};
}

class Tune {
 public:
  Tune(const Model& model, const Path& engine, const TuneOptions& options, const TuneHooks& hooks)
      : model_(model), engine_(engine), options_(options), hooks_(hooks) {}

  Tuning run() {
    if (engine_.empty()) throw UserError("give the engine a file name");
    require_tolerance(options_);
    const std::optional<Expression> expression = expression_of(options_);
    check_outputs(written(), {model_.path, options_.routes_file});
    files_.emplace(model_, options_, study_);
    slot_.emplace(study_, options_.resume);
    start_workers();
    describe_run(expression);
    if (options_.resume) announce_resumption();

    if (hooks_.on_start) hooks_.on_start();
    const double for_report = options_.report.empty() ? 0 : std::min(10.0, 0.1 * run_.budget_seconds);
    TuneProgress progress(call_, hooks_);
    std::deque<Trial> trials = workers_->tune(
        run_, spare_seconds(subject_->graph, run_.budget_seconds) + for_report, *slot_, progress);
    workers_.reset();
    if (run_.ending == Ending::unfinished)
      throw Stopped("Interrupted before any route was measured; nothing was written.");
    const bool cut_short =
        (run_.ending == Ending::interrupted && call_.is_stopped()) || run_.ending == Ending::worker_lost;
    if (cut_short) spare_earlier_result(trials);

    Tuning tuning = write_result(std::move(trials), cut_short);
    tuning.run.seconds = call_.seconds();
    if (tuning.run.seconds > run_.budget_seconds && tuning.trials.size() == 1)
      log::warning("the default route alone took the whole --budget. Raise it to try others");
    tuning.report = options_.report;
    if (!tuning.report.empty())
      write_report(tuning.study, tuning.report,
                   {.device = devices_of(options_).front(),
                    .threads = options_.threads,
                    .data = options_.data,
                    .seconds = for_report / 2,
                    .samples = options_.samples});
    return tuning;
  }

 private:
  std::vector<OutputFile> written() const {
    return {{FileKind::engine, engine_},
            {FileKind::plan, options_.save_plan},
            {FileKind::study, study_},
            {FileKind::timing_cache, options_.timing_cache},
            {FileKind::report, options_.report}};
  }

  /// They open the device and the model while this thread checks the rest.
  void start_workers() {
    WorkerRunner::Options options = runner_options(options_, *files_);
    cache_path_ = timing_cache_of(options_);
    options.setup.options.timing_cache = cache_path_.empty() ? slot_->scratch_timings() : cache_path_;
    options.custom_metric = std::bind_front(&Tune::custom_loss, this);
    workers_.emplace(options_, std::move(options));
  }

  double custom_loss(size_t index, api::MetricSample sample) {
    sample.inputs = [&] {
      std::vector<api::Tensor> inputs;
      for (const Tensor& input : subject_->samples.load(index).inputs)
        inputs.push_back({view_of(input), std::make_shared<Tensor>(input)});
      return inputs;
    };
    const auto held = call_.turn();
    return options_.custom_metric(sample);
  }

  void describe_run(const std::optional<Expression>& expression) {
    const OnnxModel& onnx = *files_->onnx();
    check_outputs(written(), onnx.weight_files());
    run_.model_path = std::filesystem::absolute(files_->model());
    run_.gate = gate_of(options_, onnx);
    subject_ = subject_of(options_, onnx, run_.gate);

    const DeviceInfo device = workers_->open(onnx, call_);
    // A cluster's nodes may have databases of their own.
    if (options_.ray.empty()) Ranker::open(device, options_.database).note_if_unknown();
    const Expression space = space_of(options_, expression, &device);
    check_space(subject_->graph, space);
    check_providers(space, workers_->providers());
    if (run_.search == Search::full) combinations(space);
    run_.model = subject_->model.hex();
    run_.device_kind = name_of(device.kind);
    run_.conditions = conditions_of(options_, *subject_, run_.gate, device);
    run_.space = expression_text(space);
    cache_.emplace(cache_path_, device);
    if (run_.search == Search::automatic) recall_winners();
  }

  /// A like model may name its nodes otherwise.
  void recall_winners() {
    for (const std::string& text :
         cache_->winners(family_of(subject_->graph), job_text(), most_earlier_winners)) {
      try {
        const Route earlier = parse_route(text);
        Route route = earlier;
        for (const Route::Setting& setting : earlier.settings()) {
          if (!setting.glob.empty() && !matches_a_layer(subject_->graph, setting.glob))
            route = without(route, setting);
        }
        run_.earlier_winners.push_back(route_text(route));
      } catch (const UserError& error) {
        log::detail(fmt::format("An earlier winner is passed over: {}", error.what()));
      }
    }
  }

  /// What a winner depends on most, among models of one family.
  std::string job_text() const {
    std::string text = shapes_text(subject_->graph.typical_shapes());
    for (const Tolerance& tolerance : run_.gate.tolerances)
      text += fmt::format(" {}={}", name_of(tolerance.metric), tolerance.limit);
    return text;
  }

  void announce_resumption() const {
    const std::vector<Run> runs = slot_->study() != nullptr ? slot_->study()->runs() : std::vector<Run>();
    if (runs.empty())
      return log::warning(fmt::format("there is no study '{}' to resume, so a new one starts", study_));
    const std::vector<std::string> differences = check_resumable(runs.back(), run_, study_);
    if (!differences.empty()) {
      log::warning(fmt::format(
          "the study '{}' was last run under other conditions ({}). The speed and loss of those trials are "
          "unverified here, so they are kept but not compared, and their routes are measured again",
          study_, fmt::join(differences, "; ")));
    }
    log::note(fmt::format("Resuming '{}' with {} trials", study_,
                          slot_->study()->trials_under(run_.conditions).size()));
  }

  /// Throws if the best of a search that was cut short would replace a finished one's.
  void spare_earlier_result(const std::deque<Trial>& trials) {
    if (!slot_->replaces() && !holds_untried_winner(engine_, run_, trials)) return;
    if (!slot_->replaces()) slot_->commit();
    const std::string kept = fmt::format(
        "The search was cut short, so '{}' is left as it was. 'ridgeline pick {}' builds the best that it "
        "found",
        engine_, slot_->replaces() ? slot_->failed_path().string() : study_);
    if (run_.ending == Ending::worker_lost) throw UserError("{}", kept);
    throw Stopped("{}", kept);
  }

  Tuning write_result(std::deque<Trial> trials, bool cut_short) {
    const bool failed = run_.winner == 0 && slot_->replaces();
    Tuning tuning{run_, std::move(trials), {}, failed ? slot_->failed_path().string() : study_};
    std::optional<Plan> winner;
    if (run_.winner != 0) {
      tuning.engine = engine_;
      tuning.plan = options_.save_plan;
      winner = winning_plan(tuning.standings(), *slot_->study(), study_);
      EngineWriter{tuning.engine, tuning.plan}.write(files_->onnx(), subject_->range,
                                                     {lowered_engine(subject_->graph, *winner)}, nullptr);
    }
    if (!failed) slot_->commit();
    if (winner && !cut_short)
      cache_->store_winner(family_of(subject_->graph), job_text(), route_text(winner->route));
    slot_.reset();  // It moves a failed study to its place.
    // A cluster's device is not here.
    if (winner && !cut_short && options_.ray.empty()) {
      const std::string named = devices_of(options_).front();
      Builder builder(open_device(named.empty() ? run_.device_kind : named, options_.threads),
                      subject_->graph, subject_->model);
      name_slow_layers(builder, *winner, subject_->samples);
    }
    return tuning;
  }

  const Model& model_;
  const std::string engine_;
  const TuneOptions& options_;
  const TuneHooks& hooks_;
  Call call_{options_};
  const std::string study_ = options_.study.empty() ? engine_ + ".study" : options_.study.string();
  Run run_{.search = search_of(options_),
           .budget_seconds = budget_of(options_),
           .seed = static_cast<uint64_t>(options_.seed.value_or(0))};
  std::optional<Subject> subject_;
  /// Empty if nothing is to outlast this tune.
  Path cache_path_;
  std::optional<TimingCache> cache_;
  // Each of these ends before the one above it.
  std::optional<WorkerFiles> files_;
  std::optional<StudySlot> slot_;
  std::optional<TuneWorkers> workers_;
};

}  // namespace

Tuning tune(const Model& model, const Path& engine, const TuneOptions& options, const TuneHooks& hooks) {
  return Tune(model, engine, options, hooks).run();
}

void check_tuning(const Model& model, const TuneOptions& options) {
  const Call call(options);
  require_tolerance(options);
  devices_of(options);
  search_of(options);
  builder_options(options);
  const std::optional<Expression> expression = expression_of(options);
  const std::shared_ptr<const OnnxModel> onnx = open_model(model);
  check_space(subject_of(options, *onnx, gate_of(options, *onnx)).graph,
              space_of(options, expression.value_or(Expression()), nullptr));
}

std::vector<Route> routes_to_try(const Model& model, const TuneOptions& options) {
  const Call call(options);
  const Search search = search_of(options);
  const std::optional<Expression> expression = expression_of(options);
  WorkerFiles files(model, options, "");
  const OnnxModel& onnx = *files.onnx();
  if (!options.tolerances.empty()) gate_of(options, onnx);
  std::optional<DeviceInfo> device;
  if (!expression) device = TuneWorkers(options, runner_options(options, files)).open(onnx, call);
  const Expression space = space_of(options, expression, device ? &*device : nullptr);
  if (!std::ranges::all_of(space, &std::string::empty, &Axis::glob))
    check_space(import_model(onnx, options, samples_for(onnx, options)).only_graph(), space);
  return foreseen_routes(search, space);
}

}  // namespace ridgeline::compiler
