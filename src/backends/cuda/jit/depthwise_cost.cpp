#include "backends/cuda/jit/depthwise_cost.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/cuda/jit/product.h"

namespace ridgeline::cuda {
namespace {

/// How many inputs of a row the taps of `tile` neighbouring outputs read between them.
double inputs_read(const Conv& conv, int64_t taps, int64_t tile) {
  std::set<int64_t> read;
  for (int64_t pixel = 0; pixel < tile; ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap)
      read.insert(pixel * conv.strides.back() + tap * conv.dilations.back());
  }
  return static_cast<double>(read.size());
}

}  // namespace

double depthwise_ns(const Problem& problem, const Tactic& tactic, const Target& target) {
  const auto real = [](auto value) { return static_cast<double>(value); };
  const auto& conv = std::get<Conv>(problem.op);
  const Operand &x = *problem.inputs[Conv::x], &y = problem.outputs[0];
  const Shape& w = problem.inputs[Conv::w]->shape;
  const double vector = real(tactic.get("vector")), tile = real(tactic.get("tile")),
               block = real(tactic.get("block")), split = real(tactic.get("split", 1));
  const double width = real(w.back()), height = real(element_count(w) / w[0]) / width,
               bytes = vector * real(size_of(x.type));

  // How the tiles of a plane, and the vectors of a pixel, are dealt out to blocks.
  const double images = real(y.shape[0]), vectors = real(y.shape[1]) / vector;
  const double tiles = real(element_count(y.shape) / y.shape.back()) / (images * real(y.shape[1])) *
                       std::ceil(real(y.shape.back()) / tile);
  const bool means = tactic.get("across") > 0;
  const double across = means ? real(tactic.get("across")) : std::min(vectors, 32.0);
  const double blocks =
      means ? images * std::ceil(vectors / across) * split : std::ceil(images * tiles * vectors / block);
  const double steps = means ? std::ceil(tiles * across / (block * split)) : 1;
  const double turns = std::ceil(blocks / target.multiprocessors);
  const double warps = turns * (means ? tiles * across / split : block) / 32;

  // What a warp spends on one tile.
  const double inputs = inputs_read(conv, w.back(), tactic.get("tile"));
  const double issuing = 0.33 * height * width * tile * vector + 0.65 * height * (inputs + width) +
                         0.067 * tile * vector * (2 + instructions_of(conv.epilogue));
  const double loading = 0.47 * height *
                         (inputs * std::max(32 * bytes / std::min(across * bytes, 128.0), 1.0) +
                          width * std::max(across * bytes / 128, 1.0));

  const bool unrolled = height <= 3 || tile * vector * width <= 64;
  const double registers = 2 + 1.5 * (tile * vector + (inputs + width) * bytes / 4 * (unrolled ? 1.7 : 1));
  const double resident = std::clamp(65536 / (registers * block), 1.0, 2048 / block);
  const double waiting =
      std::max(turns / resident, 1.0) * (steps * (250 + 9.4 * issuing) + (means ? 1100 : 0));
  const double memory = real((element_count(x.shape) + element_count(y.shape)) * size_of(x.type)) / 3100;
  return 1050 + (split > 1 ? 1600 : 0) + std::hypot(warps * std::hypot(issuing, loading), waiting, memory);
}

}  // namespace ridgeline::cuda
