#include "base/folders.h"

#include <dlfcn.h>

#include <cstdlib>

namespace ridgeline {

std::filesystem::path cache_folder(std::string_view name) {
  const auto variable = [](const char* key) {
    const char* value = std::getenv(key);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  const std::filesystem::path cache =
      variable("XDG_CACHE_HOME").is_absolute() ? variable("XDG_CACHE_HOME") : variable("HOME") / ".cache";
  return cache.is_absolute() ? cache / "ridgeline" / name : "";
}

std::filesystem::path library_folder() {
  Dl_info self{};
  ::dladdr(reinterpret_cast<const void*>(&library_folder), &self);
  return std::filesystem::path(self.dli_fname).parent_path();
}

}  // namespace ridgeline
