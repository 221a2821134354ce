#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>

namespace ridgeline::cuda {

/// Compiled kernels on disk, which any number of threads and processes share. It only saves time: a file that
/// is damaged, or cannot be read or written, is as good as absent.
class CubinCache {
 public:
  /// An empty `folder` keeps nothing. Past `most_bytes`, the kernels that were used longest ago are removed.
  explicit CubinCache(std::filesystem::path folder, int64_t most_bytes = int64_t{512} << 20)
      : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  /// As `compile_cubin`.
  std::string get(const std::string& source, int capability);
  bool keeps() const { return !folder_.empty(); }

 private:
  void trim() const;

  std::filesystem::path folder_;
  int64_t most_bytes_;
  std::once_flag trimmed_;
};

}  // namespace ridgeline::cuda
