#include "ops/operators/packed_matmul.h"

#include <bit>
#include <cmath>

#include "ops/checks.h"
#include "ops/gemm.h"
#include "ops/operators/matmul.h"

namespace ridgeline {

using namespace ops;

namespace {

using Rounding = PackedMatMul::Rounding;

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

/// The numbers with which one step rounds all of a tensor.
struct TensorStep {
  float step = 1, zero = 0;

  explicit TensorStep(std::span<const float> values) {
    float low = 0, high = 0;
    for (const float value : values) low = std::min(low, value), high = std::max(high, value);
    if (low < high) step = (high - low) / 255;
    if (!all_finite(values)) step = NAN;
    zero = std::nearbyint(-low / step);
  }
  double rounded(float value) const {
    return double{step} * (std::clamp(std::nearbyint(value / step) + zero, 0.F, 255.F) - zero);
  }
};

class PackedFactors {
 public:
  PackedFactors(const PackedMatMul& op, const OptionalTensors& inputs)
      : depth(inputs[PackedMatMul::a]->shape().back()),
        rows(inputs[PackedMatMul::a]->count() / depth),
        columns(inputs[PackedMatMul::levels]->shape()[0]),
        op_(op),
        inputs_(inputs),
        in_fp8_(inputs[PackedMatMul::levels]->type() == DType::f8),
        a_(inputs[PackedMatMul::a]->converted(DType::f32)),
        whole_(op.rounding == Rounding::tensor ? a_.elements<float>() : std::span<float>()) {}

  void read_row(int64_t /*batch*/, int64_t row, std::span<double> to) const {
    const std::span<const float> given = a_.elements<float>().subspan(row * depth, depth);
    if (op_.rounding == Rounding::none) {
      std::ranges::copy(given, to.begin());
    } else if (op_.rounding == Rounding::tensor) {
      std::ranges::transform(given, to.begin(), [&](float value) { return whole_.rounded(value); });
    } else {
      round_row({given.begin(), given.end()}, to);
    }
  }

  void read_column(int64_t /*batch*/, int64_t column, std::span<double> to) const {
    const Tensor &levels = *inputs_[PackedMatMul::levels], &steps = *inputs_[PackedMatMul::steps];
    const Tensor* zeros = optional_input(inputs_, PackedMatMul::zeros);
    if (in_fp8_) {
      const std::span row = levels.elements<Float8>().subspan(column * depth, depth);
      const double step = steps.elements<float>()[column];
      std::ranges::transform(row, to.begin(), [&](float level) { return step * level; });
      return;
    }
    const uint8_t* bytes = levels.elements<uint8_t>().data() + column * levels.shape()[1];
    for (int64_t k = 0, place = column * steps.shape()[1]; k < depth; ++place) {
      const double step = steps.elements<float>()[place];
      const int zero = zeros != nullptr ? zeros->elements<int16_t>()[place] : 1 << (op_.bits - 1);
      for (const int64_t end = std::min(depth, k + op_.group); k < end; ++k)
        to[k] = step * ((op_.bits == 8 ? bytes[k] : bytes[k / 2] >> k % 2 * 4 & 15) - zero);
    }
  }

  int64_t batches = 1, depth, rows, columns;

 private:
  void round_row(std::vector<float> row, std::span<double> to) const {
    if (op_.rotation != 0) rotate(row, op_.rotation);
    const int64_t length = op_.rounding == Rounding::row ? depth : op_.group;
    for (int64_t first = 0; first < depth; first += length) {
      const std::span part = std::span(row).subspan(first, std::min(length, depth - first));
      float peak = PackedMatMul::least_peak;
      for (const float value : part) peak = std::max(peak, std::abs(value));
      const float top = in_fp8_ ? Float8::largest : 127;
      const float step = all_finite(part) ? peak / top : NAN, inverse = top / peak;
      std::ranges::transform(part, to.begin() + first, [&](float value) {
        return double{step} * (in_fp8_ ? float{Float8(value * inverse)} : std::nearbyint(value * inverse));
      });
    }
  }

