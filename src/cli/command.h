#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "compiler/failure.h"
#include "compiler/options.h"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace ridgeline::cli {

using namespace compiler;

/// Declares a command's arguments. It keeps CLI11's header, which is slow to compile, in one file.
class Parser {
 public:
  class Argument {
   public:
    explicit Argument(CLI::Option* option) : option_(option) {}
    void required();

   private:
    CLI::Option* option_;
  };

  explicit Parser(CLI::App& app) : app_(app) {}

  /// Rows of the table of options.
  void add(const Options& options);
  /// What the table lacks. `names` is "-o,--output", or a bare word for a positional argument. `form` is what
  /// help shows for the value, such as "FILE". One without help is hidden.
  Argument add(const std::string& names, std::string& value, const std::string& form,
               const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);
  /// Calls `take` each time that the option is given, in the order of the command line, with its value or "".
  /// One without help is hidden.
  void each(const std::string& names, const std::string& form, const std::string& help, bool needs_value,
            const std::function<void(const std::string&)>& take);

 private:
  CLI::App& app_;
};

/// Standard output. With --json it is one document, so a command calls either `document` once, or `line`.
struct Output {
  bool json = false;

  /// Bytes that are not UTF-8 become U+FFFD.
  static void document(const nlohmann::json& document);
  /// Under --json that, and otherwise whatever `print` makes of it.
  void show(const nlohmann::json& document, const std::function<void(const nlohmann::json&)>& print) const;
  /// One `printable` line, whatever names it holds.
  static void line(std::string_view text = "");
  /// Rows in aligned columns, indented by two spaces.
  static void table(std::vector<std::vector<std::string>> rows);

  /// Reports the error that ends the program, and returns `code`. `message` is as an Error has it.
  Exit fail(Exit code, std::string_view message) const;
};

/// One subcommand. Every one has --json and --verbose without declaring them.
class Command {
 public:
  virtual ~Command() = default;

  virtual void declare(Parser& parser) = 0;
  /// A UserError that leaves it gives exit 2 and any other exception exit 1, with the message on standard
  /// error and, under --json, in a document of its own. So print the document last.
  virtual Exit run(const Output& output) = 0;
  /// Called when its arguments are refused or `run` throws, unless --json is given.
  virtual void note_failure() const {}
};

struct CommandEntry {
  std::string name;
  /// One line for the help. A command without one is hidden.
  std::string summary;
  std::function<std::unique_ptr<Command>()> make;
};

/// Runs a command line, without the program's name. Any error is reported, and turned into its exit code.
Exit run_program(const std::vector<std::string>& given);

/// In the order of their names.
std::vector<CommandEntry>& commands();
bool register_command(CommandEntry entry);

/// Each command's file ends with `const bool has_build = register_command<Build>("build", "...");`.
template <class Kind>
bool register_command(std::string name, std::string summary) {
  return register_command({std::move(name), std::move(summary), [] { return std::make_unique<Kind>(); }});
}

}  // namespace ridgeline::cli
