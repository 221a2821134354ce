#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/hash.h"

// The outside of an engine file: named, checksummed sections. docs/files.md gives the bytes.

namespace ridgeline {

class ContainerWriter {
 public:
  explicit ContainerWriter(AtomicFile& file);

  /// `name` has fewer than 32 bytes.
  void add(std::string_view name, std::span<const std::byte> bytes);
  /// Writes the directory.
  void finish();

 private:
  AtomicFile& file_;
  uint64_t position_ = 0;
  std::vector<std::byte> directory_;
};

/// Nothing of the file stays mapped, since it may be overwritten while it is open.
struct Section {
  struct File;
  std::shared_ptr<const File> file;
  std::string name;
  size_t offset = 0;
  size_t size = 0;
  Hash checksum;

  /// A copy of its bytes, on a 64-byte boundary. If they fail their checksum, a UserError.
  std::shared_ptr<std::byte> read() const;
  std::string text() const { return {reinterpret_cast<const char*>(read().get()), size}; }
};

struct Sections : std::map<std::string, Section> {
  /// The format of the file.
  uint64_t version = 0;
  /// Names the file in messages.
  std::string origin;
  /// Whether they are read from the caller's bytes.
  bool in_memory = false;

  /// Checks the sections that nothing has read so far, as reading would.
  void check_unread() const;
  /// The same sections, which no longer need the caller's bytes.
  Sections lasting() const;
};

/// Opens the file and checks all but its sections' bytes. All that is wrong with it is a UserError.
Sections read_container(const std::filesystem::path& path);
/// The same for a file's bytes, which must last for as long as its sections are read.
Sections read_container(std::span<const std::byte> bytes);

/// Whether the file starts as a container does.
bool has_container_magic(const std::filesystem::path& path);

/// Throws the UserError for an engine with this fault.
[[noreturn]] void fail_damaged(const std::filesystem::path& path, std::string_view fault);

}  // namespace ridgeline
