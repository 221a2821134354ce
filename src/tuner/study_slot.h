#pragma once

#include <filesystem>
#include <optional>

#include "tuner/study.h"

namespace ridgeline {

/// One tuner's sole right to write the study at a path.
///
/// A new study takes the path with its first trial, so that it can be resumed after a kill. The file that it
/// replaces waits at PATH.previous. If the slot is destroyed without `commit`, that file comes back, and the
/// new study moves to PATH.failed.
class StudySlot {
 public:
  /// A path that another tuner holds is a UserError. With `resume`, it opens the study if there is one.
  StudySlot(const std::filesystem::path& path, bool resume);
  StudySlot(const StudySlot&) = delete;
  StudySlot& operator=(const StudySlot&) = delete;
  ~StudySlot();

  /// Null until there is one to resume or a trial is added.
  const Study* study() const { return study_ ? &*study_ : nullptr; }
  /// A file for the tactics' timings, which outlives a worker but not the slot.
  std::filesystem::path scratch_timings() const { return beside(".timings"); }

  /// Adds `run` first, if it has no id yet.
  void add_trial(Run& run, Trial& trial, const std::string& plan);
  void finish_run(Run& run);
  /// Whether the new study has displaced an older one, and where it goes unless it is committed.
  bool replaces() const { return replaced_; }
  std::filesystem::path failed_path() const { return beside(".failed"); }
  void commit() { committed_ = true; }

 private:
  /// An exclusive lock on a file that exists only while it is held, or after a kill.
  class Lock {
   public:
    Lock(std::filesystem::path path, const std::filesystem::path& study);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    std::filesystem::path path_;
    int descriptor_ = -1;
  };

  std::filesystem::path beside(std::string_view suffix) const { return path_.string().append(suffix); }

  std::filesystem::path path_;
  Lock lock_;
  std::optional<Study> study_;
  bool replaced_ = false;
  bool committed_ = false;
};

}  // namespace ridgeline
