#pragma once

#include "onnx/call.h"

// Interpolation at positions that are computed at run time.

namespace ridgeline::importer {

/// One of the pixels that a position reads along one axis. All three have the positions' shape.
struct Tap {
  /// A whole number, as a float. It may lie outside the image.
  ValueId index;
  /// `no_value` stands for 1.
  ValueId weight = no_value;
  /// If given, the tap reads 0 where this is false.
  ValueId inside = no_value;
};
using Taps = std::vector<Tap>;

Taps linear_taps(Call& c, ValueId position);
Taps cubic_taps(Call& c, ValueId position, double a);
/// Makes the taps read 0 outside an axis of `size`.
Taps with_zero_padding(Call& c, Taps taps, const Size& size);
/// The tap's index as i64, moved to the nearest edge of an axis of `size`.
ValueId held_index(Call& c, const Tap& tap, const Size& size);

/// The weighted pixels of `image`, N,C,spatial..., for each combination of one tap from every axis. `item`,
/// which is i64, picks from the batch. Each has the shape that `item` and the taps broadcast to, and then C.
std::vector<ValueId> weighted_pixels(Call& c, ValueId image, ValueId item, const std::vector<Taps>& axes);

}  // namespace ridgeline::importer
