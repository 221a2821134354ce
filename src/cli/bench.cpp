#include <fmt/format.h>

#include "cli/command.h"
#include "cli/plan_output.h"
#include "compiler/bench.h"
#include "compiler/option_values.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

void print_benchmark(const Benchmark& result) {
  const Latency& latency = result.latency;
  Output::line(fmt::format("{:.4g} ms median on {}", latency.median, device_text(result.device)));
  Output::table({{"latency", fmt::format("min {:.4g}, mean {:.4g}, p90 {:.4g}, p99 {:.4g} ms, over {} runs",
                                         latency.min, latency.mean, latency.p90, latency.p99, result.runs)},
                 {"launches", std::to_string(result.launches)},
                 {"memory", fmt::format("{} of weights, {} of arena", size_text(result.memory.weights),
                                        size_text(result.memory.arena))}});
  if (result.layers) print_profile(*result.layers);
  if (result.trace.empty()) return;
  Output::line();
  Output::line(fmt::format("Trace: {}, for ui.perfetto.dev", result.trace));
}

class Bench : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("engine", engine_, "ENGINE", "The engine").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    const Benchmark result = bench(engine_, options_);
    output.json ? Output::document(result.json()) : print_benchmark(result);
    return Exit::done;
  }

 private:
  std::string engine_;
  BenchOptions options_;
};

const bool has_bench = register_command<Bench>("bench", "Time an engine");

}  // namespace
}  // namespace ridgeline::cli
