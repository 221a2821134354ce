#include "trtexec/flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/log.h"
#include "trtexec/tensorrt_only.h"

namespace ridgeline::trtexec {
namespace {

struct Spec {
  std::string_view name;
  /// "" for a switch, and in brackets if the value may be left out.
  std::string_view form;
  std::string_view help;

  bool needs_value() const { return !form.empty() && !form.ends_with(']'); }
};

constexpr Spec specs[] = {
    {"--onnx", "FILE", "The model"},
    {"--saveEngine", "FILE", "Where to write the engine, or a sweep's best"},
    {"--loadEngine", "FILE", "A Ridgeline engine to run, in place of a model"},
    {"--shapes", "NAME:1x3,...", "The inputs' shapes for inference"},
    {"--minShapes", "NAME:1x3,...", "The least shapes that the engine takes"},
    {"--optShapes", "NAME:1x3,...", "The shapes that it is planned for"},
    {"--maxShapes", "NAME:1x3,...", "The largest shapes that it takes"},
    {"--fp16", "", "Allows FP16"},
    {"--bf16", "", "Allows BF16"},
    {"--int8", "", "Allows INT8, with scales from --loadInputs"},
    {"--fp8", "", "Allows FP8, likewise"},
    {"--best", "", "Allows every precision of the device"},
    {"--noTF32", "", "Forbids TF32, which a GPU otherwise uses"},
    {"--stronglyTyped", "", "Keeps the model's own types, as is the default"},
    {"--inputIOFormats", "[TYPE:]chw,...", "Checks that the inputs have these types and are row-major"},
    {"--outputIOFormats", "[TYPE:]chw,...", "The same for the outputs"},
    {"--memPoolSize", "workspace:SIZE", "The most scratch memory for one layer, in MiB or with a unit"},
    {"--workspace", "MIB", "The older spelling of --memPoolSize=workspace:MIB"},
    {"--timingCacheFile", "FILE", "Keeps the times of tactics from one command to the next"},
    {"--builderOptimizationLevel", "0..5", "0 times no tactic, 1 to 3 the best few, 4 and 5 all (3)"},
    {"--skipInference", "", "Ends once the engine is built"},
    {"--buildOnly", "", "The older spelling of --skipInference"},
    {"--loadInputs", "NAME:FILE,...", "Raw files with the inputs' values (default: seeded random ones)"},
    {"--iterations", "N", "Times at least this many runs (10)"},
    {"--warmUp", "MS", "Runs this long first (200)"},
    {"--duration", "SECONDS", "Times for at least this long (3). -1 runs until it is stopped"},
    {"--includeDataTransfers", "", "Copies the inputs and outputs in each run, from and to pinned memory"},
    {"--noDataTransfers", "", "Leaves those copies out, as is the default"},
    {"--infStreams", "N", "Makes this many runs at once (1)"},
    {"--streams", "N", "The older spelling of --infStreams"},
    {"--percentile", "P,...", "The percentiles to report (90,95,99)"},
    {"--dumpProfile", "", "Prints each layer's time"},
    {"--exportProfile", "FILE", "Writes each layer's time as JSON"},
    {"--dumpLayerInfo", "", "Prints the layers"},
    {"--exportLayerInfo", "FILE", "Writes the layers, inputs and outputs as JSON"},
    {"--profilingVerbosity", "layer_names_only|detailed|none", "How much those two say of a layer"},
    {"--dumpOutput", "", "Prints the outputs' values"},
    {"--exportOutput", "FILE", "Writes them as JSON"},
    {"--exportTimes", "FILE", "Writes each run's times as JSON"},
    {"--device", "N|cpu", "The GPU's number, or cpu (default: the GPU if there is one)"},
    {"--threads", "[N]", "CPU threads (default: all)"},
    {"--plugin", "LIBRARY", "Loads a plugin that was written for Ridgeline. May be repeated"},
    {"--helpBuildRoute", "[KNOB]", "Prints the knobs, or one, as JSON"},
    {"--setBuildRoute", "ROUTE", R"(Builds by one route, as in "-a=x -b=y")"},
    {"--tuneBuildRoutes", "EXPRESSION", R"(Sweeps these routes, as in "-a=[x|y] -b=z")"},
    {"--tuneBuildRouteFile", "FILE", "The same, from a file"},
    {"--tuningSearch", "fast|full|mixed", "Which of the routes a sweep tries (fast)"},
    {"--dryRun", "", "Lists a sweep's routes, and builds nothing"},
    {"--loadRefOutputs", "NAME:FILE,...", "Raw files with the right outputs for --loadInputs"},
    {"--refPair", "N", "Starts one of several pairs of --loadInputs and --loadRefOutputs"},
    {"--accuracyAlgorithm", "l0|l1|l2|lInf|cos|boxes", "How the loss is measured (l0)"},
    {"--accuracyThreshold", "X", "The most loss allowed"},
    {"--atol", "A", "For l0: the absolute error that still counts as equal (1e-5)"},
    {"--rtol", "R", "For l0: the relative error that still counts as equal (1e-5)"},
    {"--tuningCacheFile", "FILE", "Records a sweep as JSON Lines"},
    {"--continue", "", "Continues the sweep of --tuningCacheFile"},
    {"--tuningTimeOut", "SECONDS", "Starts no iteration after this long (-1, which is never)"},
    {"--saveAllEngines", "", "Writes each iteration's engine to ENGINE.iterN as well"},
};

constexpr std::string_view repeated_flags[] = {"--refPair", "--loadInputs", "--loadRefOutputs", "--plugin"};

constexpr std::pair<std::string_view, std::string_view> rewordings[] = {
    {"--min-shape", "--minShapes"},
    {"--max-shape", "--maxShapes"},
    {"--shape", "--shapes"},
    {"--data DIR", "--loadInputs"},
    {"--data", "--loadInputs"},
    {"--timing-cache", "--timingCacheFile"},
    {"--study", "--tuningCacheFile"},
    {"--tolerance", "--accuracyThreshold"},
    {"--search fast, mixed or auto", "--tuningSearch=fast or mixed"},
    {"ridgeline tune --routes", "ridgeline trtexec --tuneBuildRoutes"},
    {"--routes", "--tuneBuildRoutes"},
    {"--precision", "precision"},
};

}  // namespace

Flags::Flags(const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    arguments_.push_back({word.substr(0, equals), equals == word.npos ? "" : word.substr(equals + 1)});
  }
}

