#include "runtime/container.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <set>

#include "base/aligned.h"
#include "base/error.h"

namespace ridgeline {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "RIDGELINE ENGINE";
constexpr uint64_t format_version = 2;
constexpr size_t boundary = 64;

struct Header {
  std::array<char, magic.size()> start{};
  uint64_t version = 0;
  std::array<uint64_t, 5> reserved{};
};

struct Entry {
  std::array<char, 32> name{};
  uint64_t offset = 0;
  uint64_t size = 0;
  Hash checksum;
};

struct Footer {
  uint64_t entries = 0;
  /// Of the directory, which ends where the footer starts.
  Hash checksum;
};

static_assert(sizeof(Header) == boundary && sizeof(Entry) == 64 && sizeof(Footer) == 24);

template <class Record>
std::span<const std::byte> bytes_of(const Record& record) {
  return std::as_bytes(std::span(&record, 1));
}

template <class Record>
Record record_at(std::span<const std::byte> bytes, size_t offset) {
  Record record;
  std::memcpy(&record, bytes.data() + offset, sizeof(record));
  return record;
}

bool all_zero(std::span<const std::byte> bytes) {
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{0}; });
}

using Handle = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

Handle open_file(const std::filesystem::path& path) { return {std::fopen(path.c_str(), "rbe"), std::fclose}; }

bool starts_with_magic(const Handle& file) {
  std::array<char, magic.size()> start{};
  return std::fread(start.data(), start.size(), 1, file.get()) == 1 && std::ranges::equal(start, magic);
}

[[noreturn]] void fail_foreign(const std::filesystem::path& path) {
  throw UserError(
      "'{}' is not a Ridgeline engine, or is damaged. Make one with 'ridgeline build MODEL.onnx -o ENGINE'",
      path.string());
}

Handle open_container(const std::filesystem::path& path) {
  Handle file = open_file(path);
  if (!file) throw UserError("cannot read '{}': {}", path.string(), std::strerror(errno));
  if (!std::filesystem::is_regular_file(path) || !starts_with_magic(file)) fail_foreign(path);
  return file;
}

}  // namespace

struct Section::File {
  /// Null if it is in `memory`.
  Handle handle;
  std::filesystem::path path;
  std::span<const std::byte> memory;
  /// What `memory` shows, unless that is the caller's.
  std::vector<std::byte> copy = {};
  mutable std::mutex mutex = {};
  /// The sections that have passed their checksums.
  mutable std::set<std::string> sound = {};

  bool is_sound(const Section& section) const {
    const std::scoped_lock lock(mutex);
    return sound.contains(section.name);
  }

  /// Notes the result of a check, and throws if it is bad.
  void judge(const Section& section, bool passes) const {
    if (!passes && is_sound(section))
      throw UserError("the engine '{}' was overwritten while it was being opened. Open it again",
                      path.string());
    if (!passes) fail_damaged(path, fmt::format("section '{}' fails its checksum", section.name));
    const std::scoped_lock lock(mutex);
    sound.insert(section.name);
  }

  /// False if the file ends first.
  bool read_at(size_t offset, std::span<std::byte> to) const {
    if (!handle) {
      if (offset > memory.size() || to.size() > memory.size() - offset) return false;
      std::ranges::copy(memory.subspan(offset, to.size()), to.begin());
      return true;
    }
    while (!to.empty()) {
      const ssize_t count = ::pread(::fileno(handle.get()), to.data(), to.size(), static_cast<off_t>(offset));
      if (count <= 0) return false;
      to = to.subspan(count);
      offset += count;
    }
    return true;
  }

  std::vector<std::byte> read(size_t offset, size_t size) const {
    std::vector<std::byte> bytes(size);
    if (!read_at(offset, bytes)) fail_damaged(path, "it is cut short");
    return bytes;
  }

  /// A piece at a time, so that the largest weight need not fit in memory twice.
  Hash checksum(size_t offset, size_t size) const {
    std::vector<std::byte> piece(std::min(size, size_t{1} << 18));
    return hash_of_pieces([&, end = offset + size] {
      const std::span<std::byte> next = std::span(piece).first(std::min(piece.size(), end - offset));
      if (!read_at(offset, next)) fail_damaged(path, "it is cut short");
      offset += next.size();
      return next;
    });
  }
};

std::shared_ptr<std::byte> Section::read() const {
  std::shared_ptr<std::byte> data = allocate_aligned(std::max<size_t>(size, 1), boundary);
  file->judge(*this, file->read_at(offset, {data.get(), size}) && hash_of({data.get(), size}) == checksum);
  return data;
}

