#pragma once

#include <filesystem>

namespace ridgeline {

/// ridgeline/`name` in the user's cache folder, which need not exist. It is empty if they have none.
std::filesystem::path cache_folder(std::string_view name);
/// The one that holds Ridgeline's libraries.
std::filesystem::path library_folder();

}  // namespace ridgeline
