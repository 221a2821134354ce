#include "onnx/support.h"

#include <onnx/onnx_pb.h>

#include "onnx/functions.h"
#include "onnx/graph_reader.h"
#include "onnx/limits.h"

namespace ridgeline {

bool is_supported_operator(const std::string& domain, const std::string& type, int64_t opset) {
  using namespace importer;
  if (is_default_domain(domain) && (opset < oldest_opset || opset > newest_opset)) return false;
  onnx::NodeProto node;
  node.set_domain(domain);
  node.set_op_type(type);
  ModelRecord model{.opset = opset};
  model.domains[domain] = opset;
  return is_known(node, model);
}

}  // namespace ridgeline
