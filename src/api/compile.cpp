#include <fmt/format.h>

#include "compiler/build.h"
#include "compiler/compare.h"
#include "compiler/inspect.h"
#include "compiler/jobs.h"
#include "compiler/pick.h"
#include "compiler/refit.h"
#include "compiler/report.h"
#include "compiler/tune.h"
#include "compiler/tuning/study_json.h"
#include "compiler/tuning/words.h"
#include "compiler/verify.h"
#include "ridgeline/compile.h"
#include "runtime/public/boundary.h"
#include "tuner/verdict.h"

namespace ridgeline::api {
namespace {

namespace fs = std::filesystem;

auto prepared(auto options) {
  if constexpr (requires { options.flags; })
    compiler::set_flags(compiler::options_of(options), options.flags);
  if constexpr (requires { options.custom_metric; }) compiler::name_metric(options);
  compiler::anchor_paths(compiler::options_of(options));
  options.observer = compiler::respelling(options.observer, Spelling::member);
  return options;
}

auto with(double tolerance, auto options) {
  options.tolerances.insert(options.tolerances.begin(), fmt::to_string(tolerance));
  return options;
}

Trial winner_of(const compiler::Tuning& tuning) {
  const Standings standings = tuning.standings();
  if (tuning.run.winner == 0)
    throw NoEligibleRoute(respelled(compiler::nearest_miss_text(standings), Spelling::member));
  return compiler::public_trial(standings, *standings.find(tuning.run.winner));
}

}  // namespace

Study::Study(fs::path path) : path_(std::move(path)) {
  const compiler::Inspection found = translated([&] { return compiler::inspect(path_); });
  if (!found.study) throw InputError(fmt::format("'{}' is not a study", path_.string()));
  json_ = compiler::text_of(found.document);
  const Run& run = found.study->run;
  const Standings own(run, found.study->trials),
      uniform(run, found.study->trials, uniform_gate(run, INFINITY));
  if (run.winner != 0) winner_ = compiler::public_trial(own, *own.find(run.winner));
  for (const int64_t id : ridgeline::frontier(run, found.study->trials))
    frontier_.push_back(compiler::public_trial(uniform, *uniform.find(id)));
}

Trial Study::pick(double tolerance, const fs::path& engine, const PickOptions& options) const {
  return translated([&] {
    return winner_of(compiler::pick(path_, compiler::anchored(engine), with(tolerance, prepared(options))));
  });
}

void Study::write_report(const fs::path& html, const fs::path& data) const {
  translated(
      [&] { return compiler::write_report(path_, html, prepared(compiler::ReportOptions{.data = data})); });
}

void build(const Model& model, const fs::path& engine, const BuildOptions& options) {
  translated([&] { return compiler::build(model, compiler::anchored(engine), prepared(options)); });
}

Study tune(const Model& model, const fs::path& engine, double tolerance, const TuneOptions& options) {
  return Study(translated([&] {
    const compiler::Tuning tuning =
        compiler::tune(model, compiler::anchored(engine), with(tolerance, prepared(options)));
    compiler::check_finished(tuning, options.observer);
    winner_of(tuning);
    return tuning.study;
  }));
}

Verification verify(const fs::path& engine, const VerifyOptions& options) {
  const compiler::Audit audit = translated([&] { return compiler::verify(engine, prepared(options)); });
  return {audit.failed.empty(), compiler::text_of(audit.json())};
}

void refit(const fs::path& engine, const Model& model, const fs::path& output, const RefitOptions& options) {
  const compiler::Refitted refitted = translated(
      [&] { return compiler::refit(engine, model, compiler::anchored(output), prepared(options)); });
  if (!refitted.miss.empty()) throw NoEligibleRoute(refitted.miss);
}

LayerErrors compare(const fs::path& engine, const Model& model, const CompareOptions& options) {
  const compiler::ErrorTrace trace =
      translated([&] { return compiler::compare(engine, model, prepared(options)); });
  return {trace.first() != nullptr ? trace.first()->layer.name : "", compiler::text_of(trace.json())};
}

}  // namespace ridgeline::api
