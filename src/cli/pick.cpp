#include "compiler/pick.h"

#include "cli/command.h"
#include "cli/study_output.h"

namespace ridgeline::cli {
namespace {

class Pick : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("study", study_, "STUDY", "The study that 'tune' wrote").required();
    parser.add("-o,--output", engine_, "ENGINE", "Where to write the winner's engine").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override { return print_tuning(pick(study_, engine_, options_), output); }

 private:
  std::string study_, engine_;
  PickOptions options_;
};

const bool has_pick =
    register_command<Pick>("pick", "Build a study's winner for another tolerance, with no new trials");

}  // namespace
}  // namespace ridgeline::cli
