#pragma once

#include <filesystem>
#include <string_view>

#include "base/tensor.h"

namespace google::protobuf {
class MessageLite;
}
namespace onnx {
class TensorProto;
}

namespace ridgeline::importer {

/// Streams the file into `message`, so that it is never held twice. False if it does not parse.
bool parse_file(const std::filesystem::path& path, google::protobuf::MessageLite& message);

/// The type that TensorProto.DataType `code` stands for. `what` names its holder in the error.
DType element_type(int64_t code, std::string_view what);

/// The reverse.
int element_code(DType type);

/// Moves the elements out of `proto`, or reads them from the file that it names beside `holder`, which holds
/// `proto`.
Tensor take_tensor(onnx::TensorProto& proto, const std::filesystem::path& holder, std::string_view what);

}  // namespace ridgeline::importer
