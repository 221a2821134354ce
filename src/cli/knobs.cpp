#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "knobs/expression.h"

namespace ridgeline::cli {
namespace {

nlohmann::json knob_json(const Knob& knob) {
  return {{"name", knob.name},
          {"default", knob.default_value},
          {"values", knob.values()},
          {"stage", name_of(knob.stage)},
          {"devices", name_of(knob.devices)},
          {"per_layer", knob.scope == Knob::Scope::layer},
          {"changes_numerics", knob.numerics == Knob::Numerics::changes},
          {"help", knob.help}};
}

std::string values_text(const Knob& knob) {
  return knob.value_list.empty() ? "any text" : std::string(knob.value_list);
}

void print_knob(const Knob& knob) {
  Output::line(fmt::format("-{}: {}", knob.name, knob.help));
  Output::table(
      {{"values", values_text(knob)},
       {"default", std::string(knob.default_value)},
       {"stage", std::string(name_of(knob.stage))},
       {"devices", std::string(name_of(knob.devices))},
       {"scope", knob.scope == Knob::Scope::layer
                     ? fmt::format("the model, or some layers by -{}@GLOB=value", knob.name)
                     : "the whole model"},
       {"numerics", knob.numerics == Knob::Numerics::changes ? "changes results"
                                                             : "changes only the order of rounding"}});
}

void print_knobs() {
  for (size_t stage = 0; stage < names_of(Knob::Stage{}).size(); ++stage) {
    Output::line(fmt::format("{}:", names_of(Knob::Stage{})[stage]));
    for (const Knob* knob : all_knobs()) {
      if (static_cast<size_t>(knob->stage) != stage) continue;
      Output::line(fmt::format(
          "  -{}{}=[{}]  default {}{}{}", knob->name, knob->scope == Knob::Scope::layer ? "[@GLOB]" : "",
          values_text(*knob), knob->default_value,
          knob->devices == Knob::Devices::all ? "" : fmt::format(", {} only", name_of(knob->devices)),
          knob->numerics == Knob::Numerics::changes ? ", changes results" : ""));
      Output::line(fmt::format("      {}", knob->help));
    }
  }
}

class Knobs : public Command {
 public:
  void declare(Parser& parser) override { parser.add("name", name_, "NAME", "One knob. By default, all"); }

  Exit run(const Output& output) override {
    std::vector<const Knob*> knobs(all_knobs().begin(), all_knobs().end());
    if (!name_.empty()) knobs = {&knob_named(name_)};
    if (output.json) {
      nlohmann::json list = nlohmann::json::array();
      for (const Knob* knob : knobs) list.push_back(knob_json(*knob));
      Output::document({{"knobs", list}});
    } else if (!name_.empty()) {
      print_knob(*knobs[0]);
    } else {
      print_knobs();
    }
    return Exit::done;
  }

 private:
  std::string name_;
};

const bool has_knobs = register_command<Knobs>("knobs", "List the knobs that a route can set");

}  // namespace
}  // namespace ridgeline::cli
