#pragma once

#include "ort/device_memory.h"
#include "ort/part_engine.h"

namespace ridgeline::ort {

/// The provider within one session. ONNX Runtime asks it which nodes it takes, and then has it compile them.
/// Only the first step can hand nodes back, so each part is built there.
class SessionProvider : public OrtEp {
 public:
  struct Origin {
    std::string name;
    /// The device on which ONNX Runtime keeps our tensors, or null for the host.
    DeviceMemory* memory = nullptr;
    bool takes_bodies = true;
  };

  SessionProvider(Origin origin, Settings settings, const OrtLogger* logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims);
  std::vector<Part> buildable_parts(Ort::ConstGraph graph);
  OrtNodeComputeInfo* compile(Ort::ConstGraph graph, Ort::ConstNode fused, OrtNode** stored);

  Origin origin_;
  Settings settings_;
  Ort::Logger logger_;
  /// The parts that await `compile`, by their nodes.
  std::map<std::set<size_t>, std::shared_ptr<const PartEngine>> built_;
};

}  // namespace ridgeline::ort
