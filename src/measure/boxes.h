#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace ridgeline {

/// How much of one output's detections is lost. Those of several samples add up.
struct BoxLoss {
  /// A box with no partner loses a half. A pair loses what it lacks of being equal, which is at most 1.
  double lost = 0;
  /// The mean of the two sides' numbers of boxes.
  double boxes = 0;

  double share() const { return lost == 0 ? 0 : lost / boxes; }
  void add(const BoxLoss& other) {
    lost += other.lost;
    boxes += other.boxes;
  }
};

/// Matches one sample's detections with their references, whatever their order and number. It takes all the
/// outputs together, since boxes, scores and classes may lie in several. An output that is no part of any
/// detections has nothing. A NaN or an infinity among detections is an infinite loss, on whichever side.
/// docs/tuning.md defines the metric.
std::vector<std::optional<BoxLoss>> box_losses(std::span<const Tensor> outputs,
                                               std::span<const Tensor> references);

}  // namespace ridgeline
