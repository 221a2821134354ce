#pragma once

#include <functional>

#include "onnx/composer.h"

// The IR has no sequences. While a model is imported, one is a list of tensors that hold its items.

namespace ridgeline::importer {

class Call;

/// Neighbouring items of a sequence.
struct Run {
  enum class Kind {
    /// `value` is the only one.
    item,
    /// They lie along the first axis of `value`.
    stack,
    /// They are joined along `axis` of `value`, on which their sizes may differ.
    ragged,
    /// Within a loop, all that came before this trip, which the body cannot read. `value` tells whose.
    earlier,
  };
  ValueId value = no_value;
  Kind kind = Kind::item;
  int64_t axis = 0;
  /// Of ragged items: i64 vectors of each one's size on `axis`, and of where it ends.
  ValueId lengths = no_value, ends = no_value;

  bool is_item() const { return kind == Kind::item; }
  bool operator==(const Run&) const = default;
};
using Runs = std::vector<Run>;

/// A sequence's id is below `no_value`. An optional tensor is that tensor, or else the empty sequence.
using Sequences = std::vector<Runs>;
inline bool is_sequence(ValueId id) { return id < no_value; }

Run ragged_run(Composer& c, ValueId joined, int64_t axis, ValueId lengths);
Size count_of(const Composer& c, const Run& run);
/// The item at `position`, an integer of rank 0 that may count from the end.
ValueId item_at(Call& c, const Run& run, ValueId position);
/// Each item by itself, so their number must be fixed.
std::vector<ValueId> items_of(Call& c, const Runs& runs);
/// The items along a new first axis. A call is refused if their shapes differ.
ValueId stack_of(Call& c, const Run& run);
/// The items, joined along `axis`.
ValueId joined_along(Call& c, const Run& run, int64_t axis);
/// At least one run, as a stack or as ragged items. They are ragged on an axis where their sizes differ or
/// `varies` holds. Nothing if there are several such axes.
std::optional<Run> one_run(Call& c, const Runs& runs, const std::function<bool(const Size&)>& varies = {});
/// The same items in one run, where that can be had, unless they are all apart. A run that turns out empty
/// then asks nothing of the others' shapes.
Runs compacted(Call& c, const Runs& runs);

}  // namespace ridgeline::importer