void Sections::check_unread() const {
  for (const auto& [name, section] : *this) {
    const Section::File& file = *section.file;
    if (!file.is_sound(section))
      file.judge(section, file.checksum(section.offset, section.size) == section.checksum);
  }
}

ContainerWriter::ContainerWriter(AtomicFile& file) : file_(file), position_(sizeof(Header)) {
  Header header{.version = format_version};
  std::ranges::copy(magic, header.start.begin());
  file_.write(bytes_of(header));
}

void ContainerWriter::add(std::string_view name, std::span<const std::byte> bytes) {
  Entry entry{.offset = position_, .size = bytes.size(), .checksum = hash_of(bytes)};
  name.copy(entry.name.data(), entry.name.size() - 1);
  std::ranges::copy(bytes_of(entry), std::back_inserter(directory_));
  constexpr std::array<std::byte, boundary> zeros{};
  const size_t padding = -bytes.size() % boundary;
  file_.write(bytes);
  file_.write(std::span(zeros).first(padding));
  position_ += bytes.size() + padding;
}

void ContainerWriter::finish() {
  file_.write(directory_);
  file_.write(bytes_of(Footer{directory_.size() / sizeof(Entry), hash_of(directory_)}));
}

namespace {

Sections sections_of(const std::shared_ptr<const Section::File>& file, size_t size) {
  const std::filesystem::path& path = file->path;
  if (size < sizeof(Header) + sizeof(Footer)) fail_damaged(path, "it is cut short");
  const auto header = record_at<Header>(file->read(0, sizeof(Header)), 0);
  if (header.version > format_version) {
    throw UserError(
        "'{}' has engine format {}, and this release reads up to {}. Use a newer Ridgeline, or build "
        "the engine again with this one",
        path.string(), header.version, format_version);
  }
  if (header.version == 0 || !all_zero(bytes_of(header.reserved))) fail_damaged(path, "its header is wrong");

  const size_t directory_end = size - sizeof(Footer);
  const auto footer = record_at<Footer>(file->read(directory_end, sizeof(Footer)), 0);
  const bool fits = footer.entries <= (directory_end - sizeof(Header)) / sizeof(Entry);
  const size_t directory = fits ? directory_end - footer.entries * sizeof(Entry) : 0;
  if (!fits || file->checksum(directory, directory_end - directory) != footer.checksum) {
    fail_damaged(path, "it is cut short, or its directory fails its checksum");
  }

  Sections sections;
  sections.version = header.version;
  sections.origin = path;
  size_t position = sizeof(Header);
  const std::vector<std::byte> entries = file->read(directory, directory_end - directory);
  for (size_t at = 0; at < entries.size(); at += sizeof(Entry)) {
    const auto entry = record_at<Entry>(entries, at);
    const std::string name(entry.name.begin(), std::ranges::find(entry.name, '\0'));
    const size_t padding = -entry.size % boundary;
    if (entry.offset != position || entry.size > directory - position ||
        padding > directory - position - entry.size) {
      fail_damaged(path, fmt::format("section '{}' is out of place", name));
    }
    sections[name] = {file, name, position, entry.size, entry.checksum};
    if (!all_zero(file->read(position + entry.size, padding))) file->judge(sections[name], false);
    position += entry.size + padding;
  }
  return sections;
}

}  // namespace

Sections Sections::lasting() const {
  if (!in_memory || empty()) return *this;
  const Section::File& given = *begin()->second.file;
  const auto file = std::make_shared<Section::File>(Handle(nullptr, std::fclose), given.path);
  file->copy.assign(given.memory.begin(), given.memory.end());
  file->memory = file->copy;
  return sections_of(file, file->copy.size());
}

Sections read_container(const std::filesystem::path& path) {
  const auto file = std::make_shared<const Section::File>(open_container(path), path);
  struct stat status{};
  ::fstat(::fileno(file->handle.get()), &status);
  return sections_of(file, status.st_size);
}

Sections read_container(std::span<const std::byte> bytes) {
  const auto file = std::make_shared<const Section::File>(Handle(nullptr, std::fclose), "(in memory)", bytes);
  if (!std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()).starts_with(magic))
    fail_foreign(file->path);
  Sections sections = sections_of(file, bytes.size());
  sections.in_memory = true;
  return sections;
}

bool has_container_magic(const std::filesystem::path& path) {
  const Handle file = open_file(path);
  return file && starts_with_magic(file);
}

void fail_damaged(const std::filesystem::path& path, std::string_view fault) {
  throw UserError("the engine '{}' is damaged: {}. Copy it again, or build it again from the model",
                  path.string(), fault);
}

}  // namespace ridgeline
