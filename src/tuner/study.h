#pragma once

#include <deque>
#include <filesystem>
#include <vector>

#include "base/sqlite.h"
#include "tuner/run.h"

namespace ridgeline {

/// The record of a model's tuning, in one SQLite file. What a call adds is on the disk, whole, when it
/// returns.
class Study {
 public:
  static constexpr int64_t format_version = 1;

  /// A file that is no study, is damaged or has a newer format is a UserError.
  static Study open(const std::filesystem::path& path);
  /// There must be no file at `path`.
  static Study create(const std::filesystem::path& path);
  /// Whether the file starts as a study does.
  static bool is_study(const std::filesystem::path& path);

  /// Oldest first.
  std::vector<Run> runs() const;
  /// Those of the runs with these conditions, in order.
  std::deque<Trial> trials_under(const std::map<std::string, std::string>& conditions) const;
  std::deque<Trial> trials() const;
  /// Empty if the trial has no plan of its own.
  std::string plan(int64_t trial) const;

  /// These two set the id.
  void add_run(Run& run);
  void add_trial(Trial& trial, const std::string& plan);
  /// Stores its ending, time, finalists and winner.
  void finish_run(const Run& run);

 private:
  Study(const std::filesystem::path& path, Database::Mode mode) : path_(path), database_(path, mode) {}

  std::vector<Run> read_runs() const;
  std::deque<Trial> read_trials() const;

  std::filesystem::path path_;
  Database database_;
};

}  // namespace ridgeline
