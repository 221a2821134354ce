#pragma once

#include <filesystem>
#include <string>

#include "base/tensor.h"

namespace ridgeline {

struct NamedTensor {
  /// "" if the file gives none.
  std::string name;
  Tensor tensor;
};

/// Reads a `.pb` file that holds one ONNX TensorProto. A failure is a UserError that names the file.
NamedTensor read_tensor_file(const std::filesystem::path& path);
/// Writes such a file, by rename.
void write_tensor_file(const std::filesystem::path& path, const NamedTensor& named);

}  // namespace ridgeline
