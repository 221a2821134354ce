#pragma once

#include <functional>

#include "ir/print.h"
#include "net.h"
#include "passes/pipeline.h"

namespace ridgeline::test {

/// FP32 only, with channel blocks of 8.
DeviceInfo cpu();
/// All four precisions. It makes no FusedLoops or FusedGemms, which would hide what the earlier passes did.
DeviceInfo gpu();
/// With those too.
DeviceInfo fusing_gpu();

/// For each convolution and matmul, the scale that spans what the inputs of `lowered` give it.
std::vector<InputScale> scales_of(const Net& net);

/// Lowers `net`, and fails the test unless the result keeps the rules and computes what `net` does.
Lowered lowered(const Net& net, const std::string& route = "", const DeviceInfo& device = gpu(),
                const Findings& findings = {});
/// The layers of `lowered`, as `layers_of` gives them.
std::string layers(const Net& net, const std::string& route = "", const DeviceInfo& device = gpu());

/// The layers of the net that `make` builds on one input of `shape`.
std::string layers(const Shape& shape, const std::function<V(V)>& make, const std::string& route = "",
                   const DeviceInfo& device = gpu());

/// The layers without the views, on one line: "copy conv+bias+relu pointwise(add,tanh) norm+residual".
std::string layers_of(const Graph& graph);
/// The node of that name. Throws if there is none.
const Node& layer(const Graph& graph, const std::string& name);

/// How `graph` breaks the rules of ops/op.h and passes/pipeline.h, the "Fast" forms included.
std::vector<std::string> broken_rules(const Graph& graph, const Graph& original, const DeviceInfo& device);

}  // namespace ridgeline::test
