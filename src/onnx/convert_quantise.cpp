// Q/DQ nodes become the arithmetic that they stand for. The passes recognise it, and run it in INT8.

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/protos.h"

namespace ridgeline::importer {
namespace {

/// The scale or the zero point as f32, shaped to broadcast over `x`.
ValueId parameter(Call& c, ValueId given, ValueId x) {
  const int64_t axis = c.integer("axis", 1);
  given = c.cast(given, DType::f32);
  if (element_count(c.shape(given)) == 1) return c.reshape(given, {});
  const int64_t along = checked_axis(axis, c.rank(x));
  if (c.shape(given) != Shape{c.shape(x)[along]}) {
    throw UserError("its scale or zero point has shape {}, which does not fit axis {} of {}",
                    shape_text(c.shape(given)), along, shape_text(c.shape(x)));
  }
  return c.along(given, along, c.rank(x));
}

ValueId convert(Call& c, Pointwise program) {
  c.expect("block_size", 0);
  const ValueId x = c.input(0);
  const ValueId step = parameter(c, c.input(1), x);
  const ValueId zero = c.has_input(2) ? parameter(c, c.input(2), x) : c.scalar(0, step);
  return c.emit(std::move(program), {x, step, zero});
}

DType output_type(Call& c, DType usual) {
  const int64_t named = c.integer("output_dtype", 0);
  return named != 0 ? element_type(named, "its output") : usual;
}

ValueId quantize_linear(Call& c) {
  c.irrelevant("saturate");  // It concerns only 8-bit floats.
  c.expect("precision", 0);
  const ValueId x = c.input(0);
  if (!computes_in_f32(c.type(x)))
    throw UserError("it quantises {}, but takes only floats", name_of(c.type(x)));
  return convert(
      c, Pointwise::quantise(c.type(x), output_type(c, c.has_input(2) ? c.type(c.input(2)) : DType::u8)));
}

ValueId dequantize_linear(Call& c) {
  return convert(c, Pointwise::dequantise(c.type(c.input(0)), output_type(c, c.type(c.input(1)))));
}

constexpr Converter table[] = {
    {"DequantizeLinear", dequantize_linear},
    {"QuantizeLinear", quantize_linear},
};

}  // namespace

std::span<const Converter> quantise_converters() { return table; }

}  // namespace ridgeline::importer
