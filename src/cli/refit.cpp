#include "compiler/refit.h"

#include <fmt/format.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/plan_output.h"

namespace ridgeline::cli {
namespace {

class Refit : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("engine", engine_, "ENGINE", "The engine whose decisions to keep").required();
    parser.add("model", model_, "NEW.onnx", "A model of the same architecture, with new weights").required();
    parser.add("-o,--output", output_, "OUT", "The engine to write, which may be ENGINE").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    const Refitted refitted = refit(engine_, model_, output_, options_);
    const bool passed = refitted.miss.empty();
    if (!passed)
      log::note(
          fmt::format("No engine is written, since {}. 'ridgeline tune' finds a route for the new weights",
                      refitted.miss));
    if (output.json) {
      nlohmann::json document = refitted.json();
      if (!passed) document["exit_code"] = static_cast<int>(Exit::no_route);
      Output::document(document);
    } else if (passed) {
      Output::line(fmt::format("Wrote {}", refitted.engine));
      print_summary(refitted.plans.front(), refitted.flexible);
    }
    return passed ? Exit::done : Exit::no_route;
  }

 private:
  std::string engine_, model_, output_;
  RefitOptions options_;
};

const bool has_refit =
    register_command<Refit>("refit", "Put new weights under a tuned engine's decisions, and check it again");

}  // namespace
}  // namespace ridgeline::cli
