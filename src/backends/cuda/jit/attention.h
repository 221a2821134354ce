#pragma once

// What the generators of attention's kernels share.

#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"
#include "ops/fusions/fused_attention.h"

namespace ridgeline::cuda {

struct AttentionLayer : FusedAttention {
  const Problem& problem;
  int64_t batch, heads, queries, keys, depth, width;
  /// The heads that share their keys.
  int64_t group;
  /// Those of the keys that lie in a cache of their own.
  int64_t past;

  /// Nothing unless the problem is attention.
  static std::optional<AttentionLayer> of(const Problem& problem);

  const Operand& input(size_t index) const { return *problem.inputs[index]; }
  DType type() const { return input(Attention::q).type; }
  /// The inputs that its mask is, or is computed from.
  std::vector<size_t> terms() const;
  /// Whether the mask changes along that axis of B,H,S.
  bool mask_follows(size_t axis) const;
  /// The most keys that so many neighbouring queries see between them, and about how many they see on
  /// average.
  int64_t most_keys(int64_t together) const;
  double usual_keys(int64_t together) const;
};

/// The most bytes, up to 16, that the start and the length of each row of `operand` are multiples of. It is 0
/// if the elements of a row are not neighbours.
int64_t row_alignment(const Operand& operand);

/// How a kernel shares out its work, as far as kernels/attention.cuh needs to know.
struct AttentionForm {
  int64_t split = 1;
  /// Whether the parts of a split go through the workspace, from its start.
  bool stores_parts = false;
  /// Whether it reads two terms of the mask at once, where their layout allows.
  bool reads_pairs = false;
  /// Whether one compilation should serve all batches and lengths, even if the problem marks none as open.
  bool shares_code = false;
};

/// A kernel that has all that kernels/attention.cuh is given.
struct AttentionSource : Source {
  AttentionSource(const AttentionLayer& layer, const Request& request, const AttentionForm& form);

  /// Whether the batch and the lengths are parameters, although they are not open.
  bool passes_lengths;

 private:
  void locate(std::string_view name, const Extents& strides);
  void define_mask(const AttentionLayer& layer, bool reads_pairs);
};

/// The workspace that the parts of a split take.
int64_t parts_bytes(const AttentionLayer& layer, int64_t split);
/// The stage that merges them.
Stage merging_stage(const AttentionLayer& layer, const Request& request, const AttentionForm& form);

}  // namespace ridgeline::cuda
