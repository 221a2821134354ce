#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/command.h"
#include "cli/signals.h"

namespace ridgeline::cli {

void Parser::Argument::required() { option_->required(); }

void Parser::add(const Options& options) {
  for (const Option& option : options) {
    const std::string name = fmt::format("--{}", option.flag), help(option.help);
    if (option.flag == "verbose") continue;  // Every command has it.
    if (option.kind == Option::Kind::Switch) {
      app_.add_flag(name, *std::get<bool*>(option.place), help);
      continue;
    }
    CLI::Option* added = app_.add_option_function<std::string>(
        name, [option](const std::string& text) { option.set(text); }, help);
    added->type_name(std::string(option.form));
    if (option.repeats()) added->trigger_on_parse();
  }
}

Parser::Argument Parser::add(const std::string& names, std::string& value, const std::string& form,
                             const std::string& help) {
  CLI::Option* option = app_.add_option(names, value, help)->type_name(form);
  if (help.empty()) option->group("");
  return Argument(option);
}

void Parser::flag(const std::string& names, bool& value, const std::string& help) {
  app_.add_flag(names, value, help);
}

void Parser::each(const std::string& names, const std::string& form, const std::string& help,
                  bool needs_value, const std::function<void(const std::string&)>& take) {
  CLI::Option* option = app_.add_option_function<std::string>(names, take, help);
  option->option_text(form.empty() ? " " : form)->expected(needs_value ? 1 : 0, 1)->trigger_on_parse();
  if (help.empty()) option->group("");
}

namespace {

/// Last first, as CLI11 takes them. It would give `--route=` the next argument as its value, so that becomes
/// `--route ""`.
std::vector<std::string> reversed_arguments(const std::vector<std::string>& given) {
  std::vector<std::string> arguments;
  for (const std::string& argument : given) {
    const bool empty_value = argument.starts_with("--") && argument.find('=') == argument.size() - 1;
    arguments.push_back(argument.substr(0, argument.size() - (empty_value ? 1 : 0)));
    if (empty_value) arguments.emplace_back();
  }
  std::ranges::reverse(arguments);
  return arguments;
}

void check_command_name(const std::vector<std::string>& given) {
  if (given.empty() || given[0].starts_with('-') ||
      std::ranges::count(commands(), given[0], &CommandEntry::name) > 0) {
    return;
  }
  std::vector<std::string> names;
  for (const CommandEntry& entry : commands()) {
    if (!entry.summary.empty()) names.push_back(entry.name);
  }
  throw UserError("there is no command '{}'. Did you mean '{}'? 'ridgeline --help' lists them", given[0],
                  nearest_name(given[0], names));
}

Exit dispatch(const std::vector<std::string>& given) {
  check_command_name(given);
  CLI::App app("Ridgeline compiles an ONNX model into the fastest engine within the error that you accept.",
               "ridgeline");
  app.set_version_flag("--version", fmt::format("ridgeline {}", version()));
  app.require_subcommand(1);
  Output output;
  bool verbose = false;
  std::map<const CLI::App*, std::unique_ptr<Command>> command_of;
  for (const CommandEntry& entry : commands()) {
    CLI::App* subcommand = app.add_subcommand(entry.name, entry.summary);
    if (entry.summary.empty()) subcommand->group("");
    Parser parser(*subcommand);
    (command_of[subcommand] = entry.make())->declare(parser);
    parser.flag("--json", output.json, "Print one JSON document on standard output");
    parser.flag("-v,--verbose", verbose, "Print details on standard error");
  }
  const auto note_failure = [&] {
    if (std::ranges::count(given, "--json") > 0) return;
    for (const CLI::App* chosen : app.get_subcommands()) command_of.at(chosen)->note_failure();
  };
  try {
    app.parse(reversed_arguments(given));
    log::Listener listener{.verbose = verbose};
    const log::Scope scope(&listener);
    return command_of.at(app.get_subcommands().front())->run(output);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::done;
  } catch (const CLI::ParseError& error) {
    note_failure();
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    throw UserError("{}. See 'ridgeline {}--help'", error.what(),
                    chosen.empty() ? "" : chosen[0]->get_name() + ' ');
  } catch (const std::exception&) {
    note_failure();
    throw;
  }
}

}  // namespace

Exit run_program(const std::vector<std::string>& given) {
  prepare_signals();
  const Output output{std::ranges::count(given, "--json") > 0};
  try {
    const Exit exit = dispatch(given);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return exit;
    return Output().fail(Exit::bad_input, "cannot write standard output. Check that its disk has room");
  } catch (const Stopped& stop) {
    log::note(stop.what());
    die_of_interruption();
  } catch (const std::exception&) {
    const auto [code, message] = current_failure();
    return output.fail(code, message);
  }
}

}  // namespace ridgeline::cli

int main(int argc, char** argv) {
  return static_cast<int>(ridgeline::cli::run_program({argv + 1, argv + argc}));
}
