#pragma once

#include <optional>

#include "ir/constant.h"

namespace ridgeline::passes {

/// A matrix of weights as a PackedMatMul takes it.
struct PackedMatrix {
  Constant levels, steps;
  std::optional<Constant> zeros;
  int64_t bits, group;
};

/// Groups of another size than a multiple of this are not worth packing.
inline constexpr int64_t least_group = 8;

/// If the model makes the K,N matrix `weights` of 8-bit or narrower integers, it in that form. It follows the
/// constant's recipe, and so knows any spelling of (levels - zeros) * steps, also once it has been
/// transposed, scaled by column or joined to others.
std::optional<PackedMatrix> stored_levels(const Constant& weights);

/// The same weights in groups of `group`, which divides their own unless they have just one.
PackedMatrix regrouped(const PackedMatrix& matrix, int64_t depth, int64_t group);

/// A recipe for a matrix of levels below 16 with two in each byte.
Constant in_nibbles(const Constant& levels);

}  // namespace ridgeline::passes
