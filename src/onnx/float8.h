#pragma once

#include "base/tensor.h"
#include "ops/operators/pointwise.h"

// ONNX's four types of 8-bit float. FP16 holds all of their values exactly, so that is what the graph has,
// and rounding to them is ordinary arithmetic that any device does.

namespace ridgeline::importer {

struct Float8Format {
  /// Its TensorProto.DataType.
  int code;
  int fraction_bits, bias;
  double largest;
  bool has_infinity;
  /// Without one, its bits are the only NaN.
  bool has_negative_zero;

  /// The values that these bytes stand for, as f16.
  Tensor decoded(const Tensor& bytes) const;
  /// A program that rounds its input to the nearest value, as f16. What is too large becomes the largest if
  /// it `saturates`, and else infinity or NaN.
  Pointwise cast(DType from, bool saturates) const;
  /// The same for x / step + zero, with the inputs of `Pointwise::quantise`.
  Pointwise quantise(DType from, bool saturates) const;
};

/// Null if TensorProto.DataType `code` is no such type.
const Float8Format* float8_format(int64_t code);

}  // namespace ridgeline::importer
