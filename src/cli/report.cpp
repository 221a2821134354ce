#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "compiler/report.h"

namespace ridgeline::cli {
namespace {

class Report : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("study", study_, "STUDY", "The study that 'tune' wrote").required();
    parser.add("-o,--output", file_, "FILE.html", "Where to write the report").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    const bool timed = write_report(study_, file_, options_);
    output.json ? Output::document({{"study", study_}, {"report", file_}, {"layers_timed", timed}})
                : Output::line("Report: " + file_);
    return Exit::done;
  }

 private:
  std::string study_, file_;
  ReportOptions options_;
};

const bool has_report = register_command<Report>("report", "Write a study as one interactive HTML page");

}  // namespace
}  // namespace ridgeline::cli
