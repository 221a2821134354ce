#include "compiler/bench.h"

#include <cmath>

#include "base/device_json.h"
#include "base/error.h"
#include "base/files.h"
#include "compiler/call.h"
#include "compiler/engines.h"
#include "compiler/output_files.h"
#include "compiler/trace.h"
#include "data/samples.h"

namespace ridgeline::compiler {
namespace {

/// A GPU idles for some microseconds while a run is handed to it, which is not the engine's time. So on a GPU
/// short runs are timed back to back, in bursts of about this long.
constexpr double burst_ms = 4;
constexpr double longest_burst = 10;
constexpr double warm_up_share = 0.25;
/// An engine that takes longer than this is run fewer times.
constexpr double long_run_ms = 500;

std::vector<Tensor> inputs_for(const Engine& engine, const BenchOptions& options) {
  if (options.data.empty()) return random_inputs(engine, options.shapes);
  const Samples samples = samples_for(engine, options.data);
  checked_shapes(engine, samples, 0);
  return samples.load(0).inputs;
}

void time_calls(const std::shared_ptr<Engine>& engine, const std::vector<Tensor>& inputs,
                const BenchOptions& options, const Call& call, Benchmark& result) {
  Context context(engine);
  const Resident tensors(context, inputs);
  Timer timer(context, tensors);
  const double seconds = options.seconds.value_or(1);
  const auto tick = [&] { call.check_stop(); };
  const double rough_ms = std::ranges::min(
      timer.series(1, warm_up_share * seconds, timer.rough_ms() > long_run_ms ? 1 : 3, tick));
  const double on_gpu = std::min(std::ceil(burst_ms / std::max(rough_ms, 1e-6)), longest_burst);
  result.burst = options.burst.value_or(engine->gpu() == api::host ? 1 : static_cast<int>(on_gpu));

  const double start = call.seconds();
  const std::vector<double> times =
      timer.series(result.burst, seconds, rough_ms > long_run_ms ? 3 : 10, tick);
  result.wall_ms = 1000 * (call.seconds() - start);
  result.latency = latency_of(times);
  result.runs = std::ssize(times) * result.burst;
}

}  // namespace

nlohmann::json Benchmark::json() const {
  nlohmann::json document{{"device", device_to_json(device)},
                          {"latency_ms",
                           {{"median", latency.median},
                            {"mean", latency.mean},
                            {"p90", latency.p90},
                            {"p99", latency.p99},
                            {"min", latency.min}}},
                          {"runs", runs},
                          {"wall_ms", wall_ms},
                          {"burst", burst},
                          {"launches", launches},
                          {"memory",
                           {{"weights", memory.weights},
                            {"arena", memory.arena},
                            {"total", memory.total()},
                            {"live", live_bytes}}}};
  if (layers) document["layers"] = profile_json(*layers);
  if (!trace.empty()) document["trace"] = trace;
  return document;
}

Benchmark bench(const Path& path, const BenchOptions& options) {
  const Call call(options);
  if (!options.data.empty() && !options.shapes.empty())
    throw UserError("--shape is for random inputs, so it excludes --data");
  check_outputs({{FileKind::trace, options.trace}}, {path});
  const std::shared_ptr<Engine> engine = open_engine(path, options.device, options.threads);
  const std::vector<Tensor> inputs = inputs_for(*engine, options);
  Benchmark result{engine->device().info()};
  time_calls(engine, inputs, options, call, result);

  const auto count = [&](const Executable& executable) {
    result.memory.weights += executable.memory().weights;
    result.memory.arena += executable.memory().arena;
    result.live_bytes += peak_live_bytes(executable.graph(), executable.schedule());
    result.launches += executable.launch_count();
  };
  if (const std::shared_ptr<const Executable> only = engine->executable_for(views_of(inputs))) {
    count(*only);
  } else {
    for (const Execution* stage : engine->planner()->last_stages()) count(stage->executable());
  }
  if (!options.profile && options.trace.empty()) return result;
  std::vector<ProfiledLayer> layers =
      profile_layers(*engine, inputs, result.latency.min > long_run_ms ? 1 : 7);
  result.trace = options.trace;
  if (!result.trace.empty())
    write_file(result.trace, trace_text(layers, path, result.device, result.latency.median));
  if (options.profile) result.layers = std::move(layers);
  return result;
}

}  // namespace ridgeline::compiler
