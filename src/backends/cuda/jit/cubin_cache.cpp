#include "backends/cuda/jit/cubin_cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "backends/cuda/jit/kernel_files.h"
#include "backends/cuda/jit/nvrtc.h"
#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"

namespace ridgeline::cuda {

namespace fs = std::filesystem;

// A file is the digest of its name and code, and then the code.
std::string CubinCache::get(const std::string& source, int capability) {
  if (!keeps()) return compile_cubin(source, capability);
  const Hash key = combine(hash_of(fmt::format("{} {}", nvrtc_version(), capability)),
                           combine(kernel_files_hash(), hash_of(source)));
  const fs::path path = folder_ / (key.hex() + ".cubin");
  const auto digest = [&](std::string_view cubin) { return combine(key, hash_of(cubin)).hex(); };
  std::error_code ignored;
  try {
    const std::string stored = read_file(path);
    std::string cubin = stored.substr(std::min(stored.size(), key.hex().size()));
    if (stored.starts_with(digest(cubin))) {
      fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
      return cubin;
    }
  } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): it is not there yet
  }

  std::string cubin = compile_cubin(source, capability);
  try {
    fs::create_directories(folder_, ignored);
    std::call_once(trimmed_, [&] { trim(); });
    write_file(path, digest(cubin) + cubin, Sync::skip);  // the digest shows any damage
  } catch (const std::exception& error) {
    log::detail(fmt::format("a compiled kernel is not kept: {}", error.what()));
  }
  return cubin;
}

void CubinCache::trim() const {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() == ".cubin")
      files.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  std::ranges::sort(files, std::greater<>());
  int64_t bytes = 0;
  for (const auto& [used, path] : files) {
    bytes += static_cast<int64_t>(fs::file_size(path, ignored));
    if (bytes > most_bytes_) fs::remove(path, ignored);
  }
}

}  // namespace ridgeline::cuda
