#include "models/models.h"

#include <fmt/format.h>
#include <onnx/defs/parser.h>

#include <fstream>

#include "base/error.h"
#include "support/scratch_folder.h"

namespace ridgeline::testing {

std::string model_bytes(const std::string& text, int64_t opset) {
  const std::string whole =
      fmt::format(R"(<ir_version: 10, opset_import: ["" : {}, "local" : 1]> {})", opset, text);
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, whole.c_str());
  if (!status.IsOK()) throw InternalError("{}", status.ErrorMessage());
  return model.SerializeAsString();
}

OnnxModel open_bytes(const std::string& bytes) {
  const ScratchFolder folder;
  // Not `write_file`, which waits for the disk: the tests open hundreds of models.
  std::ofstream(folder / "model.onnx", std::ios::binary) << bytes;
  return OnnxModel(folder / "model.onnx");
}

OnnxModel open_text(const std::string& text, int64_t opset) { return open_bytes(model_bytes(text, opset)); }

}  // namespace ridgeline::testing
