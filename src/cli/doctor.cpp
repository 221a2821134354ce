#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "compiler/doctor.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

void print_facts(const json& facts) {
  const auto text = [](const json& value) { return value.get<std::string>(); };
  Output::line(fmt::format("Ridgeline {} in {}", text(facts["version"]), text(facts["installation"])));
  for (const json& device : facts["devices"]) {
    Output::line();
    Output::line(fmt::format("{}: {}, {}", text(device["device"]), text(device["name"]),
                             text(device["architecture"])));
    const std::vector<std::string> precisions = device["precisions"];
    std::vector<std::vector<std::string>> rows{
        {device["kind"] == "cuda" ? "multiprocessors" : "threads", device["processors"].dump()},
        {"precisions", fmt::format("{}", fmt::join(precisions, ", "))},
        {"heuristic", device["heuristic"]}};
    for (const auto& [library, release] : device["versions"].items()) rows.push_back({library, release});
    Output::table(rows);
  }
  for (const json& device : facts["unusable"]) {
    Output::line();
    Output::line(fmt::format("{}: not usable: {}", text(device["device"]), text(device["reason"])));
  }
  Output::line();
  Output::line("What a GPU needs:");
  std::vector<std::vector<std::string>> rows;
  for (const json& library : facts["libraries"]) {
    rows.push_back({library["name"],
                    library["found"] ? text(library["path"]) : "not found. " + text(library["remedy"])});
  }
  Output::table(rows);
  for (const json& conflict : facts["conflicts"]) Output::line("Conflict: " + text(conflict));
}

class Doctor : public Command {
 public:
  void declare(Parser& /*parser*/) override {}

  Exit run(const Output& output) override {
    output.show(doctor(), print_facts);
    return Exit::done;
  }
};

const bool has_doctor = register_command<Doctor>(
    "doctor", "Say which devices and libraries were found, and what to do about the rest");

}  // namespace
}  // namespace ridgeline::cli
