#include "trtexec/sweep.h"

#include <fmt/format.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "compiler/engine_writer.h"
#include "compiler/imported.h"
#include "compiler/tune.h"
#include "compiler/tuning/winner.h"
#include "compiler/tuning/words.h"
#include "knobs/expression.h"

namespace ridgeline::trtexec {
namespace {

using nlohmann::json;

/// A sweep has no budget: months stand for that.
constexpr double endless_seconds = 1e7;

Search search_from(const Flags& flags) {
  const std::string name = flags.text("--tuningSearch");
  if (name.empty() || name == "fast") return Search::fast;
  if (name == "full") return Search::full;
  if (name == "mixed") return Search::mixed;
  if (name == "mixed-fast")
    throw UserError("only TensorRT has the search 'mixed-fast'. The nearest is mixed");
  throw UserError("there is no --tuningSearch '{}'. Give fast, full or mixed", name);
}

Expression expression_from(const Flags& flags) {
  if (flags.among({"--tuneBuildRoutes", "--tuneBuildRouteFile", "--setBuildRoute"}).size() > 1)
    throw UserError("give only one of --tuneBuildRoutes, --tuneBuildRouteFile and --setBuildRoute");
  if (flags.has("--tuneBuildRouteFile")) return read_expression_file(flags.text("--tuneBuildRouteFile"));
  Expression expression = parse_expression(flags.text("--tuneBuildRoutes"));
  if (expression.empty()) throw UserError("--tuneBuildRoutes sets no knob. Write terms such as -knob=[a|b]");
  return expression;
}

}  // namespace

Sweep::Sweep(const Flags& flags, const Accuracy& accuracy, const Console& console, json& report)
    : flags_(flags),
      accuracy_(accuracy),
      console_(console),
      report_(report),
      search_(search_from(flags)),
      timeout_seconds_(flags.text("--tuningTimeOut") == "-1"
                           ? endless_seconds
                           : flags.number("--tuningTimeOut", endless_seconds)),
      expression_(expression_from(flags)),
      recipe_(flags, expression_) {
  if (flags.has("--saveAllEngines") && !flags.has("--saveEngine"))
    throw UserError("--saveAllEngines needs --saveEngine=FILE, which its files are named after");
  if (flags.has("--tuningCacheFile")) cache_.emplace(flags, accuracy, search_, expression_);
}

void Sweep::list() const {
  if (search_ == Search::mixed) {
    throw UserError(
        "--dryRun cannot list --tuningSearch=mixed, whose later routes depend on the first ones' times. "
        "--tuningSearch=fast lists the first ones");
  }
  std::vector<std::string> routes;
  for (const Route& route : foreseen_routes(search_, recipe_.space))
    routes.push_back(spelled_route(route, recipe_.space));
  report_["routes"] = routes;
  console_.line(fmt::format("{} routes would be tried by the {} search:", routes.size(), name_of(search_)));
  for (size_t i = 0; i < routes.size(); ++i) console_.line(fmt::format("[{}]: {}", i, routes[i]));
}

TuneOptions Sweep::tune_options() {
  TuneOptions options{recipe_.options(true)};
  options.routes = expression_text(recipe_.space);
  options.search = name_of(search_);
  options.budget_seconds = endless_seconds;
  options.atol = accuracy_.closeness.atol;
  options.rtol = accuracy_.closeness.rtol;
  options.margin = 0;
  options.observer = console_.observer(endless_seconds);
  const auto& references = recipe_.pairs[0].references;
  for (const DeclaredPort& port : recipe_.onnx->outputs()) {
    const bool gated = accuracy_.threshold && (references.empty() || references.contains(port.name));
    const std::string tolerance =
        fmt::format("{}:{}={}", port.name, name_of(gated ? accuracy_.metric : Metric::linf),
                    gated ? *accuracy_.threshold : any_finite_loss);
    if (std::ranges::count(options.tolerances, tolerance) == 0) options.tolerances.push_back(tolerance);
  }
  return options;
}

std::string Sweep::tune(const std::string& engine, const TuneOptions& options) {
  using Clock = std::chrono::steady_clock;
  Iterations iterations;
  const auto on_trial = [&, start = Clock::now()](const Standings& standings) {
    iterations.update(standings);
    if (cache_) cache_->extend(iterations, standings);

    const std::chrono::duration<double> elapsed = Clock::now() - start;
    return iterations.size() == 0 || elapsed.count() < timeout_seconds_;
  };
  const Tuning tuning =
      compiler::tune(flags_.text("--onnx"), engine, options, {console_.on_search, on_trial});
  console_.after_search();
  return tuning.study;
}

bool Sweep::run(const std::string& engine, bool resume, const Scratch& scratch) {
  const std::string path =
      cache_ ? TuningCache::study_of(flags_.text("--tuningCacheFile")) : scratch / "study";
  TuneOptions options = tune_options();
  options.study = path;
  options.resume = resume;
  const std::string written = tune(scratch / "tuned.engine", std::exchange(options, {}));
  // `tune` sets a study without a winner aside, but the cache is already a view of that one.
  if (written.ends_with(".failed") && cache_)
    std::filesystem::rename(std::filesystem::weakly_canonical(path) += ".failed", path);

  const Study study = Study::open(path);
  Run run = study.runs().back();
  const std::deque<Trial> trials = study.trials_under(run.conditions);
  const Standings standings(run, trials);
  Iterations iterations;
  iterations.update(standings);
  if (cache_) cache_->replace(iterations, standings);

  const auto write = [&](size_t number, const std::string& file) {
    Run crowned = run;
    crowned.winner = iterations.planned(standings, number)->id;
    const Plan plan = winning_plan({crowned, trials}, study, path);
    EngineWriter{file}.write(recipe_.onnx, recipe_.range.value_or(ShapeRange{plan.shapes, plan.shapes}),
                             {lowered_engine(imported_for(*recipe_.onnx, plan), plan)}, nullptr);
  };
  const std::optional<size_t> best = iterations.best(standings);
  if (best && !engine.empty()) write(*best, engine);
  for (size_t number = 0; number < iterations.size(); ++number) {
    report_["iterations"].push_back(json(iterations.record(standings, number)));
    if (flags_.has("--saveAllEngines") && iterations.planned(standings, number) != nullptr)
      write(number, fmt::format("{}.iter{}", engine, number));
  }
  report(standings, best);
  return best.has_value();
}

void Sweep::report(const Standings& standings, std::optional<size_t> best) const {
  const bool finished = standings.run().ending == Ending::searched;
  report_["finished"] = finished;
  report_["best"] = best ? report_["iterations"][*best] : json();
  if (!finished) {
    log::note(cache_ ? "The sweep was stopped. --continue with the same --tuningCacheFile goes on with it"
                     : "The sweep was stopped. With a --tuningCacheFile, --continue could go on with it");
  }
  if (!best) log::note("No iteration ran within the accuracy threshold, so there is no best engine");

  std::vector<std::vector<std::string>> rows{{"iteration", "time", "loss", "status", "route"}};
  for (const json& record : report_["iterations"]) {
    const Trial& trial = *standings.find(record["trial"]);
    const bool has_loss = !record["accuracy_loss"].is_null();
    rows.push_back({record["iter"].dump(),
                    trial.measured() ? fmt::format("{:.4g} ms", standings.latency_ms(trial)) : "",
                    has_loss ? fmt::format("{:.3g}", standings.worst_loss(trial)) : "",
                    status_words(standings.status(trial)), record["build_route"].get<std::string>()});
  }
  console_.table(rows);
  if (!best) return;
  console_.line(fmt::format("Best: iteration {}, {}, with --setBuildRoute={:?}", *best, rows[*best + 1][1],
                            rows[*best + 1][4]));
  if (flags_.has("--saveEngine")) console_.line("Engine: " + flags_.text("--saveEngine"));
}

}  // namespace ridgeline::trtexec
