#include "backends/cuda/jit/recipe.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "ops/evaluate.h"

namespace ridgeline::cuda {
namespace {

/// A swizzle moves pieces of this size.
constexpr int64_t piece = 16;

Tensor in_tiles(const Tensor& weights, const PackedTiles& tiles) {
  const int64_t tap_bytes = tiles.channels * static_cast<int64_t>(size_of(weights.type()));
  const int64_t taps = weights.count() / (tiles.outputs * tiles.channels);
  const int64_t spans = ceil_div(tap_bytes, tiles.span);
  const Tensor packed(DType::u8, {taps * spans, tiles.rows(), tiles.span});
  std::ranges::fill(packed.bytes(), std::byte{0});
  const std::byte* from = weights.bytes().data();
  const int64_t in_group = tiles.outputs / tiles.groups;
  for (int64_t number = 0; number < tiles.outputs; ++number) {
    const int64_t output = number / in_group * tiles.group_rows() + number % in_group;
    const int64_t thread = output / tiles.run % 4, within = output % tiles.run;
    const int64_t row = output - output % (4 * tiles.run) + within / 2 * 8 + thread * 2 + within % 2;
    const int64_t swizzle = row * tiles.span / 128 % (tiles.span / piece) * piece;
    for (int64_t tap = 0; tap < taps; ++tap, from += tap_bytes) {
      for (int64_t span = 0; span < spans; ++span) {
        std::byte* to = packed.bytes().data() + ((tap * spans + span) * tiles.rows() + row) * tiles.span;
        const std::byte* source = from + span * tiles.span;
        for (int64_t byte = 0; byte < std::min(tiles.span, tap_bytes - span * tiles.span); byte += piece) {
          if (!tiles.meets_runs) std::memcpy(to + (byte ^ swizzle), source + byte, piece);
          for (int64_t word = 0; tiles.meets_runs && word < 4; ++word)
            std::memcpy(to + (byte ^ swizzle) + 4 * word,
                        source + byte / 64 * 64 + word * piece + byte % 64 / 4, 4);
        }
      }
    }
  }
  return packed;
}

Tensor centred_levels(const Tensor& levels) {
  Tensor centred(DType::i8, levels.shape());
  std::ranges::transform(levels.elements<uint8_t>(), centred.elements<int8_t>().begin(),
                         [](uint8_t level) { return static_cast<int8_t>(level - 128); });
  return centred;
}

}  // namespace

std::string Packing::name() const {
  return fmt::format(
      "order {} as {}{}", fmt::join(order, ","),
      centred ? "centred"
      : type  ? name_of(*type)
              : "it is",
      tiles ? fmt::format(" in tiles {},{},{},{}", tiles->span, tiles->run, tiles->groups, tiles->meets_runs)
            : "");
}

Tensor Packing::apply(const Tensor& constant) const {
  const Tensor ordered = order.empty() ? constant : evaluate(Transpose{order}, {constant})[0];
  const Tensor typed = centred ? centred_levels(ordered) : ordered.converted(type.value_or(constant.type()));
  return tiles ? in_tiles(typed, *tiles) : typed;
}

}  // namespace ridgeline::cuda
