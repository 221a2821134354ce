#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/device_json.h"
#include "base/stored_json.h"
#include "cli/command.h"
#include "compiler/run_samples.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

void print_outputs(const nlohmann::json& result) {
  std::vector<std::vector<std::string>> rows;
  for (const nlohmann::json& port : result["outputs"]) {
    rows.push_back({port["file"], port["name"], port["type"], shape_text(port["shape"].get<Shape>())});
    if (port.contains("rel_l2"))
      rows.back().push_back(
          fmt::format("rel-l2 {:.3g} against the samples' own", stored::real_of(port["rel_l2"])));
  }
  const size_t count = result["samples"].size();
  Output::line(fmt::format("Ran {} sample{} on {} into {}", count, count == 1 ? "" : "s",
                           device_text(device_from_json(result["device"])),
                           result["out"].get<std::string>()));
  Output::table(rows);
}

class RunSamples : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("engine", engine_, "ENGINE", "The engine").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    output.show(run_samples(engine_, options_), print_outputs);
    return Exit::done;
  }

 private:
  std::string engine_;
  RunOptions options_;
};

const bool has_run = register_command<RunSamples>("run", "Run an engine on samples and write its outputs");

}  // namespace
}  // namespace ridgeline::cli
