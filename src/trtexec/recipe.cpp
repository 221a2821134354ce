#include "trtexec/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "builder/fitter.h"
#include "compiler/option_values.h"
#include "compiler/output_files.h"
#include "data/samples.h"
#include "knobs/builder_knobs.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "runtime/devices.h"
#include "runtime/views.h"
#include "trtexec/exports.h"
#include "trtexec/tensorrt_only.h"
#include "tuner/space.h"

namespace ridgeline::trtexec {
namespace {

bool is_digit(unsigned char letter) { return std::isdigit(letter) != 0; }

/// In bytes.
std::optional<int64_t> workspace_from(const Flags& flags) {
  std::optional<int64_t> bytes;
  const auto take = [&](const std::string& size, std::string_view flag) {
    bytes = parse_size(!size.empty() && is_digit(size.back()) ? size + "MiB" : size, flag);
  };
  if (flags.has("--workspace")) take(flags.text("--workspace"), "--workspace");
  for (const std::string& pool : split_list(flags.text("--memPoolSize"))) {
    constexpr std::string_view ours = "workspace:";
    if (pool.starts_with("dla") || pool.starts_with("tactic")) {
      throw UserError("only TensorRT has the pool '{}'. The one pool here is --memPoolSize=workspace:SIZE",
                      pool.substr(0, pool.find(':')));
    }
    if (!pool.starts_with(ours))
      throw UserError("--memPoolSize '{}' names no pool. Write it as in workspace:512M", pool);
    take(pool.substr(ours.size()), "--memPoolSize");
  }
  return bytes;
}

/// The first of `choices` that the flags allow and the device has.
std::optional<Precision> first_allowed(std::initializer_list<Precision> choices, const Flags& flags,
                                       const DeviceInfo& device) {
  std::optional<Precision> first;
  for (const Precision precision : choices) {
    const bool named = flags.has(fmt::format("--{}", name_of(precision)));
    const bool allowed = precision == Precision::tf32 ? !flags.has("--noTF32") : named || flags.has("--best");
    if (std::ranges::count(device.precisions, precision) > 0) {
      if (allowed && !first) first = precision;
    } else if (named) {
      log::warning(
          fmt::format("{} has no {}, so that flag is ignored", device_text(device), name_of(precision)));
    }
  }
  return first;
}

}  // namespace

api::DeviceOptions device_from(const Flags& flags) {
  const std::string name = flags.text("--device");
  return {!name.empty() && is_digit(name[0]) ? "cuda:" + name : name,
          static_cast<int>(flags.number("--threads", 0, 0, 1024))};
}

Recipe::Recipe(const Flags& flags, Expression asked) : flags(flags), device(device_from(flags)) {
  if (!flags.has("--onnx")) throw UserError("give --onnx=MODEL.onnx: the model to build");
  workspace_from(flags);
  refuse_tensorrt_engine(flags.text("--onnx"));
  refuse_tensorrt_timing_cache(flags.text("--timingCacheFile"));
  onnx = std::make_shared<const OnnxModel>(flags.text("--onnx"));
  check_formats(flags, onnx->inputs(), onnx->outputs());
  settle_shapes();
  pairs = pairs_from(flags, onnx->inputs(), onnx->outputs());

  std::vector<std::string> read = files_of(pairs);
  read.insert(read.end(), onnx->weight_files().begin(), onnx->weight_files().end());
  read.insert(read.end(), {flags.text("--onnx"), flags.text("--tuneBuildRouteFile")});
  const std::string cache = flags.text("--tuningCacheFile");
  std::vector<OutputFile> written = exported_files(flags);
  written.insert(written.end(), {{FileKind::engine, flags.text("--saveEngine")},
                                 {FileKind::timing_cache, flags.text("--timingCacheFile")},
                                 {FileKind::sweep, cache},
                                 {FileKind::study, cache.empty() ? "" : cache + ".study"}});
  check_outputs(written, read);

  const DeviceInfo info = open_device(device.device, device.threads)->info();
  if (device.device.empty()) device.device = name_of(info.kind);
  space = implied_terms(info);
  std::erase_if(space, [&](const Axis& axis) { return model_axis(asked, *axis.knob) != nullptr; });
  std::ranges::move(asked, std::back_inserter(space));
}

void Recipe::settle_shapes() {
  const Ports& inputs = onnx->inputs();
  const size_t bounds = flags.among({"--minShapes", "--maxShapes"}).size();
  if (bounds > 0 && (bounds < 2 || !flags.has("--optShapes")))
    throw UserError("give all three of --minShapes, --optShapes and --maxShapes, or --optShapes alone");
  optimal = shapes_from(flags, flags.has("--optShapes") ? "--optShapes" : "--shapes", inputs);
  shapes = shapes_from(flags, "--shapes", inputs, optimal);
  const ShapeRange taken = range_of(*onnx, {shapes_from(flags, "--minShapes", inputs, optimal),
                                            shapes_from(flags, "--maxShapes", inputs, optimal)});
  admitted(taken, *onnx, optimal);
  admitted(taken, *onnx, shapes);
  if (taken.least == taken.most) return;
  check_largest(*onnx, taken.most);
  range = taken;
}

Expression Recipe::implied_terms(const DeviceInfo& info) const {
  using enum Precision;
  if (const auto lowering = flags.among({"--fp16", "--bf16", "--int8", "--fp8", "--best"});
      flags.has("--stronglyTyped") && !lowering.empty()) {
    throw UserError("--stronglyTyped keeps the model's own types, and {} lowers them. Give one", lowering[0]);
  }
  const std::optional<Precision> floats = first_allowed({fp16, bf16, tf32}, flags, info);
  std::optional<Precision> levels = first_allowed({int8, fp8}, flags, info);
  if (levels && onnx->operator_counts().contains("DequantizeLinear")) {
    log::note("The model has Q/DQ nodes of its own, so no other layer is given 8 bits");
    levels.reset();
  } else if (levels && pairs[0].inputs.size() < onnx->inputs().size()) {
    // Scales from random inputs serve for timing, but an engine that had them would give wrong answers.
    const bool saved = flags.has("--saveEngine");
    log::warning(fmt::format("{} takes its scales from --loadInputs. Without a file for every input, {}",
                             name_of(*levels),
                             saved ? "it is left out of an engine that is saved"
                                   : "they come from random values, and serve only for timing"));
    if (saved) levels.reset();
  }

  Expression terms;
  const auto set = [&](const Knob& knob, std::string_view value) {
    terms.push_back({&knob, "", {std::string(value)}});
  };
  if (levels || floats) set(knobs::precision, name_of(levels ? *levels : *floats));
  if (levels && floats) set(knobs::fallback, name_of(*floats));
  // Only the layers that gain by it.
  if (levels && flags.has("--best")) set(knobs::error_budget, "inf");
  const double level = flags.text("--builderOptimizationLevel") == "-1"
                           ? 3
                           : flags.number("--builderOptimizationLevel", 3, 0, 5);
  if (level > 0) set(knobs::select, level > 3 ? "exhaustive" : "measure");
  return terms;
}

bool Recipe::needs_calibration() const {
  return std::ranges::any_of(space, [](const Axis& axis) {
    return std::ranges::any_of(axis.values,
                               [&](const std::string& value) { return needs_samples(axis.set({}, value)); });
  });
}

std::vector<api::NamedTensors> Recipe::load_samples(bool with_references) {
  std::optional<Graph> imported;
  const auto graph = [&]() -> const Graph& {
    if (!imported) imported = onnx->import(shapes);
    return *imported;
  };
  const auto random = [&] { return Samples::random(graph(), 1, 0).load(0).inputs; };
  std::vector<api::NamedTensors> samples;
  for (const Pair& pair : pairs) {
    api::NamedTensors& sample = samples.emplace_back();
    const auto add = [&](const std::string& name, const Tensor& tensor) {
      sample[name] = view_of(loaded_.emplace_back(tensor));
    };
    const std::vector<Tensor> inputs = inputs_of(pair, onnx->inputs(), shapes, random);
    for (size_t i = 0; i < inputs.size(); ++i) add(onnx->inputs()[i].name, inputs[i]);
    for (size_t i = 0; with_references && i < onnx->outputs().size(); ++i) {
      const std::string& name = onnx->outputs()[i].name;
      if (!pair.references.contains(name) || sample.contains(name)) continue;
      const Value& value = graph()[graph().outputs[i].value];
      add(name, read_raw(pair.references.at(name), name, value.type, value.shape));
    }
  }
  return samples;
}

ModelOptions Recipe::options(bool for_sweep) {
  // What is measured on the samples is planned for their shapes.
  const bool calibrated = needs_calibration();
  ModelOptions options{.device = device.device,
                       .threads = device.threads,
                       .shapes = for_sweep || calibrated ? shapes : optimal,
                       .timing_cache = flags.text("--timingCacheFile"),
                       .no_cache = true};
  if (range) {
    options.min_shapes = range->least;
    options.max_shapes = range->most;
  }
  if (const std::optional<int64_t> bytes = workspace_from(flags)) options.workspace = std::to_string(*bytes);
  if (!files_of(pairs).empty() || (calibrated && !flags.has("--saveEngine"))) {
    std::vector<api::NamedTensors> samples = load_samples(for_sweep);
    if (options.shapes == shapes) options.samples = std::move(samples);
  }
  return options;
}

}  // namespace ridgeline::trtexec
