#include "runtime/container.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/error.h"

namespace ridgeline {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view magic = "RIDGELINE ENGINE";
constexpr uint64_t format_version = 1;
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

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

File open_file(const std::filesystem::path& path) { return {std::fopen(path.c_str(), "rbe"), std::fclose}; }

bool starts_with_magic(const File& file) {
  std::array<char, magic.size()> start{};
  return std::fread(start.data(), start.size(), 1, file.get()) == 1 && std::ranges::equal(start, magic);
}

Section map_file(const std::filesystem::path& path) {
  const File file = open_file(path);
  if (!file) throw UserError("cannot read '{}': {}", path.string(), std::strerror(errno));
  if (!std::filesystem::is_regular_file(path) || !starts_with_magic(file)) {
    throw UserError(
        "'{}' is not a Ridgeline engine, or is damaged. Make one with 'ridgeline build MODEL.onnx -o "
        "ENGINE'",
        path.string());
  }
  std::fseek(file.get(), 0, SEEK_END);
  const auto size = static_cast<size_t>(std::ftell(file.get()));
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, ::fileno(file.get()), 0);
  if (start == MAP_FAILED) throw UserError("cannot map '{}': {}", path.string(), std::strerror(errno));
  return {{static_cast<std::byte*>(start), [size](std::byte* data) { ::munmap(data, size); }}, size};
}

}  // namespace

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

Sections read_container(const std::filesystem::path& path) {
  const Section whole = map_file(path);
  const std::span<const std::byte> bytes(whole.data.get(), whole.size);
  if (bytes.size() < sizeof(Header) + sizeof(Footer)) fail_damaged(path, "it is cut short");
  const auto header = record_at<Header>(bytes, 0);
  if (header.version > format_version) {
    throw UserError(
        "'{}' has engine format {}, and this release reads up to {}. Use a newer Ridgeline, or build "
        "the engine again with this one",
        path.string(), header.version, format_version);
  }
  if (header.version == 0 || !all_zero(bytes_of(header.reserved))) fail_damaged(path, "its header is wrong");

  const size_t directory_end = bytes.size() - sizeof(Footer);
  const auto footer = record_at<Footer>(bytes, directory_end);
  const bool fits = footer.entries <= (directory_end - sizeof(Header)) / sizeof(Entry);
  const size_t directory = fits ? directory_end - footer.entries * sizeof(Entry) : 0;
  if (!fits || hash_of(bytes.subspan(directory, directory_end - directory)) != footer.checksum) {
    fail_damaged(path, "it is cut short, or its directory fails its checksum");
  }

  Sections sections;
  size_t position = sizeof(Header);
  for (size_t at = directory; at < directory_end; at += sizeof(Entry)) {
    const auto entry = record_at<Entry>(bytes, at);
    const std::string name(entry.name.begin(), std::ranges::find(entry.name, '\0'));
    const size_t padding = -entry.size % boundary;
    if (entry.offset != position || entry.size > directory - position ||
        padding > directory - position - entry.size) {
      fail_damaged(path, fmt::format("section '{}' is out of place", name));
    }
    if (hash_of(bytes.subspan(position, entry.size)) != entry.checksum ||
        !all_zero(bytes.subspan(position + entry.size, padding))) {
      fail_damaged(path, fmt::format("section '{}' fails its checksum", name));
    }
    sections[name] = {{whole.data, whole.data.get() + position}, entry.size, entry.checksum};
    position += entry.size + padding;
  }
  return sections;
}

bool has_container_magic(const std::filesystem::path& path) {
  const File file = open_file(path);
  return file && starts_with_magic(file);
}

void fail_damaged(const std::filesystem::path& path, std::string_view fault) {
  throw UserError("the engine '{}' is damaged: {}. Copy it again, or build it again from the model",
                  path.string(), fault);
}

}  // namespace ridgeline
