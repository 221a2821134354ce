#pragma once

#include <vector>

#include "base/tensor.h"

// The element types that the graph holds in a wider one: integers of 4 and 2 bits, and 8-bit floats (see
// float8.h).

namespace onnx {
class GraphProto;
class NodeProto;
}  // namespace onnx

namespace ridgeline::importer {

struct NarrowInteger {
  /// Its TensorProto.DataType.
  int code;
  int bits;
  /// The graph's: i8 or u8.
  DType type;

  int lowest() const { return type == DType::i8 ? -(1 << (bits - 1)) : 0; }
  int highest() const { return lowest() + (1 << bits) - 1; }
  /// The first element lies in the first byte's lowest bits, and rows are not padded.
  Tensor unpacked(std::span<const uint8_t> bytes, const Shape& shape) const;
};

/// Null if TensorProto.DataType `code` is no such type.
const NarrowInteger* narrow_integer(int64_t code);

/// The attribute that a GatherBlockQuantized gets if its table has such a type, and not several levels in
/// each u8.
inline constexpr std::string_view unpacked_table = "ridgeline_unpacked_table";

/// Makes each node that takes a narrow type from an input name it in an attribute, since the graph will not
/// tell. An operator that cannot read one is a UserError. `nodes` are those of `graph` and of the graphs in
/// it.
void name_narrow_types(const onnx::GraphProto& graph, const std::vector<onnx::NodeProto*>& nodes);

}  // namespace ridgeline::importer
