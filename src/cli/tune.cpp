#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/engine_writer.h"
#include "cli/report.h"
#include "cli/slow_layers.h"
#include "cli/study_output.h"
#include "cli/tune_flags.h"
#include "cli/tune_progress.h"
#include "cli/tune_workers.h"
#include "cli/winner.h"
#include "cli/worker_session.h"
#include "data/sample_checks.h"
#include "heuristic/ranker.h"
#include "knobs/builder_knobs.h"
#include "knobs/route_text.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

/// The model as the tuner itself holds it: to check the arguments against, and to write the engine from.
struct Subject {
  Graph graph;
  Hash model;
  Samples samples;
};

void check_space(const Graph& graph, const Expression& space) {
  for (const Axis& axis : space) {
    if (!axis.glob.empty()) check_glob(graph, axis.glob);
    for (const std::string& value : axis.values) axis.set({}, value);  // refuses one that the knob lacks
  }
}

/// A tactic that does not fit a layer costs only its trial, but one of no provider is a slip of the keyboard.
void check_providers(const Expression& space, const std::vector<std::string>& providers) {
  for (const Axis& axis : space) {
    if (axis.knob != &knobs::tactic) continue;
    for (const std::string& value : axis.values) {
      const std::string provider = Tactic::from_id(value).provider;
      if (value == knobs::tactic.default_value || std::ranges::count(providers, provider) > 0) continue;
      throw UserError("tactic '{}' is of no provider. Did you mean '{}'? This device has {}", value,
                      nearest_name(provider, providers), fmt::join(providers, ", "));
    }
  }
}

