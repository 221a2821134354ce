#include "base/version.h"
#include "cli/command.h"
#include "cli/plan_output.h"
#include "cli/progress_bar.h"
#include "cli/signals.h"
#include "knobs/expression.h"
#include "trtexec/job.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

/// `name` is "" for all of them, and may have its dash.
json knobs_json(std::string_view name) {
  if (name.starts_with('-')) name.remove_prefix(1);
  const Knob* only = name.empty() ? nullptr : &knob_named(name);
  json options = json::array();
  for (const Knob* knob : all_knobs()) {
    if (only != nullptr && knob != only) continue;
    const std::string values = knob->value_list.empty() ? "string" : fmt::format("[{}]", knob->value_list);
    options.push_back({{"option", fmt::format("-{}", knob->name)},
                       {"allowed_values", fmt::format("-{}={}", knob->name, values)},
                       {"default_value", knob->default_value},
                       {"devices", name_of(knob->devices)},
                       {"help", knob->help}});
  }
  return {{"tuner_version", version()}, {"tuner_options", options}};
}

trtexec::Console console_for(const Output& output) {
  trtexec::Console console{Output::line,
                           Output::table,
                           [](const Built& built) { print_summary(built.plan, built.flexible); },
                           print_profile,
                           tuning_observer,
                           catch_interruptions,
                           release_interruptions};
  if (!output.json) return console;
  const auto nothing = [](const auto& /*shown*/) {};
  return {nothing, nothing, nothing, nothing, console.observer, console.on_search, console.after_search};
}

class Trtexec : public Command {
 public:
  void declare(Parser& parser) override {
    for (const trtexec::Flags::Declared& flag : trtexec::Flags::declared()) {
      parser.each(flag.name, flag.form, flag.help, flag.needs_value,
                  [this, name = flag.name](const std::string& value) { flags_.add({name, value}); });
    }
  }

  Exit run(const Output& output) override {
    if (flags_.has("--helpBuildRoute")) {
      Output::document(knobs_json(flags_.text("--helpBuildRoute")));
      return Exit::done;
    }
    const json report = run_job(flags_, console_for(output));
    if (output.json) Output::document(report);
    return report["passed"] ? Exit::done : Exit::no_route;
  }

  void note_failure() const override { Output::line(trtexec::verdict(false)); }

 private:
  trtexec::Flags flags_;
};

const bool has_trtexec = register_command<Trtexec>("trtexec", "Build, time and tune with trtexec's flags");

}  // namespace
}  // namespace ridgeline::cli
