#include "compiler/tuning/worker_setup.h"

#include <fmt/format.h>

#include "base/stored_json.h"
#include "ir/graph.h"

namespace ridgeline::compiler {
namespace {

using nlohmann::json;
using Texts = std::vector<std::string>;

// The settings that give an option its value.

Texts texts_of(const std::string& text) { return text.empty() ? Texts() : Texts{text}; }
Texts texts_of(const Path& path) { return texts_of(path.native()); }
Texts texts_of(const Texts& texts) { return texts; }
Texts texts_of(const api::option::Paths& paths) { return {paths.begin(), paths.end()}; }
Texts texts_of(std::integral auto value) { return {fmt::to_string(value)}; }
template <class T>
Texts texts_of(const std::optional<T>& value) {
  return value ? Texts{fmt::to_string(*value)} : Texts();
}

}  // namespace

std::string WorkerSetup::line() const {
  json values = json::object();
  ModelOptions copy = options;
  for (const Option& option : options_of(copy)) {
    json& list = values[option.member] = json::array();
    std::visit(Overloaded{[&](const api::option::Shapes* shapes) {
                            for (const auto& [name, shape] : *shapes)
                              list.push_back({{"name", stored::text(name)}, {"shape", shape}});
                          },
                          [&](const auto* value) {
                            for (const std::string& text : texts_of(*value))
                              list.push_back(stored::text(text));
                          }},
               option.place);
  }
  return json{{"model", stored::text(model)}, {"budget", budget_seconds}, {"options", values}}.dump();
}

WorkerSetup WorkerSetup::from_line(const std::string& line) {
  const json message = json::parse(line);
  WorkerSetup setup{stored::text_of(message.at("model")), {}, message.at("budget")};
  for (const Option& option : options_of(setup.options)) {
    for (const json& value : message.at("options").value(option.member, json::array())) {
      option.set(value.is_object() ? Setting(api::option::Shapes{{stored::text_of(value.at("name")),
                                                                  stored::integers_of(value.at("shape"))}})
                                   : Setting(stored::text_of(value)));
    }
  }
  return setup;
}

}  // namespace ridgeline::compiler
