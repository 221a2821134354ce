#pragma once

#include <nlohmann/json_fwd.hpp>

#include "ir/constant.h"
#include "runtime/container.h"

namespace ridgeline {

/// Puts constants in an engine's file. Equal ones share a section. One that a few steps make from far less,
/// such as a tiled table or a causal mask, is stored as those steps, and is computed when the engine is
/// opened.
class ConstantWriter {
 public:
  explicit ConstantWriter(ContainerWriter& writer) : writer_(writer) {}

  /// What stands for it in the graph: a section's name, or its steps.
  nlohmann::json add(const Constant& constant);
  /// Later constants are stored as steps wherever those make them from ones that the file already holds.
  void derive_from_now_on() { derives_ = true, costs_.clear(); }

 private:
  struct Cost {
    int64_t bytes = 0;
    /// 0 if its elements are stored.
    int64_t steps = 0;
  };
  Cost cost_of(const Constant& constant, int depth = 0);

  ContainerWriter& writer_;
  std::map<Hash, std::string> sections_;
  std::map<Hash, Cost> costs_;
  bool derives_ = false;
};

/// From what `add` gave. It keeps the file open, and is read from it when it is loaded.
Constant stored_constant(const nlohmann::json& entry, const TensorType& type, const Sections& sections,
                         int depth = 0);

}  // namespace ridgeline
