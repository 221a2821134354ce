#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/device_json.h"
#include "cli/command.h"
#include "compiler/profile_device.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

void print_database(const nlohmann::json& result) {
  Output::line(fmt::format("Wrote {}, for {}: {} problems, of which {} are new",
                           result["database"].get<std::string>(),
                           device_text(device_from_json(result["device"])), result["problems"].dump(),
                           result["new_problems"].dump()));
}

class ProfileDevice : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("-o,--output", database_, "FILE",
               "The database (default: the one that other commands find by themselves)");
    parser.add(options_of(options_));
  }

  Exit run(const Output& output) override {
    output.show(make_database(database_, options_), print_database);
    return Exit::done;
  }

 private:
  std::string database_;
  ProfileOptions options_;
};

const bool has_profile_device =
    register_command<ProfileDevice>("profile-device", "Measure this device, so that the heuristic knows it");

}  // namespace
}  // namespace ridgeline::cli
