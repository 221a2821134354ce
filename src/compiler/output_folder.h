#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace ridgeline::compiler {

/// The folder that `run` writes. Its outputs take the place of an earlier run's all together, on `commit`.
/// Files that no run wrote stay.
class OutputFolder {
 public:
  static constexpr std::string_view index_file = "outputs.json";
  static std::string file_of(size_t output);

  explicit OutputFolder(std::filesystem::path path);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  void add(const std::string& sample, const std::vector<Tensor>& outputs);
  /// `names` are the outputs'.
  void commit(const std::vector<std::string>& names);

 private:
  void remove_earlier_outputs() const;

  std::filesystem::path path_, staging_;
  int lock_ = -1;
  std::vector<std::string> samples_;
};

}  // namespace ridgeline::compiler
