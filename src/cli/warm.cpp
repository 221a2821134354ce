#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/device_json.h"
#include "cli/command.h"
#include "compiler/warm.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

void print_warming(const nlohmann::json& result) {
  if (result["cache"].is_null())
    return Output::line(fmt::format("Nothing to do: {} keeps no kernels on disk",
                                    device_text(device_from_json(result["device"]))));
  const int compiled = result["shapes"], skipped = result["skipped"];
  Output::line(fmt::format("The kernels of {} shape{} are in {}", compiled, compiled == 1 ? "" : "s",
                           result["cache"].get<std::string>()));
  if (skipped > 0) Output::line(fmt::format("The model refuses {} more, as --verbose shows", skipped));
}

class Warm : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("engine", engine_, "ENGINE", "The engine").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    output.show(warm(engine_, options_), print_warming);
    return Exit::done;
  }

 private:
  std::string engine_;
  WarmOptions options_;
};

const bool has_warm = register_command<Warm>("warm", "Compile an engine's GPU kernels ahead of its use");

}  // namespace
}  // namespace ridgeline::cli
