#include "runtime/devices.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <charconv>
#include <filesystem>

#include "base/error.h"
#include "base/folders.h"
#include "base/log.h"

namespace ridgeline {
namespace {

/// A module is never closed: the libraries below it keep threads and exit handlers.
std::shared_ptr<Device> open_kind(DeviceKind kind, const DeviceOptions& options) {
  const std::filesystem::path path = library_folder() / fmt::format("libridgeline_{}.so", name_of(kind));
  const bool cuda = kind == DeviceKind::cuda;
  if (!std::filesystem::exists(path)) {
    throw UserError("this installation has no {} back end ('{}' is missing). {}", name_of(kind),
                    path.string(),
                    cuda ? "Build Ridgeline where there is a CUDA toolkit" : "Build Ridgeline again");
  }
  void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? ::dlsym(module, "ridgeline_open_device") : nullptr;
  if (entry == nullptr) {
    throw UserError(
        "the {} back end does not load: {}. {}", name_of(kind), ::dlerror(),
        cuda ? "It needs NVIDIA's driver, CUDA 13 and cuDNN 9. 'ridgeline doctor' says which is missing"
             : "Build Ridgeline again");
  }
  return std::shared_ptr<Device>(reinterpret_cast<OpenDevice*>(entry)(options));
}

std::shared_ptr<Device> open_default(int threads) {
  std::shared_ptr<Device> device;
  try {
    device = open_kind(DeviceKind::cuda, {.threads = threads});
  } catch (const UserError& error) {
    log::note(fmt::format("No GPU is usable: {}", error.what()));
    device = open_kind(DeviceKind::cpu, {.threads = threads});
  }
  log::note(fmt::format("Using {}", device_text(device->info())));
  return device;
}

}  // namespace

DeviceName parse_device(std::string_view name) {
  for (const DeviceKind kind : {DeviceKind::cpu, DeviceKind::cuda, DeviceKind::reference}) {
    if (name == name_of(kind)) return {kind};
  }
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    int index = 0;
    const auto [end, error] = std::from_chars(name.begin() + prefix.size(), name.end(), index);
    if (error == std::errc() && end == name.end() && index >= 0) return {DeviceKind::cuda, index};
  }
  throw UserError("there is no device '{}'. Give cpu, cuda, cuda:N or reference", name);
}

std::shared_ptr<Device> open_device(std::string_view name, int threads) {
  if (name.empty()) return open_default(threads);
  const DeviceName parsed = parse_device(name);
  return open_kind(parsed.kind, {parsed.index, threads});
}

std::vector<NeededLibrary> cuda_libraries() {
  const std::string install = "Run pip install 'ridgeline[cuda]', or put its folder on LD_LIBRARY_PATH";
  std::vector<NeededLibrary> libraries{
      {"NVIDIA's driver", "libcuda.so.1", "Install release 580 or later. A container needs --gpus all"},
      {"CUDA 13", "libcudart.so.13", install},
      {"cuBLASLt 13", "libcublasLt.so.13", install},
      {"NVRTC 13", "libnvrtc.so.13", install},
      {"cuDNN 9", "libcudnn.so.9", install}};
  for (NeededLibrary& library : libraries) {
    link_map* loaded = nullptr;
    void* handle = ::dlopen(library.file.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle != nullptr && ::dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0)
      library.path = loaded->l_name;
  }
  return libraries;
}

std::string device_text(const DeviceInfo& device) {
  return fmt::format("{} ({}{}{})", name_of(device.kind), device.name,
                     device.architecture.empty() ? "" : ", ", device.architecture);
}

std::vector<std::string> device_differences(const DeviceInfo& made, const DeviceInfo& here) {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view what, const auto& before, const auto& now) {
    if (before != now) differences.push_back(fmt::format("{} was {} and is {} here", what, before, now));
  };
  compare("the device", device_text(made), device_text(here));
  compare(made.kind == DeviceKind::cuda ? "the multiprocessor count" : "the thread count", made.processors,
          here.processors);
  for (const auto& [library, version] : made.versions) {
    const auto found = here.versions.find(library);
    compare(library, version, found == here.versions.end() ? "absent" : found->second);
  }
  return differences;
}

}  // namespace ridgeline
