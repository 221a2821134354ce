#include "trtexec/tuning_cache.h"

#include <fmt/ranges.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/stored_json.h"
#include "base/version.h"
#include "knobs/expression.h"

namespace ridgeline::trtexec {
namespace {

using nlohmann::ordered_json;

constexpr std::string_view program = "ridgeline trtexec";

std::string line_of(const ordered_json& record) {
  return record.dump(-1, ' ', false, ordered_json::error_handler_t::replace) + '\n';
}

std::string shell_word(std::string_view word) {
  if (word.find_first_of(" \t\n\"'\\|&;<>()[]{}*?$`#!~") == word.npos) return std::string(word);
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return quoted + '\'';
}

}  // namespace

TuningCache::TuningCache(const Flags& flags, const Accuracy& accuracy, Search search,
                         const Expression& expression)
    : path_(flags.text("--tuningCacheFile")) {
  std::vector<std::string> argv{std::string(program)};
  std::string command_line(program);
  for (const auto& [name, value] : flags.arguments()) {
    argv.push_back(value.empty() ? name : name + '=' + value);
    command_line += ' ' + shell_word(argv.back());
  }
  Expression defaults;
  for (const Knob* knob : all_knobs()) defaults.push_back({knob, "", {std::string(knob->default_value)}});
  header_ =
      line_of({{"tuner_version", version()},
               {"accuracy_algorithm", accuracy.metric == Metric::linf ? "lInf" : name_of(accuracy.metric)},
               {"accuracy_parameter",
                {{"atol", accuracy.closeness.atol},
                 {"rtol", accuracy.closeness.rtol},
                 {"epsilon", accuracy.threshold ? ordered_json(*accuracy.threshold) : ordered_json()}}},
               {"searching_algorithm", name_of(search)},
               {"command_line", command_line},
               {"default_build_route", expression_text(defaults)},
               {"tuning_expr", expression_text(expression)},
               {"directory", std::filesystem::current_path().string()},
               {"argv", argv}});
}

void TuningCache::extend(const Iterations& iterations, const Standings& standings) {
  if (!written_) return replace(iterations, standings);
  std::ofstream file(path_, std::ios::app);
  for (; *written_ < iterations.size(); ++*written_) file << line_of(iterations.record(standings, *written_));
  if (!file.flush()) throw UserError("cannot write the tuning cache '{}'", path_);
}

void TuningCache::replace(const Iterations& iterations, const Standings& standings) {
  std::string text = header_;
  for (size_t number = 0; number < iterations.size(); ++number)
    text += line_of(iterations.record(standings, number));
  write_file(path_, text);
  written_ = iterations.size();
}

StoredSweep read_sweep(const std::string& path) {
  const std::string text = read_file(path);
  StoredSweep sweep;
  try {
    const ordered_json header = ordered_json::parse(text.substr(0, text.find('\n')));
    if (header.at("argv").at(0) != program) {
      throw UserError(
          "'{}' is a tuning cache of TensorRT's, whose routes and times only TensorRT can use. Start the "
          "sweep again with '{}' and Ridgeline's knobs, which --helpBuildRoute lists",
          path, program);
    }
    sweep.directory = header.at("directory");
    for (const std::string& argument : header.at("argv").get<std::vector<std::string>>()) {
      const bool replaced =
          argument.starts_with("--tuneBuildRoute") || argument.starts_with("--tuningCacheFile");
      if (argument != program && !replaced) sweep.arguments.push_back(argument);
    }
    sweep.arguments.push_back("--tuneBuildRoutes=" + header.at("tuning_expr").get<std::string>());
  } catch (const ordered_json::exception& error) {
    throw UserError("'{}' is not a tuning cache, or its first line is damaged: {}. Start the sweep again",
                    path, stored::fault_of(error));
  }
  if (!std::filesystem::exists(TuningCache::study_of(path))) {
    throw UserError(
        "the sweep of '{}' cannot continue without its study, '{}'. Put that back, or start again", path,
        TuningCache::study_of(path));
  }
  return sweep;
}

}  // namespace ridgeline::trtexec
