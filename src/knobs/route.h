#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "knobs/knob.h"

namespace ridgeline {

/// A value for every knob. It is immutable, and a new one is the default route.
class Route {
 public:
  struct Setting {
    const Knob* knob;
    /// The layers that it applies to, or "" for all.
    std::string glob;
    std::string value;

    bool operator==(const Setting&) const = default;
  };
  /// The ONNX names of one layer's nodes. Empty asks for the value that the whole model has.
  using Layer = std::span<const std::string>;

  /// This route with one more setting, which replaces any of the same knob and glob. A value that the knob
  /// lacks, or a glob on a knob of the whole model, is a UserError.
  Route with(const Knob& knob, std::string value, std::string glob = "") const;

  /// The last setting whose glob matches one of the layer's names; else the plain one; else the default.
  std::string_view get(const Knob& knob, Layer layer = {}) const;
  bool on(const Knob& knob, Layer layer = {}) const { return get(knob, layer) == "on"; }
  /// Nothing if the value is a word, such as "auto".
  std::optional<int64_t> number(const Knob& knob, Layer layer = {}) const;

  /// What differs from the default route: plain settings by name, then those with globs, in the order given.
  const std::vector<Setting>& settings() const { return settings_; }
  bool operator==(const Route&) const = default;

 private:
  std::vector<Setting> settings_;
};

/// A route as one layer sees it.
struct LayerKnobs {
  const Route& route;
  Route::Layer layer;

  std::string_view get(const Knob& knob) const { return route.get(knob, layer); }
  bool on(const Knob& knob) const { return route.on(knob, layer); }
  std::optional<int64_t> number(const Knob& knob) const { return route.number(knob, layer); }
};

}  // namespace ridgeline
