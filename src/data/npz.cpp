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

using Archive = std::shared_ptr<zip_t>;

Archive open_archive(const std::filesystem::path& path) {
  int code = 0;
  if (zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code)) return {archive, zip_discard};
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  refuse(path, cause);
}

/// One file of an archive. It can only be inflated from its start, so reading forwards is quickest.
class Entry {
 public:
  Entry(Archive archive, zip_uint64_t index, uint64_t size, std::filesystem::path path)
      : archive_(std::move(archive)), index_(index), size_(size), path_(std::move(path)) {}

  void read(uint64_t offset, std::span<std::byte> bytes) {
    if (!file_ || offset < position_) {
      file_.reset(zip_fopen_index(archive_.get(), index_, 0));
      position_ = 0;
      if (!file_) refuse(path_, zip_strerror(archive_.get()));
    }
    std::vector<std::byte> skipped(std::min<uint64_t>(offset - position_, 1 << 16));
    while (position_ < offset) take(std::span(skipped).first(std::min(skipped.size(), offset - position_)));
    take(bytes);
    if (position_ < size_) return;
    // libzip checks the CRC when it is asked for more than there is.
    std::byte beyond{};
    if (zip_fread(file_.get(), &beyond, 1) != 0) refuse(path_, "an array fails its checksum");
  }

 private:
  void take(std::span<std::byte> bytes) {
    if (zip_fread(file_.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
      refuse(path_, "an array is damaged or cut short");
    position_ += bytes.size();
  }

  Archive archive_;
  zip_uint64_t index_;
  uint64_t size_, position_ = 0;
  std::filesystem::path path_;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file_{nullptr, zip_fclose};
};

}  // namespace

std::vector<std::pair<std::string, StoredArray>> open_npz(const std::filesystem::path& path) {
  constexpr uint64_t best_deflation = 1032;
  const Archive archive = open_archive(path);
  std::vector<std::pair<std::string, StoredArray>> arrays;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t facts;
    if (zip_stat_index(archive.get(), i, ZIP_FL_ENC_RAW, &facts) != 0)
      refuse(path, zip_strerror(archive.get()));
    std::string key = facts.name;
    if (!key.ends_with(".npy")) continue;
    key.resize(key.size() - 4);
    if (facts.size / best_deflation > std::filesystem::file_size(path))
      refuse(path, "an array is larger than it could hold");
    const auto entry = std::make_shared<Entry>(archive, i, facts.size, path);
    arrays.emplace_back(key, open_npy(std::bind_front(&Entry::read, entry), facts.size,
                                      fmt::format("{}[{}]", path.string(), key)));
  }
  return arrays;
}

}  // namespace ridgeline
