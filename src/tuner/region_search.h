#pragma once

#include "tuner/search.h"

namespace ridgeline {

/// One value for one axis, as a search tries it on the incumbent.
struct Change {
  const Axis* axis;
  std::string value;
  /// It is not worth another trial.
  bool dropped = false;

  /// Whether it only switches off what is on by default, which seldom gains.
  bool undoes() const { return value == "off" && axis->knob->default_value != value; }
};

/// Sets each change against the incumbent layer by layer, which costs less than a trial, and shows where it
/// gains. Those places are then tried. A change that cannot gain for the whole model is dropped. The
/// changes' axes vary by region.
Step<> search_regions(const Expression& space, const Explorer& explorer, std::vector<Change*> changes);

}  // namespace ridgeline
