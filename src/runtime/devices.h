#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/device_json.h"
#include "tactics/device.h"

namespace ridgeline {

struct DeviceName {
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;
};
/// Reads "cpu", "cuda", "cuda:N" or "reference". Anything else is a UserError.
DeviceName parse_device(std::string_view name);

/// Loads the back end that `name` asks for, and opens its device. `name` is "cpu", "cuda", "cuda:N" or
/// "reference"; "" takes the GPU if one opens, else the CPU, and says which. `threads` of 0 means all.
/// A module, driver or library that is missing is a UserError.
std::shared_ptr<Device> open_device(std::string_view name, int threads = 0);

struct NeededLibrary {
  std::string name, file;
  /// What to do if it does not load.
  std::string remedy;
  /// Empty if it does not load.
  std::string path;
};
/// Looks for each of NVIDIA's libraries that the CUDA back end needs.
std::vector<NeededLibrary> cuda_libraries();

/// "cuda (NVIDIA H100 80GB HBM3, sm_90)"
std::string device_text(const DeviceInfo& device);

/// In words, each way in which `here` is not the device that something was `made` on.
std::vector<std::string> device_differences(const DeviceInfo& made, const DeviceInfo& here);

}  // namespace ridgeline
