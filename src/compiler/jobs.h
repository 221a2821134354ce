#pragma once

#include <nlohmann/json.hpp>

#include "compiler/options.h"
#include "compiler/tuning/stored_study.h"
#include "runtime/public/spelling.h"

namespace ridgeline::compiler {

/// A job with its options by name, for the languages that have no C++ structs.
struct Request {
  /// "build", "tune", "pick", "verify", "refit", "compare", "bench", "warm", "report", "inspect" or "device".
  std::string job;
  /// The model, or the path of an engine or a study.
  Model subject = "";
  /// What it writes, if anything.
  Path output;
  /// For the jobs that take one beside a model.
  Path engine;
  std::vector<std::pair<std::string, Setting>> settings;
  // These go to the jobs that have such members.
  std::vector<api::NamedTensors> samples;
  Observer observer;
  api::CustomMetric custom_metric;
  std::map<std::string, std::string> environment;
};

struct Answer {
  /// What the command prints under --json.
  std::string json;
  /// If no route is eligible, or `verify` or `refit` fails: why.
  std::string refusal;
};

/// Its errors are the public ones, and name options by their keywords.
Answer answer(const Request& request);

// For any client that is not the command.

/// `observer`, with its messages in that spelling.
Observer respelling(Observer observer, Spelling spelling);
/// Nothing tells whether two functions agree, so one without a `metric_id` gets one that no study has.
void name_metric(TuneOptions& options);
/// JSON as text. Bytes that are not UTF-8 become U+FFFD.
std::string text_of(const nlohmann::json& document);
/// Throws Stopped if the search ended because `observer` asked it to.
void check_finished(const Tuning& tuning, const Observer& observer);

}  // namespace ridgeline::compiler
