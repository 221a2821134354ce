// Matmuls by weights of 4 or 8 bits. Each thread rounds the rows that it multiplies, while they are in its
// cache.

#include <cmath>
#include <mutex>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/products/packed_weights.h"
#include "backends/cpu/products/panels.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "knobs/cpu_knobs.h"

namespace ridgeline::cpu {
namespace {

using Rounding = PackedMatMul::Rounding;

/// More rows of floats than this share the work of widening a panel.
constexpr int64_t most_unshared_rows = 8;
/// So much of a widened panel stays in the first cache.
constexpr int64_t widened_depth = 96;
/// Rounding an element costs about as much as this many multiplications.
constexpr double rounding_cost = 64;
/// Fewer values are scanned before a second thread could start.
constexpr int64_t least_shared_scan = 16384;

class PackedKernel final : public HostKernel {
 public:
  PackedKernel(const Problem& problem, int64_t chunk, bool by_rows, bool vnni, int threads)
      : op_(std::get<PackedMatMul>(problem.op)),
        epilogue_(op_.epilogue),
        weights_(problem),
        depth_(problem.input(PackedMatMul::a)->shape.back()),
        columns_(problem.outputs[0].shape.back()),
        rows_(element_count(problem.outputs[0].shape) / columns_),
        chunk_(std::min(chunk, rows_)),
        vnni_(vnni && routines_.vnni),
        threads_(threads),
        column_teams_(
            by_rows ? 1 : best_column_teams(rows_, columns_, weights_.width(), threads, rounding_cost)) {}

  int64_t workspace_bytes() const override { return threads_ * scratch_bytes(); }
  std::string packing(size_t input) const override { return weights_.name(input); }
  Tensor pack(size_t input, const Tensor& constant) const override { return weights_.pack(input, constant); }

  void run(const Arguments& arguments) const override {
    const Call call{
        arguments, dot_for(arguments),
        op_.rounding == Rounding::tensor ? tensor_step(floats_of(arguments, PackedMatMul::a)) : Step()};
    in_teams(threads_, column_teams_, rows_, weights_.count(), [&](Range rows, Range panels, int thread) {
      std::byte* scratch = static_cast<std::byte*>(arguments.workspace) + thread * scratch_bytes();
      for (int64_t row = rows.begin, count = 0; row < rows.end; row += count) {
        count = ceil_div(rows.end - row, ceil_div(rows.end - row, chunk_));
        multiply(call, {row, row + count}, panels, scratch);
      }
    });
  }

 private:
  struct Step {
    float size = 1;
    int32_t zero = 0;
  };
  struct Call {
    const Arguments& arguments;
    Dot dot;
    Step of_tensor;
  };

  Dot dot_for(const Arguments& arguments) const {
    if (op_.rounding == Rounding::none) return Dot::floats;
    return vnni_ ? Dot::vnni : PackedWeights::suit_pairs(arguments) ? Dot::pairs : Dot::words;
  }

  /// The zero point is 128 lower than ONNX's, since the levels are signed here.
  Step tensor_step(const float* a) const {
    ValueRange whole;
    std::mutex mutex;
    const int64_t count = rows_ * depth_;
    parallel_ranges(count < least_shared_scan ? 1 : threads_, count, [&](int64_t begin, int64_t end, int) {
      const ValueRange part = rounding_.range(a + begin, end - begin);
      const std::scoped_lock lock(mutex);
      whole = {std::min(whole.low, part.low), std::isnan(part.high) ? NAN : std::max(whole.high, part.high)};
    });
    const float size = whole.low == whole.high ? 1 : (whole.high - whole.low) / 255;
    const float zero = std::nearbyint(-whole.low / size);
    return std::isfinite(zero) ? Step{size, static_cast<int32_t>(std::min(zero, 255.F)) - 128} : Step{NAN};
  }

  /// An odd number of cache lines, so that rows do not evict each other.
  int64_t row_bytes(Dot dot) const {
    const int64_t size = dot == Dot::floats ? sizeof(float) : dot == Dot::words ? sizeof(int16_t) : 1;
    return (ceil_div(weights_.depth() * size, 64) | 1) * 64;
  }
  int64_t rows_bytes() const {
    const Dot widest = op_.rounding == Rounding::none ? Dot::floats : vnni_ ? Dot::vnni : Dot::words;
    return chunk_ * row_bytes(widest) + 64;
  }
  int64_t group_floats() const { return round_up(chunk_ * weights_.groups(), lanes); }
  /// The rows, and then a widened panel, or else their steps, their sums and one row of floats.
  int64_t scratch_bytes() const {
    const int64_t floats = op_.rounding == Rounding::none
                               ? widened_depth * weights_.width()
                               : 2 * group_floats() + round_up(depth_, lanes) + lanes;
    return rows_bytes() + floats * int64_t{sizeof(float)};
  }

  PackedRows prepare(const Call& call, Range rows, std::byte* scratch) const {
    auto* floats = reinterpret_cast<float*>(scratch + rows_bytes());
    PackedRows made{scratch, row_bytes(call.dot), floats, nullptr, weights_.groups(), call.of_tensor.zero};
    if (call.dot != Dot::floats) made.sums = reinterpret_cast<int32_t*>(floats + group_floats());
    for (int64_t i = 0; i < rows.end - rows.begin; ++i) {
      const float* from = floats_of(call.arguments, PackedMatMul::a) + (rows.begin + i) * depth_;
      if (call.dot == Dot::floats) {
        auto* to = reinterpret_cast<float*>(scratch + i * made.stride);
        std::fill(std::copy_n(from, depth_, to), to + weights_.depth(), 0.F);
        continue;
      }
      rounding_.round({.from = from,
                       .depth = depth_,
                       .group = op_.group,
                       .rotation = op_.rotation,
                       .by_group = op_.rounding == Rounding::group,
                       .tensor_step = op_.rounding == Rounding::tensor ? &call.of_tensor.size : nullptr,
                       .as_words = call.dot == Dot::words,
                       .scratch = floats + 2 * group_floats()},
                      made, i);
    }
    return made;
  }

