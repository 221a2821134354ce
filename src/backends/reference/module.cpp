#include "backends/host/host_device.h"

namespace ridgeline {

/// The reference back end: the generic provider alone. It is the oracle for the others.
extern "C" Device* ridgeline_open_device(const DeviceOptions& /*options*/) {
  const DeviceInfo info{.kind = DeviceKind::reference,
                        .name = "Reference",
                        .architecture = "host",
                        .precisions = {Precision::fp32, Precision::tf32, Precision::fp16, Precision::bf16,
                                       Precision::int8, Precision::fp8}};
  return new HostDevice(info, {});
}

}  // namespace ridgeline
