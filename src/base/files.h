#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace ridgeline {

/// The whole file. A failure is a UserError that names it.
std::string read_file(const std::filesystem::path& path);

/// Whether to wait until a file is on the disk. One that is not waited for may be cut short by a loss of
/// power.
enum class Sync : uint8_t { wait, skip };

/// A file that appears at its path, whole, on `commit`. Until then, what was there stays as it was.
class AtomicFile {
 public:
  /// Fails at once if the folder cannot be written to.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit(Sync sync = Sync::wait);

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::string temporary_;
  int descriptor_ = -1;
};

/// A temporary folder, which goes with all that it holds.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::string operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// Removes what the AtomicFiles of killed processes left in `folder`.
void remove_abandoned_parts(const std::filesystem::path& folder);

/// Writes a whole file through AtomicFile.
void write_file(const std::filesystem::path& path, std::string_view content, Sync sync = Sync::wait);

}  // namespace ridgeline
