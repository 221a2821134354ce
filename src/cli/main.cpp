#include <fmt/format.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/command.h"

namespace ridgeline::cli {

Parser::Option& Parser::Option::required() {
  option_->required();
  return *this;
}

Parser::Option& Parser::Option::one_of(const std::vector<std::string>& values) {
  option_->check(CLI::IsMember(values));
  return *this;
}

Parser::Option& Parser::Option::within(double low, double high) {
  option_->check([low, high](const std::string& text) {
    double value = 0;
    const bool fits = CLI::detail::lexical_cast(text, value) && value >= low && value <= high;
    return fits ? "" : fmt::format("'{}' is not a number from {} to {}", text, low, high);
  });
  return *this;
}

Parser::Option& Parser::Option::excludes(const std::string& name) {
  option_->excludes(name);
  return *this;
}

template <class T>
Parser::Option Parser::add(const std::string& names, T& value, const std::string& form,
                           const std::string& help) {
  CLI::Option* option = app_.add_option(names, value, help)->type_name(form);
  if (help.empty()) option->group("");
  if constexpr (std::is_same_v<T, std::vector<std::string>>) option->allow_extra_args(false);
  return Option(option);
}

using Text = const std::string&;
template Parser::Option Parser::add(Text, std::string&, Text, Text);
template Parser::Option Parser::add(Text, int&, Text, Text);
template Parser::Option Parser::add(Text, double&, Text, Text);
template Parser::Option Parser::add(Text, std::optional<std::string>&, Text, Text);
template Parser::Option Parser::add(Text, std::optional<double>&, Text, Text);
template Parser::Option Parser::add(Text, std::vector<std::string>&, Text, Text);

Parser::Option Parser::flag(const std::string& names, bool& value, const std::string& help) {
  CLI::Option* option = app_.add_flag(names, value, help);
  if (help.empty()) option->group("");
  return Option(option);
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

}  // namespace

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
  try {
    app.parse(reversed_arguments(given));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::done;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    throw UserError("{}. See 'ridgeline {}--help'", error.what(),
                    chosen.empty() ? "" : chosen[0]->get_name() + ' ');
  }
  log::set_verbose(verbose);
  return command_of.at(app.get_subcommands().front())->run(output);
}

namespace {

/// The library that starts this program names its own process, so that no command outlives its caller. `tune`
/// then keeps what it has found, as on any SIGTERM.
void follow_caller() {
  const char* caller = std::getenv("RIDGELINE_CALLER");
  if (caller == nullptr) return;
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (caller != std::to_string(::getppid())) std::raise(SIGTERM);
  ::unsetenv("RIDGELINE_CALLER");
}

/// A caller's ignored and blocked signals are inherited. Without SIGCHLD no worker's fate could be learnt.
void restore_signals() {
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGCHLD, SIG_DFL);
}

}  // namespace

Exit run_program(const std::vector<std::string>& given) {
  restore_signals();
  follow_caller();
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails as on a full disk.
  const Output output{std::ranges::count(given, "--json") > 0};
  try {
    const Exit exit = dispatch(given);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return exit;
    return Output().fail(Exit::bad_input, "cannot write standard output. Check that its disk has room");
  } catch (const UserError& error) {
    return output.fail(Exit::bad_input, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return output.fail(Exit::bad_input, fmt::format("cannot use '{}': {}", printable(error.path1().string()),
                                                    error.code().message()));
  } catch (const std::bad_alloc&) {
    return output.fail(Exit::bad_input,
                       "there is not enough memory. Use a smaller --shape or --workspace, or free some");
  } catch (const std::exception& error) {
    return output.fail(Exit::our_fault, fmt::format("{}\nThis is a fault in Ridgeline. Please report it",
                                                    printable(error.what())));
  }
}

}  // namespace ridgeline::cli

int main(int argc, char** argv) {
  return static_cast<int>(ridgeline::cli::run_program({argv + 1, argv + argc}));
}
