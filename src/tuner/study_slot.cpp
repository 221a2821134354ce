#include "tuner/study_slot.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"
#include "base/log.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;

/// A database is its file and those that SQLite may have left beside it, which must never meet another.
constexpr std::string_view database_suffixes[] = {"", "-journal", "-wal", "-shm"};

void remove_database(const fs::path& path) {
  std::error_code ignored;
  for (const std::string_view suffix : database_suffixes) fs::remove(path.string().append(suffix), ignored);
}

std::error_code move_database(const fs::path& from, const fs::path& to) {
  remove_database(to);
  std::error_code error;
  for (const std::string_view suffix : database_suffixes) {
    const fs::path source = from.string().append(suffix);
    if (!error && fs::exists(source, error)) fs::rename(source, to.string().append(suffix), error);
  }
  return error;
}

}  // namespace

StudySlot::Lock::Lock(fs::path path, const fs::path& study) : path_(std::move(path)) {
  // The last holder may unlink the file between our opening and locking it.
  struct stat status{};
  while (status.st_nlink == 0) {
    if (descriptor_ >= 0) ::close(descriptor_);
    descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ >= 0 && ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 &&
        ::fstat(descriptor_, &status) == 0) {
      continue;
    }
    const int error = errno;
    if (descriptor_ >= 0) ::close(descriptor_);
    if (error == EWOULDBLOCK) {
      throw UserError(
          "the study '{}' is in use by another 'ridgeline tune'. Wait for it, or give another --study",
          study.string());
    }
    throw UserError("cannot write the study '{}': {}. Give a --study in a writable folder", study.string(),
                    std::strerror(error));
  }
}

StudySlot::Lock::~Lock() {
  ::unlink(path_.c_str());
  ::close(descriptor_);
}

StudySlot::StudySlot(const fs::path& path, bool resume)
    : path_(fs::weakly_canonical(path)), lock_(beside(".lock"), path) {
  if (resume && fs::exists(path_)) {
    study_ = Study::open(path);
  } else {
    remove_database(scratch_timings());
  }
}

StudySlot::~StudySlot() {
  study_.reset();
  remove_database(scratch_timings());
  remove_database(beside(".new"));
  if (committed_) {
    remove_database(beside(".previous"));
  } else if (replaced_ && !move_database(path_, failed_path()) &&
             !move_database(beside(".previous"), path_)) {
    log::note(fmt::format("The study '{}' is as it was. This command's trials are in '{}'", path_.string(),
                          failed_path().string()));
  }
}

void StudySlot::add_trial(Run& run, Trial& trial, const std::string& plan) {
  const bool first = !study_;
  if (first) {
    remove_database(beside(".new"));
    study_ = Study::create(beside(".new"));
  }
  if (run.id == 0) study_->add_run(run);
  replaced_ = replaced_ || fs::exists(beside(".previous"));
  trial.run = run.id;
  study_->add_trial(trial, plan);
  if (!first) return;

  study_.reset();
  std::error_code error;
  // After a kill, the study that waits is the finished one.
  if (fs::exists(path_)) error = move_database(path_, replaced_ ? failed_path() : beside(".previous"));
  replaced_ = !error && fs::exists(beside(".previous"));
  if (!error) error = move_database(beside(".new"), path_);
  if (error) throw UserError("cannot write the study '{}': {}", path_.string(), error.message());
  study_ = Study::open(path_);
}

void StudySlot::finish_run(Run& run) {
  if (run.id == 0) study_->add_run(run);
  study_->finish_run(run);
}

}  // namespace ridgeline
