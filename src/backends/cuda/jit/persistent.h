#pragma once

// What the two forms of kernels/tma.cuh share: the one that fetches rows, and the one that fetches patches.

#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {

/// A Product with the spans that its channels are fetched in.
struct Fetched : Product {
  int64_t span = tiles().span, spans = taps() * ceil_div(channels * size, span);

  /// Nothing unless the target and the problem suit the tensor memory accelerator.
  static std::optional<Fetched> of(const Problem& problem, const Target& target);
  static std::string needs();

  /// x as images of `axes` dimensions, with no box yet.
  TensorMap images_map(size_t axes) const;
};

struct PersistentTiling {
  static constexpr int64_t most_stages = 12;

  int64_t m, n, teams, stages = 0;
  /// The blocks of a cluster, which fetch their weights together.
  int64_t sharers = 1;
  /// The spans in a stage, and the rows of pixels that each of those has there.
  int64_t depth = 1, staged_rows = 0;
  /// How many tiles the pixels make, and what patches of them take of shared memory.
  int64_t row_tiles = 0, patch_bytes = 0;
  /// Its `cost`, once it is ranked.
  double ns = 0;

  /// The tactic's m, n, teams, stages and pairing.
  static PersistentTiling of(const Tactic& tactic, int64_t most_rows);
  /// Those that the knobs allow and whose sums fit the registers, with only m, n, teams and sharers set. With
  /// `one_packing`, only those that want the weights as the widest do.
  static std::vector<PersistentTiling> all(const Fetched& product, const LayerKnobs& knobs, const Shape& rows,
                                           bool one_packing);

  /// The tactic that `of` reads this from.
  Tactic tactic(Tactic base) const;

  /// The columns whose weights one block asks for.
  int64_t fetched_columns() const { return n / sharers; }
  /// These two count a cluster as one.
  int64_t tiles(const Fetched& product) const {
    return ceil_div(row_tiles, sharers) * product.groups * ceil_div(product.n, n);
  }
  int64_t blocks(const Fetched& product, const Target& target) const {
    return std::min<int64_t>(tiles(product), target.multiprocessors / sharers);
  }
  /// How many stages shared memory has room for.
  int64_t room(const Fetched& product, const Target& target) const;
  /// Takes as many stages as fit, or as the block will ever fill. False if the tiling is not worth offering.
  bool choose_stages(const Fetched& product, const LayerKnobs& knobs, const Target& target);
  /// Nanoseconds, from a least-squares fit on an H100, if one span of a tile takes `span_ns`.
  double cost(const Fetched& product, const Target& target, double span_ns) const;
  /// The nanoseconds that the tensor cores take for one span, if it costs as much as `columns` do.
  double multiplying_ns(const Fetched& product, int64_t columns) const;

  /// Completes a kernel that has been told where its pixels come from.
  Recipe finish(Source source, Fetched product, const Problem& problem, const Tactic& tactic,
                const Target& target) const;

 private:
  /// A stage is freed only once the next is being multiplied, unless it is the tile's last.
  int64_t fewest_stages(const Fetched& product) const {
    return staged_rows == 0 && depth == product.spans ? 1 : 2;
  }
  int64_t warpgroups() const { return teams == 2 || m > 64 ? 2 : 1; }
  /// How many sums a thread holds, and how many registers those take with their residual.
  int64_t sums() const { return m * teams / warpgroups() * n / 128; }
  int64_t held(const Fetched& product) const { return sums() + sums() * product.residual_size / 4; }
  int64_t stage_bytes(const Fetched& product) const { return (staged_rows + n) * depth * product.span + 16; }
  int64_t other_bytes(const Fetched& product) const {
    return patch_bytes + 2 * teams * product.vectors * n * 4;
  }
};

/// What all of a provider's tactics for the problem have in common.
Tactic persistent_tactic(std::string_view provider, const Problem& problem, const LayerKnobs& knobs,
                         const Target& target);

}  // namespace ridgeline::cuda
