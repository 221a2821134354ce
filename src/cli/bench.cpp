#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/open_engine.h"
#include "cli/trace.h"
#include "runtime/devices.h"
#include "runtime/timing.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

/// A GPU idles for some microseconds while a run is handed to it, which is not the engine's time. So on a GPU
/// short runs are timed back to back, in bursts of about this long.
constexpr double burst_ms = 4;
constexpr double longest_burst = 10;
constexpr double warm_up_share = 0.25;
/// An engine that takes longer than this is run fewer times.
constexpr std::chrono::milliseconds long_run{500};
constexpr size_t most_times = 100'000;

/// Times bursts for `seconds`, and at least `fewest` of them.
std::vector<double> time_bursts(const std::function<double(int)>& run, int burst, double seconds,
                                size_t fewest) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::vector<double> times;
  while (times.size() < fewest || (times.size() < most_times && std::chrono::steady_clock::now() < end)) {
    times.push_back(run(burst));
  }
  return times;
}

class Bench : public Command {
 public:
  void declare(Parser& parser) override {
    flags_.declare(parser);
    parser.add("--data", data_, "DIR", "Runs on the first of these samples (default: seeded random inputs)");
    parser
        .add("--shape", shapes_, "NAME:1x3x224x224",
             "The shape of a random input, for an engine with a range")
        .excludes("--data");
    parser.flag("--profile", profile_, "Times each layer as well");
    parser.add("--trace", trace_, "FILE.json", "Writes the layers' times as a timeline that Perfetto opens");
    parser.add("--seconds", seconds_, "S", "How long to time for (default: 1)").within(0, 3600);
    parser.add("--burst", burst_, "N", "Runs timed together (default: 1 on a CPU, up to 10 on a GPU)")
        .within(1, 10000);
  }

  Exit run(const Output& output) override {
    check_outputs({{FileKind::trace, trace_}}, {flags_.engine});
    OpenEngine engine(flags_);
    const DeviceInfo& device = engine.device();
    const std::vector<Tensor> inputs = data_.empty() ? engine.random_inputs(parse_shapes(shapes_))
                                                     : engine.load(engine.samples(data_), 0).inputs;
    const auto opened = std::chrono::steady_clock::now();
    engine.infer(inputs);
    const bool slow = std::chrono::steady_clock::now() - opened > long_run;
    const std::vector<Context*> contexts = engine.last_contexts();
    const auto run = [&](int times) { return engine.time(inputs, times); };

    const double rough_ms = std::ranges::min(time_bursts(run, 1, warm_up_share * seconds_, slow ? 1 : 3));
    const bool few = rough_ms > long_run.count();
    if (burst_ == 0) {
      const double runs =
          device.kind == DeviceKind::cuda ? std::ceil(burst_ms / std::max(rough_ms, 1e-6)) : 1;
      burst_ = static_cast<int>(std::min(runs, longest_burst));
    }
    const auto start = std::chrono::steady_clock::now();
    const std::vector<double> times = time_bursts(run, burst_, seconds_, few ? 3 : 10);
    const std::chrono::duration<double, std::milli> wall = std::chrono::steady_clock::now() - start;
    const Latency latency = latency_of(times);

    Engine::Memory memory;
    int64_t launches = 0, live = 0;
    for (const Context* context : contexts) {
      memory.weights += context->engine().memory().weights;
      memory.arena += context->engine().memory().arena;
      live += peak_live_bytes(context->engine().graph(), context->engine().schedule());
      launches += context->engine().launch_count();
    }
    std::vector<ProfiledLayer> layers;
    if (profile_ || !trace_.empty()) layers = profile_layers(contexts, few ? 1 : 7);
    if (!trace_.empty()) write_file(trace_, trace_text(layers, flags_.engine, device, latency.median));
    if (output.json) {
      json document{{"device", device_to_json(device)},
                    {"latency_ms",
                     {{"median", latency.median},
                      {"mean", latency.mean},
                      {"p90", latency.p90},
                      {"p99", latency.p99},
                      {"min", latency.min}}},
                    {"runs", times.size() * burst_},
                    {"wall_ms", wall.count()},
                    {"burst", burst_},
                    {"launches", launches},
                    {"memory",
                     {{"weights", memory.weights},
                      {"arena", memory.arena},
                      {"total", memory.total()},
                      {"live", live}}}};
      if (profile_) document["layers"] = profile_json(layers);
      if (!trace_.empty()) document["trace"] = trace_;
      Output::document(document);
      return Exit::done;
    }
    Output::line(fmt::format("{:.4g} ms median on {}", latency.median, device_text(device)));
    Output::table(
        {{"latency", fmt::format("min {:.4g}, mean {:.4g}, p90 {:.4g}, p99 {:.4g} ms, over {} runs",
                                 latency.min, latency.mean, latency.p90, latency.p99, times.size() * burst_)},
         {"launches", std::to_string(launches)},
         {"memory",
          fmt::format("{} of weights, {} of arena", size_text(memory.weights), size_text(memory.arena))}});
    if (profile_) print_profile(layers);
    if (!trace_.empty()) {
      Output::line();
      Output::line(fmt::format("Trace: {}, for ui.perfetto.dev", trace_));
    }
    return Exit::done;
  }

 private:
  EngineFlags flags_;
  std::string data_;
  std::vector<std::string> shapes_;
  bool profile_ = false;
  std::string trace_;
  double seconds_ = 1;
  int burst_ = 0;
};

const bool registered = register_command<Bench>("bench", "Time an engine");

}  // namespace
}  // namespace ridgeline::cli
