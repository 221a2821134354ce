#include "backends/cpu/onednn/nan_keeper.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {
namespace {

/// Of the elements [begin, end). It is NaN if any is.
float largest_of(const void* first, DType type, int64_t begin, int64_t end) {
  std::array<float, 1024> floats;
  float largest = -INFINITY;
  for (; begin < end && !std::isnan(largest); begin += std::ssize(floats)) {
    const int64_t count = std::min<int64_t>(std::ssize(floats), end - begin);
    element_routines().load(floats.data(), advanced(first, begin, size_of(type)), type, {1, count});
    const auto best = static_cast<float>(row_routines().fold_row(Fold::max, floats.data(), count));
    if (!(best <= largest)) largest = best;
  }
  return largest;
}

}  // namespace

bool would_lose_nan(const Problem& problem, const Activation& activation) {
  using Kind = Activation::Kind;
  // These end by multiplying with their input. The others clamp it, with x86's minimum and maximum.
  const Kind kind = activation.kind;
  if (kind == Kind::none || kind == Kind::silu || kind == Kind::hard_swish || kind == Kind::gelu_tanh ||
      (kind == Kind::leaky_relu && activation.alpha != 0)) {
    return false;
  }
  const Operand* residual = problem.input(Conv::residual);
  const bool reads_floats = !is_quantised(problem) || (residual != nullptr && is_float(residual->type));
  return reads_floats && is_float(problem.outputs[0].type);
}

NanKeeper::NanKeeper(const Recipe& recipe, int threads) : threads_(threads) {
  const Problem& problem = recipe.wanted;
  if (problem.hides_nan()) residual_ = *problem.input(Conv::residual);
  if (const auto* softmax = std::get_if<Softmax>(&problem.op)) {
    const Operand& x = *problem.input(0);
    scores_ = {x.type, {element_count(x.shape) / x.shape[softmax->axis], x.shape[softmax->axis]}};
  }
  if (recipe.unfused.program.empty()) return;
  const Operand& output = problem.outputs[0];
  Pointwise program;
  program.results = {append_epilogue(program, program.input(0, output.type), recipe.unfused)};
  activation_.emplace(program, std::vector{output}, std::vector{output}, Schedule().tile, threads);
}

/// A row whose largest score is not finite has no softmax.
void NanKeeper::spoil_rows(const Arguments& arguments) const {
  const int64_t length = scores_->shape[1], size = size_of(scores_->type);
  parallel_ranges(threads_, scores_->shape[0], [&](int64_t begin, int64_t end, int /*part*/) {
    for (int64_t first = begin * length; first < end * length; first += length) {
      if (!std::isfinite(largest_of(arguments.inputs[0], scores_->type, first, first + length)))
        std::memset(advanced(arguments.outputs[0], first, size), 0xff, length * size);
    }
  });
}

void NanKeeper::run(const Arguments& arguments) const {
  if (activation_) activation_->run(arguments.outputs[0], arguments.outputs[0]);
  if (scores_) spoil_rows(arguments);
  if (!residual_ || arguments.fault == nullptr) return;
  parallel_ranges(threads_, element_count(residual_->shape), [&](int64_t begin, int64_t end, int /*part*/) {
    if (std::isnan(largest_of(arguments.inputs[Conv::residual], residual_->type, begin, end)))
      report(arguments.fault);
  });
}

}  // namespace ridgeline::cpu
