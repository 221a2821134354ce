#include "base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <ctime>
#include <fstream>
#include <random>
#include <sstream>

#include "base/error.h"

namespace ridgeline {

std::string read_file(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) throw UserError("'{}' is a folder; give a file", path.string());
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw UserError("cannot read '{}': {}", path.string(), std::strerror(errno));
  std::ostringstream content;
  content << file.rdbuf();
  return std::move(content).str();
}

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  if (std::filesystem::is_directory(path_))
    throw UserError("'{}' is a folder; give a file name", path_.string());
  temporary_ = path_.parent_path() / fmt::format(".ridgeline-{:08x}.part", std::random_device()());
  descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail();
  ::flock(descriptor_, LOCK_EX);  // shows that its writer lives
}

AtomicFile::~AtomicFile() {
  if (descriptor_ < 0) return;
  ::close(descriptor_);
  ::unlink(temporary_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void AtomicFile::commit(Sync sync) {
  if ((sync == Sync::wait && ::fsync(descriptor_) != 0) || ::rename(temporary_.c_str(), path_.c_str()) != 0)
    fail();
  ::close(descriptor_);
  descriptor_ = -1;
}

void AtomicFile::fail() const {
  throw UserError("cannot write '{}': {}. Check that its folder exists, is writable and has room",
                  path_.string(), std::strerror(errno));
}

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "ridgeline-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr)
    throw UserError("cannot make the folder '{}': {}. Set TMPDIR to another", pattern, std::strerror(errno));
  path_ = std::filesystem::absolute(pattern);
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void remove_abandoned_parts(const std::filesystem::path& folder) {
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(".ridgeline-") || !name.ends_with(".part")) continue;
    const int descriptor = ::open(entry.path().c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) continue;
    // One that is new and empty may be about to get its lock.
    struct stat status{};
    if (::fstat(descriptor, &status) == 0 &&
        (status.st_size > 0 || status.st_mtime < std::time(nullptr) - 60) &&
        ::flock(descriptor, LOCK_EX | LOCK_NB) == 0) {
      ::unlink(entry.path().c_str());
    }
    ::close(descriptor);
  }
}

void write_file(const std::filesystem::path& path, std::string_view content, Sync sync) {
  AtomicFile file(path);
  file.write(content);
  file.commit(sync);
}

}  // namespace ridgeline
