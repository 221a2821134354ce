#include "builder/distribution.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/shape.h"

namespace ridgeline {

void Distribution::add(std::span<const float> rows) {
  add_channels(rows, rows, rows, std::ssize(rows) / std::ssize(channels_));
  add_picked(rows, 1);
}

void Distribution::add_channels(std::span<const float> lows, std::span<const float> highs,
                                std::span<const float> sums, int64_t rows) {
  rows_ += rows;
  for (size_t first = 0; first < sums.size(); first += channels_.size()) {
    for (size_t i = first; Channel& channel : channels_) {
      channel = {std::min(channel.low, lows[i]), std::max(channel.high, highs[i]), channel.sum + sums[i]};
      ++i;
    }
  }
}

inline void Distribution::count(float value, int64_t times) {
  const uint32_t bin = std::bit_cast<uint32_t>(value) >> 16;
  uint16_t& page = page_of_[bin / page_bins];
  if (page == 0) [[unlikely]]
    page = counts_.size() / page_bins + 1, counts_.resize(counts_.size() + page_bins);
  counts_[(page - 1) * page_bins + bin % page_bins] += times;
}

void Distribution::add_picked(std::span<const float> values, int64_t stride) {
  stride_ = std::max(stride_, stride);
  float peak = picked_peak_;
  for (const float value : values) count(value, stride), peak = std::max(peak, std::abs(value));
  picked_peak_ = peak;
}

void Distribution::for_each_count(const auto& visit) const {
  for (uint32_t page = 0; page < page_of_.size(); ++page) {
    for (uint32_t i = 0; page_of_[page] != 0 && i < page_bins; ++i) {
      if (const int64_t times = counts_[(page_of_[page] - 1) * page_bins + i]; times != 0)
        visit(std::bit_cast<float>((page * page_bins + i) << 16), times);
    }
  }
}

void Distribution::merge(const Distribution& other) {
  rows_ += other.rows_;
  stride_ = std::max(stride_, other.stride_), picked_peak_ = std::max(picked_peak_, other.picked_peak_);
  for (size_t c = 0; c < channels_.size(); ++c) {
    const Channel& theirs = other.channels_[c];
    Channel& channel = channels_[c];
    channel = {std::min(channel.low, theirs.low), std::max(channel.high, theirs.high),
               channel.sum + theirs.sum};
  }
  other.for_each_count([&](float value, int64_t times) { count(value, times); });
}

bool Distribution::finite() const {
  return rows_ > 0 &&
         std::ranges::all_of(channels_, [](const Channel& channel) { return std::isfinite(channel.sum); });
}

std::vector<Distribution::Bin> Distribution::bins() const {
  std::vector<Bin> bins;
  const auto add_bin = [&](float value, int64_t times) {
    const uint32_t bits = std::bit_cast<uint32_t>(value);
    const auto near = std::bit_cast<float>(bits & ~0xffffU), far = std::bit_cast<float>(bits | 0xffff);
    if (std::isnormal(near)) bins.push_back({std::min(near, far), std::max(near, far), times});
  };
  for_each_count(add_bin);
  // About a stride of elements lies past the largest that was picked. The channels' ends show where.
  std::vector<float> tail;
  for (const Channel& channel : channels_) {
    if (channel.low < -picked_peak_) tail.push_back(channel.low);
    if (channel.high > picked_peak_) tail.push_back(channel.high);
  }
  for (const float value : tail) add_bin(value, ceil_div(stride_, std::ssize(tail)));
  std::ranges::stable_sort(bins, {}, [](const Bin& bin) { return std::abs(bin.low + bin.high); });
  return bins;
}

}  // namespace ridgeline
