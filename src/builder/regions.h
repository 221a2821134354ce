#pragma once

#include <array>
#include <functional>
#include <set>
#include <span>

#include "builder/min_cut.h"
#include "measure/contrast.h"
#include "runtime/executable.h"

namespace ridgeline {

/// The places in which two engines of one model differ. A region is the layers of both that do the work of
/// the same ONNX nodes, and can follow either engine's route whatever the other regions do.
class Regions {
 public:
  /// It refers to both.
  Regions(const Executable& base, const Executable& other);

  bool empty() const { return regions_.empty(); }
  /// Whether each of the base's layers in them has taken some time.
  bool all_ran(std::span<const double> base_ms) const;
  /// The share of the base's time that is spent in them, given each of its layers' times.
  double stake(std::span<const double> base_ms) const;
  /// Finds the regions that are best taken from the other engine. `conversion_ms` gives the time to copy a
  /// tensor of so many bytes, which is due wherever neighbours no longer agree on a layout or a type.
  Contrast choose(std::span<const double> base_ms, std::span<const double> other_ms,
                  const std::function<double(double bytes)>& conversion_ms) const;

 private:
  /// One for the base, and one for the other.
  template <class T>
  using Both = std::array<T, 2>;
  struct Region {
    Both<std::vector<size_t>> layers;
    std::set<std::string> nodes;
    /// Equal for regions that run the same kernels.
    std::string kernels;
  };

  const Node& node_at(size_t side, size_t layer) const;
  std::string kernel_at(size_t side, size_t layer) const;
  Both<std::vector<size_t>> changed_layers() const;
  /// Each region's milliseconds on that side, as the mean of the equal regions.
  std::vector<double> times_of(size_t side, std::span<const double> layer_ms) const;
  void add_ties(std::vector<Tie>& ties, size_t side, double unbreakable,
                const std::function<double(double)>& conversion_ms) const;

  Both<const Executable*> engines_;
  std::vector<Region> regions_;
};

/// Few and short globs that match all of `wanted`, and none of `unwanted`.
std::vector<std::string> globs_for(const std::set<std::string>& wanted,
                                   const std::set<std::string>& unwanted);

}  // namespace ridgeline
