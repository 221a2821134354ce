#include "compiler/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "compiler/option_values.h"
#include "ir/graph.h"

namespace ridgeline::compiler {
namespace {

std::string text_of(const Option& option, const Setting& setting) {
  if (const auto* text = std::get_if<std::string>(&setting)) {
    if (text->find('\0') == std::string::npos) return *text;
    throw UserError("--{} cannot hold a null character", option.flag);
  }
  if (const auto* number = std::get_if<double>(&setting)) return fmt::to_string(*number);
  if (const auto* on = std::get_if<bool>(&setting); on != nullptr && option.kind == Option::Kind::Switch)
    return *on ? "true" : "false";
  throw UserError("--{} takes {}", option.flag, option.form.empty() ? "true or false" : option.form);
}

bool switch_of(const Option& option, const std::string& text) {
  if (text == "true" || text == "1") return true;
  if (text == "false" || text == "0") return false;
  throw UserError("--{} '{}' is neither true nor false", option.flag, text);
}

double number_of(const Option& option, const std::string& text) {
  return parse_number(text, fmt::format("--{}", option.flag), option.least, option.most);
}

int integer_of(const Option& option, const std::string& text) {
  const double number = number_of(option, text);
  if (number != std::floor(number)) throw UserError("--{} '{}' is not a whole number", option.flag, text);
  return static_cast<int>(number);
}

}  // namespace

void Option::set(const Setting& setting) const {
  if (const auto* shapes = std::get_if<api::option::Shapes>(&setting);
      shapes != nullptr && kind == Kind::Shapes) {
    for (const auto& [name, shape] : *shapes)
      add_shape(*std::get<api::option::Shapes*>(place), name, shape, flag);
    return;
  }
  const std::string text = text_of(*this, setting);
  std::visit(Overloaded{[&](bool* on) { *on = switch_of(*this, text); },
                        [&](int* value) { *value = integer_of(*this, text); },
                        [&](std::optional<int>* value) { *value = integer_of(*this, text); },
                        [&](std::optional<double>* value) { *value = number_of(*this, text); },
                        [&](std::string* value) {
                          *value = kind == Kind::List && !value->empty() ? *value + ',' + text : text;
                        },
                        [&](Path* path) { *path = text; },
                        [&](std::vector<std::string>* texts) { texts->push_back(text); },
                        [&](api::option::Paths* paths) { paths->emplace_back(text); },
                        [&](api::option::Shapes* shapes) { read_shapes(text, *shapes, flag); }},
             place);
}

void Option::check() const {
  const auto check_number = [&](const auto* value) {
    if (const std::optional<double> number = *value) number_of(*this, fmt::to_string(*number));
  };
  std::visit(Overloaded{[&](int* value) { check_number(value); },
                        [&](std::optional<int>* value) { check_number(value); },
                        [&](std::optional<double>* value) { check_number(value); },
                        [&](api::option::Shapes* shapes) {
                          api::option::Shapes checked;
                          for (const auto& [name, shape] : *shapes) add_shape(checked, name, shape, flag);
                        },
                        [](auto* /*text*/) {}},
             place);
}

#define RIDGELINE_SLOT(kind, member, ...) Option{Option::Kind::kind, &options.member, #member, __VA_ARGS__},
Options options_of(ModelOptions& options) { return {RIDGELINE_MODEL_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(BuildOptions& options) {
  return {RIDGELINE_MODEL_OPTIONS(RIDGELINE_SLOT) RIDGELINE_BUILD_OPTIONS(RIDGELINE_SLOT)};
}
Options options_of(TuneOptions& options) {
  return {RIDGELINE_MODEL_OPTIONS(RIDGELINE_SLOT) RIDGELINE_TUNE_OPTIONS(RIDGELINE_SLOT)};
}
Options options_of(PickOptions& options) { return {RIDGELINE_PICK_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(VerifyOptions& options) { return {RIDGELINE_VERIFY_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(RefitOptions& options) { return {RIDGELINE_REFIT_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(CompareOptions& options) { return {RIDGELINE_COMPARE_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(RunOptions& options) { return {RIDGELINE_RUN_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(BenchOptions& options) { return {RIDGELINE_BENCH_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(WarmOptions& options) { return {RIDGELINE_WARM_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(ReportOptions& options) { return {RIDGELINE_REPORT_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(ProfileOptions& options) { return {RIDGELINE_PROFILE_OPTIONS(RIDGELINE_SLOT)}; }
Options options_of(TacticsOptions& options) {
  return {RIDGELINE_DEVICE_OPTIONS(RIDGELINE_SLOT) RIDGELINE_SAMPLE_OPTIONS(RIDGELINE_SLOT)
              RIDGELINE_LOWERING_OPTIONS(RIDGELINE_SLOT) RIDGELINE_TACTICS_OPTIONS(RIDGELINE_SLOT)};
}
Options options_of(InspectOptions& options) { return {RIDGELINE_DEVICE_OPTIONS(RIDGELINE_SLOT)}; }
#undef RIDGELINE_SLOT

const Option& option_named(const Options& options, std::string_view name) {
  std::string flag(name);
  std::ranges::replace(flag, '_', '-');
  std::vector<std::string> flags;
  for (const Option& option : options) {
    if (option.flag == flag || option.member == name) return option;
    flags.emplace_back(option.flag);
  }
  throw UserError("there is no option '{}'. Did you mean --{}?", name, nearest_name(flag, flags));
}

void set_by_name(const Options& options, const std::vector<std::pair<std::string, Setting>>& settings) {
  std::set<const Option*> given;
  for (const auto& [name, setting] : settings) {
    const Option& option = option_named(options, name);
    if (!given.insert(&option).second && !option.repeats())
      throw UserError("--{} is given several values, but takes one", option.flag);
    option.set(setting);
  }
}

Path anchored(const Path& path) { return path.empty() ? path : std::filesystem::absolute(path); }

void anchor_paths(const Options& options) {
  for (const Option& option : options) {
    if (Path* const* path = std::get_if<Path*>(&option.place)) **path = anchored(**path);
    if (const auto* paths = std::get_if<api::option::Paths*>(&option.place)) {
      for (Path& path : **paths) path = anchored(path);
    }
  }
}

void set_flags(const Options& options, const std::vector<std::string>& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!word.starts_with("--"))
      throw UserError("'{}' is no flag, and follows none that takes a value", word);
    const size_t equals = std::min(word.find('='), word.size());
    const Option& option = option_named(options, word.substr(2, equals - 2));
    if (equals < word.size()) {
      option.set(word.substr(equals + 1));
    } else if (option.kind == Option::Kind::Switch) {
      option.set(true);
    } else if (++i < words.size()) {
      option.set(words[i]);
    } else {
      throw UserError("--{} needs a value", option.flag);
    }
  }
}

}  // namespace ridgeline::compiler
