#include "compiler/pick.h"

#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "builder/builder.h"
#include "compiler/engine_writer.h"
#include "compiler/model_inputs.h"
#include "compiler/option_values.h"
#include "compiler/output_files.h"
#include "compiler/tuning/terms.h"
#include "compiler/tuning/winner.h"
#include "tuner/ledger.h"
#include "tuner/verdict.h"

namespace ridgeline::compiler {
namespace {

Gate gate_for(const Run& run, const PickOptions& options) {
  Gate gate = run.gate;
  if (!options.tolerances.empty()) {
    std::vector<std::string> outputs;
    for (const Tolerance& tolerance : uniform_gate(run, 0).tolerances) outputs.push_back(tolerance.name);
    gate.tolerances =
        parse_tolerances(options.tolerances,
                         options.metric.empty() ? usual_metric(run) : metric_named(options.metric), outputs);
  } else if (!options.metric.empty()) {
    throw UserError("--metric needs a --tolerance, since the study's are for its own metrics");
  }
  if (options.max_latency_ms) {
    gate.max_latency_ms = *options.max_latency_ms;
  } else if (std::isfinite(gate.max_latency_ms)) {
    log::note(fmt::format("The study's --max-latency of {:g} ms holds; inf lifts it", gate.max_latency_ms));
  }
  if (!options.max_memory.empty()) {
    gate.max_memory_bytes = parse_max_memory(options.max_memory);
  } else if (std::isfinite(gate.max_memory_bytes)) {
    log::note(
        fmt::format("The study's --max-memory of {} holds; inf lifts it", size_text(gate.max_memory_bytes)));
  }
  return gate;
}

}  // namespace

Tuning pick(const Path& path, const Path& engine, const PickOptions& options) {
  const Call call(options);
  if (engine.empty()) throw UserError("give the engine a file name");
  const StoredStudy stored(path);
  stored.require_measured();
  Tuning tuning{stored.run, stored.trials, gate_for(stored.run, options), path};
  if (const Standings standings = tuning.standings(); const Tolerance* lacking = standings.unrecorded()) {
    throw UserError(
        "the study '{}' does not hold the {} loss of output '{}'. Use the metrics that it was tuned with "
        "('ridgeline inspect' shows them), or tune again",
        stored.path, name_of(lacking->metric), lacking->name);
  }
  const EngineWriter writer{engine, options.save_plan};
  const std::string model = stored.model_path(options.model);
  check_outputs(writer.files(), {path, model});
  const std::shared_ptr<const OnnxModel> onnx = stored.open_model(model);
  if (stored.other_trials > 0)
    log::warning(
        fmt::format("{} trials were made under other conditions than the study's last run, and are left out",
                    stored.other_trials));
  crown(tuning.run, Ledger(tuning.run, tuning.trials), *tuning.gate);
  if (tuning.run.winner == 0) return tuning;

  const Plan plan = winning_plan(tuning.standings(), stored.study, stored.path);
  check_outputs(writer.files(), onnx->weight_files());
  const ShapeRange range = range_for(*onnx, plan, options.min_shapes, options.max_shapes);
  if (!plan.range) range.check(plan.shapes);
  Builder builder(open_device_for(plan, stored.path, options.device, options.threads),
                  imported_for(*onnx, plan), onnx->hash(),
                  {.constraints = plan.constraints, .threads = options.threads});
  const Plan adopted = builder.adopt(plan);
  call.check_stop();
  writer.write(onnx, range, {lowered_engine(builder.graph(), adopted)}, builder.shared_runtime());
  tuning.engine = writer.engine;
  tuning.plan = writer.plan;
  return tuning;
}

}  // namespace ridgeline::compiler
