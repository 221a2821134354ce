#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace ridgeline {

/// What one activation held over any number of samples, in bounded memory. It is the same however its rows
/// are ordered or split among the calls that add them, but for the last bits of the means.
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
  /// The same in two parts, for `rows` rows that were summed up elsewhere. The first has the ends and sums of
  /// one or more groups of them. The second has one element in each `stride`, which stands for the others.
  void add_channels(std::span<const float> lows, std::span<const float> highs, std::span<const float> sums,
                    int64_t rows);
  void add_picked(std::span<const float> values, int64_t stride);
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

  void count(float value, int64_t times);
  void for_each_count(const auto& visit) const;

  std::vector<Channel> channels_;
  int64_t rows_ = 0, stride_ = 1;
  float picked_peak_ = 0;
  /// Each page's place in `counts_`, from 1, or 0 while it is empty.
  std::array<uint16_t, (1 << 16) / page_bins> page_of_{};
  std::vector<int64_t> counts_;
};

}  // namespace ridgeline
