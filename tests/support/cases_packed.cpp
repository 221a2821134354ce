// Matmuls by weights of 4 and 8 bits.

#include <fmt/format.h>

#include <cmath>

#include "ops/activation.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using Rounding = PackedMatMul::Rounding;

struct PackedRow {
  PackedMatMul op;
  Shape a;
  int64_t columns;
  bool zeros = false, residual = false;
  Fill levels = whole_numbers(0, 255);
  Fill values = normal(0.3);
  DType floats = DType::f32;
};

void add_packed(CaseTable& t, const std::string& name, const PackedRow& row) {
  const int64_t depth = row.a.back(), groups = ceil_div(depth, row.op.group), top = (1 << row.op.bits) - 1;
  const bool in_fp8 = t.precision == Precision::fp8;
  Shape output = row.a;
  output.back() = row.columns;
  t.add(
      name, row.op,
      {in(row.a).as(row.floats).of(row.values),
       in({row.columns, ceil_div(depth * row.op.bits, 8)})
           .as(in_fp8 ? DType::f8 : DType::u8)
           .of(in_fp8 ? normal(0, 64) : row.levels)
           .constant(),
       in({row.columns}).as(DType::f32).constant(), row.residual ? in(output).as(row.floats) : absent(),
       in({row.columns, groups}).as(DType::f32).of(packed_steps(row.op, depth)).constant(),
       row.zeros ? in({row.columns, groups}).as(DType::i16).of(whole_numbers(0, top)).constant() : absent()});
}

}  // namespace

Fill packed_steps(const PackedMatMul& op, int64_t depth) {
  const double step = 2.0 / ((1 << op.bits) - 1) / std::sqrt(depth * std::max<int64_t>(op.rotation, 1));
  return uniform(-step, step);
}

void add_gpu_packed_cases(CaseTable& t) {
  const Pointwise gelu = Activation{Activation::Kind::gelu}.epilogue();
  if (is_8_bit(t.precision)) {
    const auto add = [&](const char* name, DType floats, PackedRow row) {
      row.op.rounding = Rounding::row, row.op.group = row.a.back(), row.floats = floats;
      add_packed(t, name, row);
    };
    add("odd", DType::f32, {{}, {7, 40}, 19, false, true});
    add("one_row", DType::bf16, {{.rotation = 128}, {1, 384}, 130});
    add("wide_rotation", DType::f16, {{.epilogue = gelu, .rotation = 1024}, {2, 35, 3072}, 72, false, true});
    add("many_rows", DType::f16, {{.epilogue = mish(), .rotation = 16}, {9001, 208}, 264});
    add("long_rows", DType::f16, {{.rotation = 512}, {1100, 1536}, 16});
    add("all_zeros", DType::f16,
        {{.rotation = 64}, {3, 64}, 8, false, false, whole_numbers(0, 255), reals({0})});
    return;
  }
  for (const int64_t bits : {4, 8}) {
    const auto add = [&](const char* name, PackedRow row) {
      row.op.bits = bits, row.floats = t.real;
      add_packed(t, fmt::format("{}_{}_bits", name, bits), row);
    };
    add("short_last_group", {{.epilogue = gelu, .group = 24}, {2, 13, 104}, 70, true, true});
    add("three_rows", {{.group = 64}, {3, 1056}, 37, true, true});
    if (t.precision != Precision::fp16) continue;
    add("one_row", {{.group = 32}, {1, 4096}, 1030});
    add("one_group", {{.epilogue = mish(), .group = 2064}, {151, 2064}, 65});
  }
}

void add_packed_cases(CaseTable& t) {
  const Pointwise gelu = Activation{Activation::Kind::gelu}.epilogue(),
                  relu = Activation{Activation::Kind::relu}.epilogue();
  for (const int64_t bits : {4, 8}) {
    for (const Rounding rounding : {Rounding::none, Rounding::tensor, Rounding::row, Rounding::group}) {
      const auto add = [&](const char* name, PackedRow row) {
        row.op.bits = bits, row.op.rounding = rounding;
        if (rounding == Rounding::tensor) row.op.group = row.a.back();
        if (rounding < Rounding::row) row.op.rotation = 0;
        add_packed(t, fmt::format("{}_{}_bits_by_{}", name, bits, name_of(rounding)), row);
      };
      add("one_row", {{.group = 32, .rotation = 128}, {1, 256}, 130});
      add("odd", {{.epilogue = relu, .group = 37}, {7, 37}, 19, true, true});
      add("short_last_group", {{.epilogue = gelu, .group = 24}, {2, 13, 107}, 70, true, true});
      add("many_rows", {{.epilogue = mish(), .group = 208, .rotation = 16}, {151, 208}, 65});
      add("long_rotation", {{.group = 1536, .rotation = 512}, {3, 1536}, 9});
      add("not_finite", {{.group = 64, .rotation = 32},
                         {5, 96},
                         8,
                         false,
                         false,
                         whole_numbers(0, 255),
                         sprinkled(normal(), 211, {NAN})});
      add("all_zeros",
          {{.group = 8, .rotation = 64}, {3, 64}, 3, true, false, whole_numbers(0, 255), reals({0})});
      // The largest products, which pairs of 16 bits hold only for the first of these.
      if (bits == 4) continue;
      add("ends_of_7_bits", {{.group = 64},
                             {4, 64},
                             17,
                             false,
                             false,
                             integers({192, 192, 192, 64, 192}),
                             reals({-9, -9, -9, 9, 9})});
      add("ends_of_8_bits", {{.group = 64},
                             {4, 64},
                             17,
                             false,
                             false,
                             integers({255, 255, 255, 0, 255}),
                             reals({-9, -9, -9, 9, 9})});
    }
  }
}

}  // namespace ridgeline::testing
