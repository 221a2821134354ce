// The hidden command that runs many others in one process, since starting on a GPU takes longer than a small
// model does. Each line of standard input is a JSON list of arguments, and is answered by "#exit CODE".

#include <fmt/format.h>

#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/command.h"

namespace ridgeline::cli {
namespace {

class Batch : public Command {
 public:
  void declare(Parser& /*parser*/) override {}

  Exit run(const Output& /*output*/) override {
    for (std::string line; std::getline(std::cin, line);) {
      Output::line(fmt::format("#exit {}", static_cast<int>(run_program(nlohmann::json::parse(line)))));
      std::fflush(stdout);
    }
    return Exit::done;
  }
};

const bool has_batch = register_command<Batch>("batch", "");

}  // namespace
}  // namespace ridgeline::cli
