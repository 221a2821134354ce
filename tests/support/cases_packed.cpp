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
};

void add_packed(CaseTable& t, const std::string& name, const PackedRow& row) {
  const int64_t depth = row.a.back(), groups = ceil_div(depth, row.op.group), top = (1 << row.op.bits) - 1;
  const double step = 2 / static_cast<double>(top) / std::sqrt(depth * std::max<int64_t>(row.op.rotation, 1));
  Shape output = row.a;
  output.back() = row.columns;
  t.add(
      name, row.op,
      {in(row.a).as(DType::f32).of(row.values),
       in({row.columns, ceil_div(depth * row.op.bits, 8)}).as(DType::u8).of(row.levels).constant(),
       in({row.columns}).as(DType::f32).constant(), row.residual ? in(output).as(DType::f32) : absent(),
       in({row.columns, groups}).as(DType::f32).of(uniform(-step, step)).constant(),
       row.zeros ? in({row.columns, groups}).as(DType::i16).of(whole_numbers(0, top)).constant() : absent()});
}

}  // namespace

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
