#pragma once

#include "ops/op.h"

namespace ridgeline {

/// A weighted sum of some rows of a table, for each row of the output. That is an interpolation at computed
/// positions, or a bag of embeddings.
///
/// The table is P,C and the indices T,R. The weights are T,R,1, and so are the flags, which leave a term out
/// where they are false. The output is 1,R,C.
struct GatheredSum {
  static constexpr std::string_view name = "gathered_sum";
  enum Input : uint8_t { table, indices, weights, flags };

  static Op op();
};

}  // namespace ridgeline
