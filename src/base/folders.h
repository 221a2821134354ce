#pragma once

#include <filesystem>

namespace ridgeline {

/// ridgeline/`name` in the user's cache folder, which need not exist. It is empty if they have none.
std::filesystem::path cache_folder(std::string_view name);
/// The `cache_folder` of compiled GPU kernels.
inline std::filesystem::path kernel_folder() { return cache_folder("kernels"); }
/// The one that holds Ridgeline's libraries.
std::filesystem::path library_folder();

}  // namespace ridgeline
