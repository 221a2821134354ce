// ONNX Runtime's operators on weights that lie several to a byte, with a scale for each block.

#include <fmt/format.h>

#include "base/size_limits.h"
#include "onnx/converters.h"
#include "onnx/limits.h"
#include "onnx/narrow_types.h"
#include "onnx/scales.h"

namespace ridgeline::importer {
namespace {

/// The first `count` numbers of each row of bytes, as i32. The first lies in a byte's lowest bits.
ValueId unpacked(Call& c, ValueId packed, int64_t bits, const Size& count) {
  Sizes shape = c.shape(packed);
  const ValueId units =
      c.apply(Fn::pow, {c.scalar(1 << bits, DType::i32), c.cast(c.iota(8 / bits), DType::i32)});
  const ValueId shifted = c.div(c.cast(c.unsqueeze(packed, c.rank(packed)), DType::i32), units);
  shape.back() *= 8 / bits;
  const ValueId all =
      c.reshape(c.apply(Fn::bit_and, {shifted, c.scalar((1 << bits) - 1, DType::i32)}), shape);
  return c.slice(all, c.rank(all) - 1, 0, count);
}

/// The table stays packed, and only the rows that are looked up are widened.
ValueId gather_block_quantized(Call& c) {
  const ValueId table = c.input(0, 2);
  const int64_t bits = c.integer("bits", 4), block = c.integer("block_size", 128);
  if (c.flag(unpacked_table)) {
    const ValueId floats = c.as("DequantizeLinear", {table, c.input(2), c.optional_input(3)},
                                {{"axis", c.integer("quantize_axis", 1)}, {"block_size", block}});
    return c.as("Gather", {floats, c.input(1)}, {{"axis", c.integer("gather_axis", 0)}});
  }
  c.expect("gather_axis", 0);
  if (c.type(table) != DType::u8 || (bits != 2 && bits != 4 && bits != 8) || block < 1 ||
      checked_axis(c.integer("quantize_axis", 1), c.rank(table)) != c.rank(table) - 1) {
    throw UserError("it takes bytes of 2, 4 or 8 bits, in blocks along the last dimension");
  }
  check_scales(c, 2, Scales::finite);
  const auto rows_of = [&](size_t input) {
    if (c.shape(c.input(input, 2))[0] != c.shape(table)[0])
      throw UserError("input {} has shape {}, which does not fit the table", input,
                      shape_text(c.shape(c.input(input))));
    return c.as("Gather", {c.input(input), c.input(1)});
  };
  const ValueId values = unpacked(c, rows_of(0), bits, c.shape(table).back() * (8 / bits)),
                scales = rows_of(2);
  const ValueId zeros = c.has_input(3) ? unpacked(c, rows_of(3), bits, c.shape(scales).back())
                                       : c.scalar(1 << (bits - 1), DType::i32);
  const auto for_each_value = [&](ValueId of_blocks) {
    return in_blocks(c, of_blocks, values, c.rank(values) - 1, block);
  };
  return c.cast(c.mul(c.sub(c.cast(values, DType::f32), for_each_value(zeros)), for_each_value(scales)),
                c.type(scales));
}

/// `unpacked` for a constant, as u8. It is many times quicker.
ValueId unpacked_weights(Call& c, ValueId packed, int64_t bits, int64_t rows, int64_t count) {
  const std::optional<Constant> bytes = c.constant_of(packed);
  const Size length = element_count(c.shape(packed)) / rows;
  if (c.type(packed) != DType::u8 || length * rows != element_count(c.shape(packed)) ||
      !surely_at_most(count * bits, length * 8))
    throw UserError("'{}' has shape {}, which does not hold {} rows of {} levels in blocks of that size",
                    c.name_of_value(packed), shape_text(c.shape(packed)), rows, count);
  if (!bytes) return c.cast(unpacked(c, c.reshape(packed, {rows, length}), bits, count), DType::u8);
  const Shape shape{rows, count};
  const Hash id = combine(bytes->id(), hash_of(fmt::format("{} bits to {}", bits, shape_text(shape))));
  return c.constant({DType::u8, shape, id, [=, stride = int64_t{length}] {
                       const Tensor given = bytes->load();
                       Tensor levels(DType::u8, shape);
                       for (int64_t row = 0; row < rows; ++row) {
                         const uint8_t* from = given.elements<uint8_t>().data() + row * stride;
                         uint8_t* to = levels.elements<uint8_t>().data() + row * count;
                         for (int64_t i = 0; i < count; ++i)
                           to[i] = from[i * bits >> 3] >> (i * bits & 7) & ((1 << bits) - 1);
                       }
                       return levels;
                     }});
}

ValueId matmul_n_bits(Call& c) {
  const auto depth = c.required<int64_t>("K"), columns = c.required<int64_t>("N"),
             block = c.required<int64_t>("block_size");
  const int64_t bits = c.integer("bits", 4);
  // The levels from 1 to 3 allow floats, which are no faster here than FP32.
  if (c.integer("accuracy_level", 0) == 4) c.allow_rounding();
  c.expect("weight_prepacked", 0);
  check_size({depth, columns, block}, "its weights");
  if ((bits != 2 && bits != 4 && bits != 8) || block < 1 || columns < 1)
    throw UserError("it takes 2, 4 or 8 bits, in blocks");
  check_scales(c, 2, Scales::finite);
  const int64_t blocks = ceil_div(depth, block);
  if (element_count(c.shape(c.input(1))) != columns * ceil_div(blocks * block * bits, 8))
    throw UserError("'{}' has shape {}, which does not fit blocks of {}", c.name_of_value(c.input(1)),
                    shape_text(c.shape(c.input(1))), block);
  const ValueId levels = unpacked_weights(c, c.input(1), bits, columns, depth);
  const auto for_each_level = [&](ValueId given) {
    if (element_count(c.shape(given)) != columns * blocks)
      throw UserError("'{}' has shape {}, which does not fit blocks of {}", c.name_of_value(given),
                      shape_text(c.shape(given)), block);
    return in_blocks(c, c.reshape(given, {columns, blocks}), levels, 1, block);
  };
  ValueId zeros = c.scalar(1 << (bits - 1), DType::f32);
  if (c.has_input(3))
    zeros = for_each_level(
        is_float(c.type(c.input(3))) ? c.input(3) : unpacked_weights(c, c.input(3), bits, columns, blocks));
  const ValueId weights = c.emit(Pointwise::dequantise(DType::u8, c.type(c.input(0))),
                                 {levels, for_each_level(c.input(2)), zeros});
  return c.plus_input(c.as("MatMul", {c.input(0), c.transpose(weights, {1, 0})}), 5);
}

constexpr Converter packed_table[] = {{"com.microsoft.GatherBlockQuantized", gather_block_quantized},
                                      {"com.microsoft.MatMulNBits", matmul_n_bits}};

}  // namespace

std::span<const Converter> packed_converters() { return packed_table; }

}  // namespace ridgeline::importer
