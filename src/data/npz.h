#pragma once

#include <filesystem>
#include <vector>

#include "onnx/tensor_file.h"

namespace ridgeline {

/// The arrays in a NumPy archive, under their keys. A failure is a UserError that names the file.
std::vector<NamedTensor> read_npz(const std::filesystem::path& path);

}  // namespace ridgeline