std::vector<Flags::Declared> Flags::declared() {
  std::vector<Declared> all;
  const auto add = [&](const Spec& spec) {
    all.push_back(
        {std::string(spec.name), std::string(spec.form), std::string(spec.help), spec.needs_value()});
  };
  for (const Spec& spec : specs) add(spec);
  for (const ForeignFlag& flag : foreign_flags()) add({flag.name});
  return all;
}

void Flags::check() const {
  for (const auto& [name, value] : arguments_) {
    const auto foreign = std::ranges::find(foreign_flags(), name, &ForeignFlag::name);
    if (foreign != foreign_flags().end()) {
      if (asks_for_nothing(name, value)) continue;
      if (!foreign->harmless) throw UserError("only TensorRT has {}. {}", name, foreign->advice);
      log::note(fmt::format("Only TensorRT has {}, so it is ignored. {}", name, foreign->advice));
      continue;
    }
    const Spec* spec = std::ranges::find(specs, name, &Spec::name);
    if (spec == std::end(specs)) throw UserError("there is no flag '{}'", name);
    if (spec->form.empty() && !value.empty())
      throw UserError("{} takes no value, but is given '{}'", name, value);
    // The empty route is the default one.
    if (spec->needs_value() && value.empty() && name != "--setBuildRoute")
      throw UserError("{0} needs a value, as in {0}={1}", name, spec->form);
    if (value != text(name) && std::ranges::count(repeated_flags, name) == 0)
      throw UserError("{} is given as both '{}' and '{}'. Give it once", name, text(name), value);
  }
  if (has("--profilingVerbosity") && std::ranges::count(std::array{"layer_names_only", "detailed", "none"},
                                                        text("--profilingVerbosity")) == 0) {
    throw UserError("there is no --profilingVerbosity '{}'. Give layer_names_only, detailed or none",
                    text("--profilingVerbosity"));
  }
}

bool Flags::has(std::string_view name) const {
  return std::ranges::count(arguments_, name, &Argument::name) > 0;
}

std::vector<std::string_view> Flags::among(std::initializer_list<std::string_view> names) const {
  std::vector<std::string_view> given = names;
  std::erase_if(given, [&](std::string_view name) { return !has(name); });
  return given;
}

std::string Flags::text(std::string_view name) const {
  const auto found = std::ranges::find(arguments_, name, &Argument::name);
  return found != arguments_.end() ? found->value : "";
}

double Flags::number(std::string_view name, double usual, double low, double high) const {
  return text(name).empty() ? usual : parse_number(text(name), name, low, high);
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    const size_t closing = text.starts_with('\'') ? text.find('\'', 1) : 0;
    const std::string_view item = text.substr(0, text.find(',', closing));
    if (!item.empty()) items.emplace_back(item.substr(0, item.find_last_not_of(' ') + 1));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  }
  return items;
}

std::string reworded(std::string message) {
  for (const auto& [theirs, ours] : rewordings) {
    for (size_t at = 0; (at = message.find(theirs, at)) != std::string::npos;) {
      const auto next = static_cast<unsigned char>(message[at + theirs.size()]);
      const bool ends_word = std::isalnum(next) == 0 && next != '_';
      if (ends_word) message.replace(at, theirs.size(), ours);
      at += (ends_word ? ours : theirs).size();
    }
  }
  return message;
}

}  // namespace ridgeline::trtexec
