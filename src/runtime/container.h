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

struct Section {
  /// On a 64-byte boundary in the mapped file, which it keeps mapped. It is read-only.
  std::shared_ptr<std::byte> data;
  size_t size = 0;
  Hash checksum;

  std::string_view text() const { return {reinterpret_cast<const char*>(data.get()), size}; }
};

using Sections = std::map<std::string, Section>;

/// Maps the file and checks every byte of it. All that is wrong with it is a UserError.
Sections read_container(const std::filesystem::path& path);

/// Whether the file starts as a container does.
bool has_container_magic(const std::filesystem::path& path);

/// Throws the UserError for an engine with this fault.
[[noreturn]] void fail_damaged(const std::filesystem::path& path, std::string_view fault);

}  // namespace ridgeline
