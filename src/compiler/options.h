#pragma once

#include <limits>
#include <string_view>
#include <variant>
#include <vector>

#include "ridgeline/options.h"

namespace ridgeline::compiler {

using api::BuildOptions, api::CompareOptions, api::RefitOptions, api::Model, api::ModelOptions, api::Observer,
    api::PickOptions, api::TuneOptions, api::VerifyOptions;
using Path = std::filesystem::path;

// The options of the jobs that the C++ headers do not have.

struct RunOptions {
  RIDGELINE_RUN_OPTIONS(RIDGELINE_MEMBER)
  Observer observer;
};
struct BenchOptions {
  RIDGELINE_BENCH_OPTIONS(RIDGELINE_MEMBER)
  Observer observer;
};
struct WarmOptions {
  RIDGELINE_WARM_OPTIONS(RIDGELINE_MEMBER)
  Observer observer;
};
struct ReportOptions {
  RIDGELINE_REPORT_OPTIONS(RIDGELINE_MEMBER)
  /// In place of `data`.
  std::vector<api::NamedTensors> samples;
  Observer observer;
};
struct TacticsOptions : ModelOptions {
  RIDGELINE_TACTICS_OPTIONS(RIDGELINE_MEMBER)
};
struct ProfileOptions {
  RIDGELINE_PROFILE_OPTIONS(RIDGELINE_MEMBER)
  Observer observer;
};
struct InspectOptions {
  RIDGELINE_DEVICE_OPTIONS(RIDGELINE_MEMBER)
  Observer observer;
};

/// What a caller may give an option. Text serves for every kind.
using Setting = std::variant<std::string, double, bool, api::option::Shapes>;

/// A row of ridgeline/option_table.h, with its member in one struct.
struct Option {
  enum class Kind : uint8_t {
    Switch,
    Integer,
    Count,
    Number,
    Text,
    Size,
    List,
    Tolerances,
    Path,
    Paths,
    Shapes
  };

  Kind kind;
  std::variant<bool*, int*, std::optional<int>*, std::optional<double>*, std::string*,
               std::vector<std::string>*, Path*, api::option::Paths*, api::option::Shapes*>
      place;
  std::string_view member, flag, form, help;
  double least = 0, most = std::numeric_limits<double>::infinity();

  /// Whether each setting adds to the last.
  bool repeats() const {
    return kind == Kind::List || kind == Kind::Tolerances || kind == Kind::Paths || kind == Kind::Shapes;
  }
  /// One that does not suit it is a UserError.
  void set(const Setting& setting) const;
  /// The same for what the member holds.
  void check() const;
};

using Options = std::vector<Option>;

Options options_of(ModelOptions& options);
Options options_of(BuildOptions& options);
Options options_of(TuneOptions& options);
Options options_of(PickOptions& options);
Options options_of(VerifyOptions& options);
Options options_of(RefitOptions& options);
Options options_of(CompareOptions& options);
Options options_of(RunOptions& options);
Options options_of(BenchOptions& options);
Options options_of(WarmOptions& options);
Options options_of(ReportOptions& options);
Options options_of(TacticsOptions& options);
Options options_of(ProfileOptions& options);
Options options_of(InspectOptions& options);

/// By its flag, with dashes or underscores between the words, or by its member. Else a UserError that
/// suggests the nearest.
const Option& option_named(const Options& options, std::string_view name);
/// Only an option that repeats may come twice.
void set_by_name(const Options& options, const std::vector<std::pair<std::string, Setting>>& settings);
/// A program may change its working folder while a job runs. These make paths absolute, and leave empty ones.
Path anchored(const Path& path);
void anchor_paths(const Options& options);
/// Sets each of words such as "--threads", "2" and "--budget=30".
void set_flags(const Options& options, const std::vector<std::string>& words);

}  // namespace ridgeline::compiler
