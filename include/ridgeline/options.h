#pragma once

#include <concepts>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "ridgeline/log.h"
#include "ridgeline/option_table.h"
#include "ridgeline/tensor.h"

namespace ridgeline::api {

/// The type of each kind of option in option_table.h. One that is empty, 0 or false is not given.
namespace option {

using Switch = bool;
using Integer = int;
using Count = std::optional<int>;
using Number = std::optional<double>;
using Text = std::string;
/// Bytes, as in "4096" or "256MiB".
using Size = std::string;
/// Items with commas between them.
using List = std::string;
/// Each as in "0.01" or "logits:top1=0.01".
using Tolerances = std::vector<std::string>;
using Path = std::filesystem::path;
using Shapes = std::map<std::string, Shape>;

/// A list, or one path.
struct Paths : std::vector<Path> {
  Paths() = default;
  Paths(std::initializer_list<Path> paths) : vector(paths) {}
  Paths(const std::convertible_to<Path> auto& path) : vector(Path(path).empty() ? 0 : 1, Path(path)) {}
};

}  // namespace option

/// An ONNX model: its path, or the bytes of its file. It refers to those.
struct Model {
  Model(const std::convertible_to<std::filesystem::path> auto& file) : path(file) {}
  Model(std::span<const std::byte> content) : bytes(content) {}

  std::filesystem::path path;
  std::optional<std::span<const std::byte>> bytes;
  /// Whether the file will go. `tune` then keeps a copy beside the study, as it does of bytes, for `pick`.
  bool is_temporary = false;
};

/// One sample on the host: its inputs, and any reference outputs, by name.
using NamedTensors = std::map<std::string, TensorView>;

/// A route that was measured.
struct Trial {
  std::string route;
  double loss = 0;
  double latency_ms = 0;
  /// Over the default route.
  double speedup = 1;
};

struct Progress {
  /// Since the call began.
  double seconds = 0;
  /// What is being done, such as "checking sample 3/16", and for which route or stage.
  std::string activity, subject;
  /// Set when a route has just been measured.
  std::optional<Trial> trial;
};

/// How a caller follows a job. The functions may be called on other threads than the caller's, one at a time.
struct Observer {
  /// Called up to ten times a second, and after each trial. What it throws ends the job and comes out of it.
  std::function<void(const Progress&)> progress = {};
  /// Takes this job's messages, in place of the process's logger.
  Logger log = {};
  /// Once it is set, the job ends within a step and throws Cancelled. `tune` first writes its best so far.
  std::stop_token stop = {};
};

/// What a user's metric sees of one sample. It is on the host, in the model's order, and lasts for the call.
struct MetricSample {
  std::vector<std::string> output_names;
  std::vector<TensorView> outputs, references;
  /// Reads the sample's inputs.
  std::function<std::vector<Tensor>()> inputs;
};
/// Gives one sample's loss. NaN counts as infinite. What it throws ends the tune and comes out of it.
using CustomMetric = std::function<double(const MetricSample&)>;

#define RIDGELINE_MEMBER(kind, member, ...) ::ridgeline::api::option::kind member = {};

/// What `build` and `tune` share. option_table.h describes the members.
struct ModelOptions {
  RIDGELINE_MODEL_OPTIONS(RIDGELINE_MEMBER)
  /// Options as the command takes them, such as {"--workspace", "256M"}, for a program that passes on its
  /// own.
  std::vector<std::string> flags = {};
  /// In place of `data`.
  std::vector<NamedTensors> samples = {};
  Observer observer = {};
};

struct BuildOptions : ModelOptions {
  RIDGELINE_BUILD_OPTIONS(RIDGELINE_MEMBER)
};

struct TuneOptions : ModelOptions {
  RIDGELINE_TUNE_OPTIONS(RIDGELINE_MEMBER)
  /// In place of `metric`.
  CustomMetric custom_metric = {};
  /// Variables that the workers get beside the caller's own.
  std::map<std::string, std::string> environment = {};
};

struct PickOptions {
  RIDGELINE_PICK_OPTIONS(RIDGELINE_MEMBER)
  Observer observer = {};
};

struct VerifyOptions {
  RIDGELINE_VERIFY_OPTIONS(RIDGELINE_MEMBER)
  /// In place of `data`.
  std::vector<NamedTensors> samples = {};
  Observer observer = {};
};

struct RefitOptions {
  RIDGELINE_REFIT_OPTIONS(RIDGELINE_MEMBER)
  /// In place of `data`.
  std::vector<NamedTensors> samples = {};
  Observer observer = {};
};

struct CompareOptions {
  RIDGELINE_COMPARE_OPTIONS(RIDGELINE_MEMBER)
  /// In place of `data`.
  std::vector<NamedTensors> samples = {};
  Observer observer = {};
};

}  // namespace ridgeline::api
