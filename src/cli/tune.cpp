#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/progress_bar.h"
#include "cli/signals.h"
#include "cli/socket_metric.h"
#include "cli/study_output.h"
#include "compiler/tune.h"
#include "compiler/tuning/terms.h"
#include "compiler/tuning/words.h"
#include "knobs/route_text.h"

namespace ridgeline::cli {
namespace {

void print_routes(Search search, const std::vector<Route>& routes, const Output& output) {
  std::string_view note = "each is tried, as far as the budget goes";
  if (search == Search::mixed) note = "each is tried, and then the combinations of the knobs that gained";
  if (search == Search::automatic) note = "auto chooses among these and their combinations as it goes";
  log::note(fmt::format("{} routes: {}", routes.size(), note));
  std::vector<std::string> texts;
  for (const Route& route : routes) texts.push_back(route_text(route));
  if (output.json)
    return Output::document({{"search", name_of(search)}, {"count", texts.size()}, {"routes", texts}});
  for (const std::string& text : texts) Output::line(route_words(text));
}

class Tune : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("model", model_, "MODEL.onnx", "The model").required();
    parser.add("-o,--output", engine_, "ENGINE", "Where to write the winner's engine");
    parser.add(options_of(options_));
    parser.flag("--dry-run", dry_run_, "List the routes, and build nothing");
    parser.add("--metric-fd", metric_socket_, "N", "");
  }

  Exit run(const Output& output) override {
    if (!metric_socket_.empty()) {
      options_.custom_metric = socket_metric(metric_socket_);
      if (options_.metric.empty()) options_.metric = name_of(Metric::rel_l2);
    }
    if (dry_run_) {
      print_routes(search_of(options_), routes_to_try(model_, options_), output);
      return Exit::done;
    }
    if (engine_.empty()) throw UserError("give -o ENGINE: where to write the engine");
    return print_tuning(search(), output);
  }

 private:
  /// The bar lasts as long as this.
  Tuning search() const {
    TuneOptions options = options_;
    options.observer = tuning_observer(budget_of(options));
    return tune(model_, engine_, options, {.on_start = catch_interruptions});
  }

  std::string model_, engine_, metric_socket_;
  bool dry_run_ = false;
  TuneOptions options_;
};

const bool has_tune = register_command<Tune>("tune", "Find the fastest engine within a tolerance");

}  // namespace
}  // namespace ridgeline::cli
