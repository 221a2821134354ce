#pragma once

#include <initializer_list>

#include "backends/cuda/jit/recipe.h"

namespace ridgeline::cuda {

/// Whether the problem has open sizes, and the route lets one kernel serve all their values.
bool serves_open_sizes(const Problem& problem, const LayerKnobs& knobs);

/// A tactic of `provider` with what the route sets for every generated kernel: `overlap`, `fast`, and for
/// open sizes `any_size`.
Tactic generated_tactic(std::string_view provider, const Problem& problem, const LayerKnobs& knobs,
                        const Target& target);

/// The same, with `any_size` also if the route asks for it where no size is open (see Source::shared_size).
Tactic shareable_tactic(std::string_view provider, const Problem& problem, const LayerKnobs& knobs,
                        const Target& target);

/// The least power of two that is at least `count`.
int64_t power_above(int64_t count);

/// The values to try for one setting: the knob's if it is a number, else `automatic`, the best guess first.
Shape choices(std::optional<int64_t> knob, Shape automatic);

/// The largest power of two that is at most `limit` and divides `size`.
int64_t vector_within(int64_t limit, int64_t size);

/// `block`, or a larger size if a grid of `threads` would take longer to start in such blocks than to move
/// the problem's bytes.
int64_t block_worth_starting(int64_t block, int64_t threads, const Problem& problem, const Target& target);

/// Adds `base` with `settings` to `offer`, unless it is there already.
void add_candidate(Offer& offer, Tactic base,
                   std::initializer_list<std::pair<std::string_view, int64_t>> settings,
                   std::string_view algorithm, double predicted_ms = 0);

/// The tactic's setting `name`, which must be a power of two in [lowest, highest].
int64_t power_setting(const Tactic& tactic, std::string_view name, int64_t lowest, int64_t highest);

/// Throws the UserError for a stored or typed tactic that cannot compute the problem.
[[noreturn]] void refuse(const Tactic& tactic, std::string_view reason);

}  // namespace ridgeline::cuda
