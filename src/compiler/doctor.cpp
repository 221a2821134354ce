#include "compiler/doctor.h"

#include <fmt/format.h>

#include "base/device_json.h"
#include "base/error.h"
#include "base/folders.h"
#include "base/text.h"
#include "base/version.h"
#include "compiler/call.h"
#include "heuristic/ranker.h"
#include "runtime/devices.h"

namespace ridgeline::compiler {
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

json device_json(const std::string& name, int threads) {
  const std::shared_ptr<Device> device = open_device(name, threads);
  json entry = device_to_json(device->info());
  entry["device"] = name;
  entry["heuristic"] = Ranker::open(device->info()).description();
  return entry;
}

}  // namespace

json doctor() {
  json devices = json::array(), unusable = json::array();
  const auto probe = [&](const std::string& name, bool expected) {
    try {
      devices.push_back(device_json(name, 0));
      return true;
    } catch (const UserError& error) {
      if (expected) unusable.push_back({{"device", name}, {"reason", error.what()}});
      return false;
    }
  };
  probe("cpu", true);
  for (int gpu = 0; probe(fmt::format("cuda:{}", gpu), gpu == 0);) ++gpu;
  json libraries = json::array();
  std::vector<std::string> conflicts;
  for (const NeededLibrary& library : cuda_libraries()) {
    libraries.push_back({{"name", library.name}, {"file", library.file}, {"found", !library.path.empty()}});
    libraries.back()[library.path.empty() ? "remedy" : "path"] =
        library.path.empty() ? library.remedy : library.path;
    if (library.file.starts_with("libcudnn") && !library.path.empty())
      conflicts = cudnn_conflicts(library.path);
  }
  return {{"version", version()},
          {"installation", library_folder().parent_path().lexically_normal().string()},
          {"cache", cache_folder("").string()},
          {"devices", devices},
          {"unusable", unusable},
          {"libraries", libraries},
          {"conflicts", conflicts}};
}

json describe_device(const InspectOptions& options) {
  const Call call(options);
  return {{"device", device_json(options.device, options.threads)}};
}

}  // namespace ridgeline::compiler
