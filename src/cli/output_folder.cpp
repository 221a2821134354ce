#include "cli/output_folder.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/files.h"
#include "cli/output_files.h"
#include "data/npy.h"

namespace ridgeline::cli {

namespace fs = std::filesystem;

std::string OutputFolder::file_of(size_t output) { return fmt::format("output_{}.npy", output); }

OutputFolder::OutputFolder(fs::path path)
    : path_(std::move(path)), staging_(path_ / fmt::format(".ridgeline-{:08x}.run", std::random_device()())) {
  fs::create_directories(path_);
  check_outputs({{FileKind::output_index, path_ / index_file}}, {});
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

void OutputFolder::add(const std::string& sample, const std::vector<Tensor>& outputs) {
  fs::create_directories(staging_ / sample);
  for (size_t i = 0; i < outputs.size(); ++i) write_npy(staging_ / sample / file_of(i), outputs[i]);
  samples_.push_back(sample);
}

/// The index shows that a run has written here.
void OutputFolder::remove_earlier_outputs() const {
  if (!fs::remove(path_ / index_file)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    if (entry.is_symlink() || !entry.is_directory()) continue;
    size_t removed = 0;
    while (fs::remove(entry.path() / file_of(removed))) ++removed;
    if (removed > 0 && fs::is_empty(entry)) fs::remove(entry);
  }
}

void OutputFolder::commit(const std::vector<std::string>& names) {
  // A file in the way must stop it before anything is removed.
  for (const std::string& sample : samples_) fs::create_directory(path_ / sample);
  remove_earlier_outputs();
  for (const std::string& sample : samples_) {
    fs::create_directory(path_ / sample);
    for (size_t i = 0; i < names.size(); ++i)
      fs::rename(staging_ / sample / file_of(i), path_ / sample / file_of(i));
  }
  nlohmann::json files = nlohmann::json::object();
  for (size_t i = 0; i < names.size(); ++i) files[file_of(i)] = names[i];
  write_file(path_ / index_file, files.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

}  // namespace ridgeline::cli