  void multiply(const Call& call, Range rows, Range panels, std::byte* scratch) const {
    const PackedRows a = prepare(call, rows, scratch);
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const int64_t column = panel * weights_.width(), corner = rows.begin * columns_ + column;
      const PackedProduct product{
          .a = a,
          .panel = weights_.panel(call.arguments, panel),
          .c = static_cast<float*>(call.arguments.outputs[0]) + corner,
          .bias = shifted(floats_of(call.arguments, PackedMatMul::bias), column),
          .addend = shifted(floats_of(call.arguments, PackedMatMul::residual), corner),
          .rows = rows.end - rows.begin,
          .columns = std::min(weights_.width(), columns_ - column),
          .c_stride = columns_,
          .activation = epilogue_.finish()};
      if (call.dot == Dot::floats && product.rows > most_unshared_rows) {
        multiply_widened(product, reinterpret_cast<float*>(scratch + rows_bytes()));
      } else {
        routines_.multiply(call.dot, product);
      }
    }
  }

  void multiply_widened(const PackedProduct& product, float* widened) const {
    const PackedPanel& panel = product.panel;
    for (int64_t top = 0; top < panel.depth; top += widened_depth) {
      const int64_t bottom = std::min(top + widened_depth, panel.depth);
      const int64_t words = weights_.width() * panel.bits;
      routines_.widen(widened, panel, top, bottom);
      floats_.multiply({.c = product.c,
                        .a = reinterpret_cast<const float*>(product.a.first) + top,
                        .panel = widened,
                        .rows = product.rows,
                        .columns = product.columns,
                        .depth = bottom - top,
                        .c_stride = product.c_stride,
                        .a_stride = product.a.stride / int64_t{sizeof(float)},
                        .bias = top == 0 ? product.bias : nullptr,
                        .addend = top == 0 ? product.addend : product.c,
                        .activation = bottom == panel.depth ? product.activation : Finish{},
                        .ahead = reinterpret_cast<const float*>(panel.levels) + bottom * words / 32,
                        .ahead_floats = widened_depth * words / 32,
                        .panel_stride = weights_.width()});
    }
  }

  const PackedRoutines& routines_ = packed_routines();
  const RoundingRoutines& rounding_ = rounding_routines();
  const PanelRoutines& floats_ = panel_routines();
  PackedMatMul op_;
  EpilogueProgram epilogue_;
  PackedWeights weights_;
  int64_t depth_, columns_, rows_;
  /// The most rows that meet all the weights together.
  int64_t chunk_;
  bool vnni_;
  int threads_;
  int64_t column_teams_;
};

/// `problem` with the types and layouts that the kernel takes.
Problem packed_form(const Problem& problem) {
  const auto* op = std::get_if<PackedMatMul>(&problem.op);
  if (op == nullptr) throw UserError("it takes only matmuls by packed weights");
  if (op->group % depth_multiple != 0 && problem.input(PackedMatMul::steps)->shape[1] > 1)
    throw UserError("it takes only groups of a multiple of {}", depth_multiple);
  Problem wanted = problem;
  want_row_major(wanted.outputs[0], DType::f32);
  for (size_t i = 0; i < wanted.inputs.size(); ++i) {
    std::optional<Operand>& input = wanted.inputs[i];
    if (!input) continue;
    if (i == PackedMatMul::levels || i >= PackedMatMul::steps) {
      if (!input->constant) throw UserError("it takes only constant weights");
    } else if (i == PackedMatMul::residual && input->shape != wanted.outputs[0].shape) {
      input = wanted.outputs[0];
    } else if (input->type != DType::f32 || !lies_row_major(*input)) {
      want_row_major(*input, DType::f32);
    }
  }
  return wanted;
}

std::vector<Settings> packed_settings(const Problem& problem, const LayerKnobs& knobs, Depth depth) {
  packed_form(problem);
  const int64_t rows = *knobs.number(knobs::cpu_matmul_rows);
  std::vector<Settings> others{{{"rows", rows}, {"by_rows", 1}}, {{"rows", 384}}, {{"rows", 48}}};
  if (depth == Depth::all) others.insert(others.end(), {{{"rows", 12}}, {{"rows", rows}, {"no_vnni", 1}}});
  return distinct({{"rows", rows}}, others);
}

KernelPointer make_packed(const Problem& problem, const Tactic& tactic, int threads) {
  check_setting_names(tactic, {"threaded", "threshold", "rows", "by_rows", "no_vnni"});
  const Problem wanted = packed_form(problem);
  return staged(problem, wanted,
                std::make_shared<PackedKernel>(wanted, checked_setting(tactic, "rows", 144, 1, 4096),
                                               checked_flag(tactic, "by_rows"),
                                               !checked_flag(tactic, "no_vnni"), threads),
                threads);
}

}  // namespace

const Algorithm packed_algorithm{"packed",
                                 [](const Tactic&) { return "register blocks on weights of 4 or 8 bits"; },
                                 packed_settings, make_packed};

}  // namespace ridgeline::cpu
