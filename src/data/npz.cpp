#include "data/npz.h"

#include <fmt/format.h>
#include <zip.h>

#include "base/error.h"
#include "data/npy.h"

namespace ridgeline {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& path, std::string_view cause) {
  throw UserError("cannot read '{}' as a NumPy archive: {}. Write it again with numpy.savez", path.string(),
                  cause);
}

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const std::filesystem::path& path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  refuse(path, cause);
}

/// It reads to the end, where libzip checks the CRC, but never past the size in the array's header.
std::string read_entry(zip_t* archive, zip_uint64_t index, const std::filesystem::path& path,
                       std::string_view origin) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, index, 0),
                                                                zip_fclose);
  if (!file) refuse(path, zip_strerror(archive));
  std::string content;
  size_t most = 0;
  std::vector<char> block(size_t{1} << 16);
  while (const zip_int64_t count = zip_fread(file.get(), block.data(), block.size())) {
    if (count < 0) refuse(path, zip_file_strerror(file.get()));
    content.append(block.data(), count);
    if (most == 0) most = npy_size(content, origin);
    if (content.size() > most) refuse(path, "an array holds more than its shape takes");
  }
  return content;
}

}  // namespace

std::vector<NamedTensor> read_npz(const std::filesystem::path& path) {
  const Archive archive = open_archive(path);
  std::vector<NamedTensor> arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* entry = zip_get_name(archive.get(), i, ZIP_FL_ENC_RAW);
    if (entry == nullptr) refuse(path, zip_strerror(archive.get()));
    std::string key = entry;
    if (!key.ends_with(".npy")) continue;
    key.resize(key.size() - 4);
    const std::string origin = fmt::format("{}[{}]", path.string(), key);
    arrays.push_back({key, parse_npy(read_entry(archive.get(), i, path, origin), origin)});
  }
  return arrays;
}

}  // namespace ridgeline
