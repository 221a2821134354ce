#pragma once

#include <optional>

#include "ops/op.h"

namespace ridgeline {

/// An Attention that also does the work which would write its inputs. With neither of these it is the plain
/// operator.
struct FusedAttention {
  enum Input : uint8_t { past_k = Attention::output_zero + 1, past_v, more_terms };

  Attention attention;
  /// Computes the mask from its *terms*.
  std::optional<Pointwise> mask;
  /// Whether k and v are appended to past_k and past_v, which may have other float types.
  bool appends = false;

  /// The layer's input that the mask's program reads as `index`.
  static size_t term_input(size_t index) {
    return index == 0 ? size_t{Attention::mask} : more_terms + index - 1;
  }

  /// Nothing unless `op` is an Attention or such a composite.
  static std::optional<FusedAttention> of(const Op& op);
  Op op() const;
};

}  // namespace ridgeline
