#pragma once

#include <filesystem>
#include <vector>

#include "data/stored_array.h"

namespace ridgeline {

/// The arrays in a NumPy archive, under their keys. A failure is a UserError that names the file.
std::vector<std::pair<std::string, StoredArray>> open_npz(const std::filesystem::path& path);

}  // namespace ridgeline
