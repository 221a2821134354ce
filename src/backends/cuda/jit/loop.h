#pragma once

#include "backends/cuda/jit/inliner.h"
#include "backends/cuda/jit/stages.h"

// The kernel of a FusedLoop. Its settings are vector and block, and threads for each row.

namespace ridgeline::cuda {

Offer offer_loop(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target);
Recipe loop_recipe(const Request& request);

/// Such a kernel for some steps of any composite. It computes `results`, each by itself from `given` if there
/// is one. Of the tactic it reads only `overlap`, `fast` and `any_size`.
Stage loop_step(const Request& request, const std::vector<Inliner::Stored>& results,
                const std::optional<Inliner::Stored>& given = std::nullopt);

/// Computes and stores this thread's pieces of a row of `result`, which has `rows`.
void store_row(Inliner& inliner, const Inliner::Stored& result, std::string_view row, int64_t rows,
               std::string_view condition);
/// This thread's pieces of row `row` of `source`, which has `rows`. Those are numbered with their axes in
/// `order`.
std::vector<Inliner::Piece> row_pieces(Inliner& inliner, int64_t source, std::string_view row, int64_t rows,
                                       const Shape& order);

}  // namespace ridgeline::cuda