/// What is kept back from the budget to stop the worker, to convert and write the weights on a slow disk, and
/// to look for slow layers.
double spare_seconds(const Graph& graph, double budget_seconds) {
  constexpr double bytes_a_second = 200e6;
  double bytes = 0;
  for (const Value& value : graph.values) bytes += value.constant ? value.bytes() : 0;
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

class Tune : public Command {
 public:
  void declare(Parser& parser) override { flags_.declare(parser); }

  Exit run(const Output& output) override {
    TuneProgress progress(flags_.budget_seconds);
    if (flags_.check_only) return check_arguments();
    if (flags_.dry_run) return list_routes(progress, output);
    if (const std::optional<Exit> exit = tune_model(progress, output)) return *exit;
    TuneProgress::die_of_interruption();
  }

 private:
  WorkerRunner::Options worker_options(TuneProgress& progress) const {
    return {flags_.model,
            flags_.closeness,
            flags_.margin,
            flags_.budget_seconds,
            flags_.trial_timeout_seconds,
            log::verbose(),
            [&progress](const std::string& line) { progress.say(line); }};
  }

  Exit list_routes(TuneProgress& progress, const Output& output) const {
    const std::optional<Expression> expression = flags_.expression();
    const OnnxModel onnx(flags_.model.model);
    if (!flags_.tolerances.empty()) flags_.gate(onnx);
    std::optional<DeviceInfo> device;
    if (!expression) device = TuneWorkers(flags_, worker_options(progress)).open(onnx);
    const Expression space = flags_.space(expression, device ? &*device : nullptr);
    if (!std::ranges::all_of(space, &std::string::empty, &Axis::glob)) {
      check_space(onnx.import(flags_.model.input_shapes(flags_.model.samples(onnx))), space);
    }
    const Search search = flags_.search();
    std::string_view note = "each is tried, as far as the budget goes";
    if (search == Search::mixed) note = "each is tried, and then the combinations of the knobs that gained";
    if (search == Search::automatic) note = "auto chooses among these and their combinations as it goes";
    print_routes(search, foreseen_routes(search, space), note, output);
    return Exit::done;
  }

  Subject open_subject(const OnnxModel& onnx) const {
    const std::optional<Samples> given = flags_.model.samples(onnx);
    Graph graph = onnx.import(flags_.model.input_shapes(given));
    if (given) {
      // Held to the shapes that are now bound, a sample that differs is refused before the first trial.
      Samples samples = samples_for(graph, flags_.model.data);
      check_fit_to_judge(samples, graph);
      return {std::move(graph), onnx.hash(), std::move(samples)};
    }
    log::warning(
        "there is no --data, so loss is measured on seeded random inputs. It may differ on real ones");
    Samples samples = Samples::random(graph, random_sample_count, random_sample_seed);
    return {std::move(graph), onnx.hash(), std::move(samples)};
  }

  std::map<std::string, std::string> conditions(const Subject& subject, const Gate& gate,
                                                const DeviceInfo& device) const {
    std::vector<std::string> shapes;
    for (const Port& port : subject.graph.inputs) {
      shapes.push_back(fmt::format("{}:{}", port.name, shape_text(subject.graph[port.value].shape)));
    }
    std::vector<std::string> metrics;
    for (const Tolerance& tolerance : gate.tolerances) {
      metrics.push_back(fmt::format("{}:{}", tolerance.name, name_of(tolerance.metric)));
      if (tolerance.metric != Metric::l0) continue;
      metrics.back() += fmt::format(" (atol {}, rtol {})", flags_.closeness.atol, flags_.closeness.rtol);
    }
    const Constraints constraints = flags_.model.build_options().constraints;
    std::map<std::string, std::string> result = device.versions;
    result["Ridgeline"] = version();
    result["device"] = device_text(device);
    result[device.kind == DeviceKind::cuda ? "multiprocessors" : "threads"] =
        std::to_string(device.processors);
    result["shapes"] = fmt::format("{}", fmt::join(shapes, ", "));
    result["samples"] =
        fmt::format("{} {}sample{}", subject.samples.size(), flags_.model.data.empty() ? "random " : "",
                    subject.samples.size() == 1 ? "" : "s");
    result["samples' hash"] = subject.samples.hash().hex();
    result["metrics"] = fmt::format("{}", fmt::join(metrics, ", "));
    // The l0 loss is stored even if no tolerance asks for it.
    const auto [atol, rtol] = flags_.closeness;
    const bool usual = atol == Closeness().atol && rtol == Closeness().rtol;
    if (!usual && std::ranges::count(gate.tolerances, Metric::l0, &Tolerance::metric) == 0) {
      result["l0"] = fmt::format("atol {}, rtol {}", atol, rtol);
    }
    if (!flags_.metric_id.empty()) result["custom metric"] = flags_.metric_id;
    result["margin"] = fmt::format("{} standard deviations", flags_.margin);
    result["workspace"] = fmt::format("{} bytes", constraints.workspace);
    result["deterministic"] = constraints.deterministic ? "yes" : "no";
    return result;
  }

  void announce_resumption(const StudySlot& slot, const Run& run) const {
    const std::string path = flags_.study_path();
    const std::vector<Run> runs = slot.study() != nullptr ? slot.study()->runs() : std::vector<Run>();
    if (runs.empty())
      return log::warning(fmt::format("there is no study '{}' to resume, so a new one starts", path));
    const std::vector<std::string> differences = check_resumable(runs.back(), run, path);
    if (!differences.empty()) {
      log::warning(fmt::format(
          "the study '{}' was last run under other conditions ({}). The speed and loss of those trials are "
          "unverified here, so they are kept but not compared, and their routes are measured again",
          path, fmt::join(differences, "; ")));
    }
    log::note(
        fmt::format("Resuming '{}' with {} trials", path, slot.study()->trials_under(run.conditions).size()));
  }

  void require_essentials() const {
    if (flags_.engine.empty()) throw UserError("give -o ENGINE: where to write the engine");
    if (flags_.tolerances.empty()) {
      throw UserError("give --tolerance X: the most loss that you accept, such as 0.01. inf accepts any");
    }
  }

  /// All that can be checked without a device.
  Exit check_arguments() const {
    require_essentials();
    flags_.devices();
    flags_.model.build_options();
    const std::optional<Expression> expression = flags_.expression();
    const OnnxModel onnx(flags_.model.model);
    flags_.gate(onnx);
    flags_.range.range(onnx);
    check_space(open_subject(onnx).graph, flags_.space(expression.value_or(Expression()), nullptr));
    Output::document({{"checked", true}});
    return Exit::done;
  }

  /// Nothing if it was interrupted, and left the engine as it was.
  std::optional<Exit> tune_model(TuneProgress& progress, const Output& output) const {
    require_essentials();
    const std::optional<Expression> expression = flags_.expression();
    const std::vector<OutputFile> written{{FileKind::engine, flags_.engine},
                                          {FileKind::plan, flags_.save_plan},
                                          {FileKind::study, flags_.study_path()},
                                          {FileKind::timing_cache, flags_.model.timing_cache},
                                          {FileKind::report, flags_.report}};
    check_outputs(written, {flags_.model.model, flags_.routes_file});
    std::optional<CustomMetric> metric;
    if (flags_.metric_descriptor >= 0)
      metric.emplace(flags_.metric_descriptor, [&] { return progress.interrupted(); });
    std::optional<StudySlot> slot(std::in_place, flags_.study_path(), flags_.resume);
    WorkerRunner::Options options = worker_options(progress);
    options.custom_metric = metric ? &*metric : nullptr;
    if (options.model.timing_cache.empty()) options.model.timing_cache = slot->scratch_timings();
    std::optional<TuneWorkers> workers(std::in_place, flags_, std::move(options));

    Run run{.model_path = std::filesystem::absolute(flags_.model.model),
            .search = flags_.search(),
            .budget_seconds = flags_.budget_seconds,
            .seed = static_cast<uint64_t>(flags_.seed)};
    const auto onnx = std::make_shared<const OnnxModel>(flags_.model.model);
    check_outputs(written, onnx->weight_files());
    run.gate = flags_.gate(*onnx);
    const std::optional<ShapeRange> range = flags_.range.range(*onnx);
    if (range) range->admit(*onnx, flags_.model.input_shapes(flags_.model.samples(*onnx)));
    const Subject subject = open_subject(*onnx);
    const DeviceInfo device = workers->open(*onnx);
    // A cluster's nodes may have databases of their own.
    if (flags_.ray_address.empty()) Ranker::open(device, flags_.model.database).note_if_unknown();
    const Expression space = flags_.space(expression, &device);
    check_space(subject.graph, space);
    check_providers(space, workers->providers());
    if (run.search == Search::full) combinations(space);
    run.model = subject.model.hex();
    run.device_kind = name_of(device.kind);
    run.conditions = conditions(subject, run.gate, device);
    run.space = expression_text(space);
    if (flags_.resume) announce_resumption(*slot, run);

    TuneProgress::catch_interruptions();
    const double for_report = flags_.report.empty() ? 0 : std::min(10.0, 0.1 * run.budget_seconds);
    const std::deque<Trial> trials =
        workers->tune(run, spare_seconds(subject.graph, run.budget_seconds) + for_report, *slot, progress);
    workers.reset();
    progress.clear();
    if (run.ending == Ending::unfinished) {
      progress.say("Interrupted before any route was measured; nothing was written.");
      return std::nullopt;
    }
    const bool cut_short = (run.ending == Ending::interrupted && TuneProgress::was_signalled()) ||
                           run.ending == Ending::worker_lost;
    if (cut_short && (slot->replaces() || holds_untried_winner(flags_.engine, run, trials))) {
      if (!slot->replaces()) slot->commit();
      const std::string kept = fmt::format(
          "The search was cut short, so '{}' is left as it was. 'ridgeline pick {}' builds the best that it "
          "found",
          flags_.engine, slot->replaces() ? slot->failed_path().string() : flags_.study_path());
      if (run.ending == Ending::worker_lost) throw UserError("{}", kept);
      progress.say(kept);
      return std::nullopt;
    }

    const Standings standings(run, trials);
    TuneFiles files{run.winner == 0 && slot->replaces() ? slot->failed_path().string() : flags_.study_path()};
    std::optional<Plan> winner;
    if (run.winner != 0) {
      files = {files.study, flags_.engine, flags_.save_plan};
      winner = winning_plan(standings, *slot->study(), files.study);
      EngineWriter{files.engine, files.plan}.write(onnx, range, subject.graph, *winner);
    }
    if (run.winner != 0 || !slot->replaces()) slot->commit();
    slot.reset();  // It moves a failed study to its place.
    // A cluster's device is not here.
    if (winner && !cut_short && flags_.ray_address.empty()) {
      const std::string named = flags_.devices().front();
      Builder builder(open_device(named.empty() ? run.device_kind : named, flags_.model.device.threads),
                      subject.graph, subject.model);
      name_slow_layers(builder, *winner, subject.samples);
    }
    run.seconds = progress.seconds();
    if (run.seconds > run.budget_seconds && trials.size() == 1) {
      log::warning("the default route alone took the whole --budget. Raise it to try others");
    }
    files.report = flags_.report;
    if (!files.report.empty())
      ReportWriter{files.study, files.report, flags_.model.device, for_report / 2}.write();
    print_summary(standings, files, output);
    return run.winner != 0 ? Exit::done : Exit::no_route;
  }

  TuneFlags flags_;
};

const bool registered = register_command<Tune>("tune", "Find the fastest engine within a tolerance");

}  // namespace
}  // namespace ridgeline::cli
