#include "compiler/output_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "compiler/output_files.h"
#include "data/npy.h"

namespace ridgeline::compiler {

namespace fs = std::filesystem;

namespace {

/// Names the folders that the last run wrote.
constexpr std::string_view samples_file = ".ridgeline-samples";

/// A descriptor that holds the lock until it is closed, or -1.
int lock_folder(const fs::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0 || ::flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  ::close(descriptor);
  return -1;
}

std::string file_text(const nlohmann::json& value) {
  return value.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string OutputFolder::file_of(size_t output) { return fmt::format("output_{}.npy", output); }

OutputFolder::OutputFolder(fs::path path)
    : path_(std::move(path)), staging_(path_ / fmt::format(".ridgeline-{:08x}.run", std::random_device()())) {
  fs::create_directories(path_);
  check_outputs({{FileKind::output_index, path_ / index_file}}, {});
  // A run that was killed has left its staging folder, and no lock on it.
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    if (!glob_matches(".ridgeline-*.run", entry.path().filename().string())) continue;
    std::error_code gone;
    if (const int abandoned = lock_folder(entry); abandoned >= 0) {
      if (!fs::is_empty(entry, gone)) fs::remove_all(entry, gone);
      ::close(abandoned);
    }
  }
  fs::create_directory(staging_);
  lock_ = lock_folder(staging_);
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
  if (lock_ >= 0) ::close(lock_);
}

void OutputFolder::add(const std::string& sample, const std::vector<Tensor>& outputs) {
  fs::create_directories(staging_ / sample);
  for (size_t i = 0; i < outputs.size(); ++i) write_npy(staging_ / sample / file_of(i), outputs[i]);
  samples_.push_back(sample);
}

void OutputFolder::remove_earlier_outputs() const {
  std::set<std::string> folders(samples_.begin(), samples_.end());
  if (fs::exists(path_ / samples_file)) {
    for (const nlohmann::json& name : nlohmann::json::parse(read_file(path_ / samples_file), nullptr, false))
      if (name.is_string()) folders.insert(name.get<std::string>());
  }
  fs::remove(path_ / index_file);
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    if (entry.is_symlink() || !entry.is_directory() || !folders.contains(entry.path().filename())) continue;
    size_t removed = 0;
    while (fs::remove(entry.path() / file_of(removed))) ++removed;
    if (removed > 0 && fs::is_empty(entry)) fs::remove(entry);
  }
}

void OutputFolder::commit(const std::vector<std::string>& names) {
  // A file in the way must stop it before anything is removed.
  for (const std::string& sample : samples_) fs::create_directory(path_ / sample);
  remove_earlier_outputs();
  write_file(path_ / samples_file, file_text(samples_));
  for (const std::string& sample : samples_) {
    fs::create_directory(path_ / sample);
    for (size_t i = 0; i < names.size(); ++i)
      fs::rename(staging_ / sample / file_of(i), path_ / sample / file_of(i));
  }
  nlohmann::json files = nlohmann::json::object();
  for (size_t i = 0; i < names.size(); ++i) files[file_of(i)] = names[i];
  write_file(path_ / index_file, file_text(files));
}

}  // namespace ridgeline::compiler