  const PackedMatMul& op_;
  const OptionalTensors& inputs_;
  bool in_fp8_;
  Tensor a_;
  TensorStep whole_;
};

Tensor packed_product(const PackedMatMul& op, const OptionalTensors& inputs, const Shape& shape,
                      const Indices* wanted) {
  const OptionalTensors floats(inputs.begin(), inputs.begin() + PackedMatMul::steps);
  return finish_gemm(op.epilogue, {}, multiply<double>(PackedFactors(op, inputs), shape, wanted), floats,
                     {shape.back()}, shape, wanted);
}

}  // namespace

ValueTypes PackedMatMul::infer(const OptionalValueTypes& inputs) const {
  const ValueType& x = first_of(inputs, 2, zeros + 1);
  require(computes_in_f32(x.type) && x.shape.size() >= 2 && x.shape.back().is_fixed() && x.shape.back() != 0,
          "it takes rows of floats whose length is fixed");
  require((bits == 4 || bits == 8) && group >= 1 && group <= deepest_group,
          "it takes 4 or 8 bits, in groups of up to {}", deepest_group);
  require(inputs[levels]->shape.size() == 2 && optional_input(inputs, steps) != nullptr,
          "it takes a matrix of levels, and their steps");
  const int64_t depth = x.shape.back(), groups = ceil_div(depth, group);
  const Size columns = inputs[levels]->shape[0];
  const auto check = [&](Input index, const ValueType& wanted) {
    const ValueType* given = optional_input(inputs, index);
    require(given == nullptr || *given == wanted, "input {} must be {} {}", int{index}, name_of(wanted.type),
            shape_text(wanted.shape));
  };
  const bool in_fp8 = inputs[levels]->type == DType::f8 && bits == 8 && groups == 1 &&
                      rounding == Rounding::row && optional_input(inputs, zeros) == nullptr;
  check(levels, {in_fp8 ? DType::f8 : DType::u8, {columns, ceil_div(depth * bits, 8)}});
  check(steps, {DType::f32, {columns, groups}});
  check(zeros, {DType::i16, {columns, groups}});
  require(rounding != Rounding::tensor || groups == 1, "with one step for its input, it takes one group");
  require(rotation == 0 ||
              (rounding >= Rounding::row && rotation >= smallest_rotation && rotation <= largest_rotation &&
               std::has_single_bit<uint64_t>(rotation) && depth % rotation == 0),
          "it cannot rotate these rows in blocks of {}", rotation);
  return MatMul{epilogue}.infer({x, ValueType{x.type, {depth, columns}}, inputs[bias], inputs[residual]});
}

Tensors PackedMatMul::evaluate(const OptionalTensors& inputs, const Types& outputs) const {
  return {packed_product(*this, inputs, outputs[0].shape, nullptr)};
}

Tensor PackedMatMul::evaluate_at(const OptionalTensors& inputs, size_t /*output*/, const Shape& shape,
                                 const Indices& wanted) const {
  return packed_product(*this, inputs, shape, &wanted);
}

Work PackedMatMul::work(const OptionalTypes& inputs, const Shape& output) const {
  return MatMul{epilogue}.work(inputs, output);
}

RIDGELINE_NAMES(PackedMatMul::Rounding, "none", "tensor", "row", "group")

std::span<const float> rotation_signs() {
  static constexpr auto signs = [] {
    // Engines hold weights that were rotated by these bits, so they must never change.
    constexpr uint64_t bits[] = {0x243f6a8885a308d3, 0xb7e151628aed2a6a};
    // Each 128 repeat those, or their opposites.
    constexpr uint64_t opposites = 0b01001000;
    std::array<float, PackedMatMul::largest_rotation> made{};
    for (size_t i = 0; i < made.size(); ++i)
      made[i] = ((bits[i / 64 % 2] >> i % 64 ^ opposites >> i / 128) & 1) != 0 ? -1 : 1;
    return made;
  }();
  return signs;
}

void rotate(std::span<float> values, int64_t block) {
  const float* signs = rotation_signs().data();
  for (float* part = values.data(); part != values.data() + values.size(); part += block) {
    for (int64_t i = 0; i < block; ++i) part[i] *= signs[i];
    for (int64_t apart = 1; apart < block; apart *= 2) {
      for (float* first = part; first != part + block; first += 2 * apart) {
        for (int64_t i = 0; i < apart; ++i) {
          const float low = first[i], high = first[i + apart];
          first[i] = low + high;
          first[i + apart] = low - high;
        }
      }
    }
  }
}

}  // namespace ridgeline
