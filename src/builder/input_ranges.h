#pragma once

#include <array>
#include <cmath>
#include <functional>
#include <map>

#include "builder/folds.h"
#include "ir/findings.h"
#include "ir/graph.h"
#include "runtime/extremes.h"

namespace ridgeline {

/// How large the items of the samples' inputs are (see runtime/extremes.h), in bounded memory. An *outlier*
/// is one of a few items that are far larger than all the others. Scales that held it would leave those no
/// levels, so it takes no part in the fit, and the range guard answers it.
class InputRanges {
 public:
  using Inputs = std::function<std::vector<Tensor>(size_t index)>;

  /// Reads each of the `count` samples once, and warns of outliers.
  InputRanges(const Graph& graph, size_t count, const Inputs& inputs);

  /// What the range guard allows each input, by all samples but those of the fold `left_out`.
  std::vector<InputBounds> bounds(size_t left_out) const;
  /// A sample's inputs, with each outlier scaled down to the usual size.
  std::vector<Tensor> tamed(std::vector<Tensor> inputs) const;
  /// How many times as many elements all the samples have as the first.
  double first_multiple() const { return std::max(elements_, 1.0) / std::max(first_elements_, 1.0); }

 private:
  /// Items of about one size.
  struct Band {
    int64_t count = 0;
    Extremes extremes;
    double least_peak = INFINITY;

    void merge(const Band& other);
  };
  struct Input {
    std::string name;
    /// By the logarithm of their peaks, and then by fold. Items of zeros are in none.
    std::map<int, std::array<Band, fold_count>> bands;
    double usual_peak = 0;
    /// The least peak of an outlier, if there is one.
    std::optional<double> outlying_peak;
  };

  /// Takes them out of its bands.
  static void find_outliers(Input& input);

  std::vector<Input> inputs_;
  double elements_ = 0, first_elements_ = 0;
};

}  // namespace ridgeline
