#include <fmt/format.h>

#include "cli/command.h"
#include "cli/plan_output.h"
#include "compiler/build.h"
#include "compiler/option_values.h"

namespace ridgeline::cli {
namespace {

class Build : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("model", model_, "MODEL.onnx", "The model").required();
    parser.add("-o,--output", engine_, "ENGINE", "The engine to write").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    const Built built = build(model_, engine_, options_);
    if (output.json) {
      Output::document(built.json());
    } else {
      const size_t count = built.plan.layers.size();
      const std::string layers = fmt::format(", {} layer{}", count, count == 1 ? "" : "s");
      Output::line(fmt::format("Wrote {} ({}{})", built.engine, size_text(built.file_bytes),
                               built.flexible && built.flexible->staged ? "" : layers));
      print_summary(built.plan, built.flexible);
    }
    return Exit::done;
  }

 private:
  std::string model_, engine_;
  BuildOptions options_;
};

const bool has_build = register_command<Build>("build", "Compile a model by one route, quickly");

}  // namespace
}  // namespace ridgeline::cli
