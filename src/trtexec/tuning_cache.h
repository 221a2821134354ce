#pragma once

#include "trtexec/iterations.h"
#include "trtexec/tensors.h"

namespace ridgeline::trtexec {

/// The file of --tuningCacheFile: a line of JSON about the sweep, and one for each iteration. The iterations
/// are a view of the study that lies beside it.
class TuningCache {
 public:
  /// `expression` is the user's own.
  TuningCache(const Flags& flags, const Accuracy& accuracy, Search search, const Expression& expression);

  static std::string study_of(const std::string& path) { return path + ".study"; }

  /// Adds the iterations that are new. The first call replaces the file.
  void extend(const Iterations& iterations, const Standings& standings);
  /// Writes all of them again, with their latest times.
  void replace(const Iterations& iterations, const Standings& standings);

 private:
  std::string path_;
  std::string header_;
  std::optional<size_t> written_;
};

/// What --continue needs of a tuning cache.
struct StoredSweep {
  /// Where the sweep was started, which its paths are relative to.
  std::string directory;
  /// Without --tuningCacheFile.
  std::vector<std::string> arguments;
};
/// A file that is no tuning cache of ours, or has lost its study, is a UserError.
StoredSweep read_sweep(const std::string& path);

}  // namespace ridgeline::trtexec
