#pragma once

#include <filesystem>
#include <string_view>

#include "base/tensor.h"

namespace ridgeline {

/// `origin` names the file in errors.
Tensor parse_npy(std::string_view bytes, std::string_view origin);
/// The size of the whole file, from a part at its start that holds the header.
size_t npy_size(std::string_view start, std::string_view origin);
/// Written by rename. NumPy has no BF16, so that is widened to FP32.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace ridgeline
