#include "compiler/compare.h"

#include <fmt/ranges.h>

#include "cli/command.h"

namespace ridgeline::cli {
namespace {

void print_trace(const ErrorTrace& trace) {
  const auto figure = [](double error) { return fmt::format("{:.3g}", error); };
  Output::line(fmt::format("rel-l2 against the model on the {} device, on the worst of {} sample{}:",
                           trace.reference, trace.samples, trace.samples == 1 ? "" : "s"));
  std::vector<std::vector<std::string>> rows{
      {"", "error", "own error", "largest difference", "type", "tensor", "layer", "op", "precision"}};
  for (const ErrorTrace::Row& row : trace.rows) {
    rows.push_back({row.stands_out ? "*" : "", figure(row.error), figure(row.own_error),
                    figure(row.largest_difference), std::string(name_of(row.type)), row.tensor,
                    row.layer.name, row.layer.op, std::string(name_of(row.layer.precision))});
  }
  Output::table(rows);
  Output::line(
      "A layer's own error is what it makes from the reference's inputs. * marks those that stand out.");
  Output::line();
  for (const auto& [name, error] : trace.outputs)
    Output::line(fmt::format("Output '{}' differs from the samples' own by {}.", name, figure(error)));
  const ErrorTrace::Row* first = trace.first();
  if (first == nullptr) return Output::line("No layer's own error stands out.");
  const auto tell = [&](std::string_view lead, const ErrorTrace::Row& row) {
    Output::line(fmt::format("{} layer '{}': {} in tensor '{}'. It runs {} in {}, by {}.", lead,
                             row.layer.name, figure(row.own_error), row.tensor, fmt::join(row.nodes, ", "),
                             name_of(row.layer.precision), row.layer.tactic.id()));
  };
  const ErrorTrace::Row& worst = *std::ranges::max_element(trace.rows, {}, &ErrorTrace::Row::own_error);
  if (worst.layer.name != first->layer.name) tell("The largest own error is in", worst);
  tell("The error first arises in", *first);
}

class Compare : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("engine", engine_, "ENGINE", "The engine").required();
    parser.add("model", model_, "MODEL.onnx", "The model that it should agree with").required();
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    const ErrorTrace trace = compare(engine_, model_, options_);
    output.json ? Output::document(trace.json()) : print_trace(trace);
    return Exit::done;
  }

 private:
  std::string engine_, model_;
  CompareOptions options_;
};

const bool has_compare =
    register_command<Compare>("compare", "Show, by ONNX tensor, where an engine's error arises");

}  // namespace
}  // namespace ridgeline::cli
