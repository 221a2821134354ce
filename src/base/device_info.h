#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/abilities.h"
#include "base/dtype.h"

namespace ridgeline {

enum class DeviceKind : uint8_t { reference, cpu, cuda };

inline std::span<const std::string_view> names_of(DeviceKind) {
  static constexpr std::string_view names[] = {"reference", "cpu", "cuda"};
  return names;
}

/// A device as plain data: what the compiler may know of it, and what files record of it.
struct DeviceInfo {
  DeviceKind kind = DeviceKind::reference;
  /// "NVIDIA H100 80GB HBM3"
  std::string name;
  /// "sm_90", "avx512"
  std::string architecture;
  /// A GPU's multiprocessors, or the threads that the CPU back end uses.
  int processors = 1;
  /// Those that it runs natively, widest first.
  std::vector<Precision> precisions{Precision::fp32};
  /// The channel block that its convolutions take, or 0 if they take none.
  int64_t channel_block = 0;
  /// The versions of the driver and the libraries, by name.
  std::map<std::string, std::string> versions;
  /// How many bits INT8 weights may use. It is 7 where products are first summed in pairs, in 16 bits.
  int64_t weight_bits = 8;
  Abilities abilities;

  bool operator==(const DeviceInfo&) const = default;
};

}  // namespace ridgeline
