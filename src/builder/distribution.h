#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <vector>

namespace ridgeline {

/// What one activation held over any number of samples, in bounded memory. It is the same however its rows
/// are ordered or split among the calls of `add`, but for the last bits of the means.
class Distribution {
 public:
  struct Channel {
    float low = std::numeric_limits<float>::infinity();
    float high = -std::numeric_limits<float>::infinity();
    double sum = 0;
  };
  /// The elements from `low` to `high`, which have one sign and are within 1% of each other.
  struct Bin {
    double low, high;
    int64_t count;
  };

  explicit Distribution(int64_t channels) : channels_(channels) {}

  /// `rows` holds a whole number of rows, each with a value for every channel.
  void add(std::span<const float> rows);
  /// As if it had also been given the rows of `other`.
  void merge(const Distribution& other);

  const std::vector<Channel>& channels() const { return channels_; }
  double mean(size_t channel) const { return channels_[channel].sum / static_cast<double>(rows_); }
  /// Whether it has had rows, and no infinity or NaN.
  bool finite() const;
  /// The bins that hold anything, the nearest to zero first. Zeros and subnormal numbers are in none.
  std::vector<Bin> bins() const;

 private:
  /// A float's bin is its upper 16 bits, so no range need be known beforehand. A page is one sign and
  /// exponent.
  static constexpr uint32_t page_bins = 128;

  std::vector<Channel> channels_;
  int64_t rows_ = 0;
  std::map<uint32_t, std::array<int64_t, page_bins>> pages_;
};

}  // namespace ridgeline
