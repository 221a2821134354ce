#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/folders.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/command.h"
#include "heuristic/ranker.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

/// NVIDIA's wheels of cuDNN for CUDA 12 and 13 install the same files, so the later overwrites the earlier.
/// `cudnn` is the library's path, which in a wheel is PACKAGES/nvidia/cudnn/lib/FILE.
std::vector<std::string> cudnn_conflicts(const std::filesystem::path& cudnn) {
  const std::filesystem::path packages = (cudnn.parent_path() / "../../..").lexically_normal();
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(packages, unreadable)) {
    if (!glob_matches("nvidia_cudnn_cu12-*.dist-info", entry.path().filename().string())) continue;
    return {fmt::format(
        "'{}' holds nvidia-cudnn-cu12, as a PyTorch for CUDA 12 needs it. That has the same files as "
        "nvidia-cudnn-cu13, which Ridgeline needs, so one of the two has the wrong cuDNN. Install a PyTorch "
        "for "
        "CUDA 13, or give Ridgeline an environment of its own, and then reinstall the cuDNN wheel with "
        "--force-reinstall",
        packages.string())};
  }
  return {};
}

class Doctor : public Command {
 public:
  void declare(Parser& /*parser*/) override {}

  Exit run(const Output& output) override {
    probe("cpu");
    for (int gpu = 0; probe(fmt::format("cuda:{}", gpu), /*expected=*/gpu == 0);) ++gpu;
    json libraries = json::array();
    std::vector<std::string> conflicts;
    for (const NeededLibrary& library : cuda_libraries()) {
      libraries.push_back({{"name", library.name}, {"file", library.file}, {"found", !library.path.empty()}});
      libraries.back()[library.path.empty() ? "remedy" : "path"] =
          library.path.empty() ? library.remedy : library.path;
      if (library.file.starts_with("libcudnn") && !library.path.empty())
        conflicts = cudnn_conflicts(library.path);
    }
    const json facts{{"version", version()},
                     {"installation", library_folder().parent_path().lexically_normal().string()},
                     {"cache", cache_folder("").string()},
                     {"devices", devices_},
                     {"unusable", unusable_},
                     {"libraries", libraries},
                     {"conflicts", conflicts}};
    output.json ? Output::document(facts) : print(facts);
    return Exit::done;
  }

 private:
  bool probe(const std::string& name, bool expected = true) {
    try {
      const std::shared_ptr<Device> device = open_device(name);
      json& entry = devices_.emplace_back(device_to_json(device->info()));
      entry["device"] = name;
      entry["heuristic"] = Ranker::open(device->info()).description();
      return true;
    } catch (const UserError& error) {
      if (expected) unusable_.push_back({{"device", name}, {"reason", error.what()}});
      return false;
    }
  }

  static void print(const json& facts) {
    const auto text = [](const json& value) { return value.get<std::string>(); };
    Output::line(fmt::format("Ridgeline {} in {}", text(facts["version"]), text(facts["installation"])));
    for (const json& device : facts["devices"]) {
      Output::line();
      Output::line(fmt::format("{}: {}, {}", text(device["device"]), text(device["name"]),
                               text(device["architecture"])));
      const std::vector<std::string> precisions = device["precisions"];
      std::vector<std::vector<std::string>> rows{
          {device["kind"] == "cuda" ? "multiprocessors" : "threads", device["processors"].dump()},
          {"precisions", fmt::format("{}", fmt::join(precisions, ", "))},
          {"heuristic", device["heuristic"]}};
      for (const auto& [library, release] : device["versions"].items()) rows.push_back({library, release});
      Output::table(rows);
    }
    for (const json& device : facts["unusable"]) {
      Output::line();
      Output::line(fmt::format("{}: not usable: {}", text(device["device"]), text(device["reason"])));
    }
    Output::line();
    Output::line("What a GPU needs:");
    std::vector<std::vector<std::string>> rows;
    for (const json& library : facts["libraries"]) {
      rows.push_back({library["name"],
                      library["found"] ? text(library["path"]) : "not found. " + text(library["remedy"])});
    }
    Output::table(rows);
    for (const json& conflict : facts["conflicts"]) Output::line("Conflict: " + text(conflict));
  }

  json devices_ = json::array();
  json unusable_ = json::array();
};

const bool registered = register_command<Doctor>(
    "doctor", "Say which devices and libraries were found, and what to do about the rest");

}  // namespace
}  // namespace ridgeline::cli
