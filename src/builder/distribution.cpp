#include "builder/distribution.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace ridgeline {

void Distribution::add(std::span<const float> rows) {
  const size_t width = channels_.size();
  std::vector<int64_t> counts(size_t{1} << 16);
  for (size_t first = 0; first < rows.size(); first += width, ++rows_) {
    for (size_t c = 0; c < width; ++c) {
      const float value = rows[first + c];
      Channel& channel = channels_[c];
      channel = {std::min(channel.low, value), std::max(channel.high, value), channel.sum + value};
      ++counts[std::bit_cast<uint32_t>(value) >> 16];
    }
  }
  for (uint32_t bin = 0; bin < counts.size(); ++bin) {
    if (counts[bin] != 0) pages_[bin / page_bins][bin % page_bins] += counts[bin];
  }
}

void Distribution::merge(const Distribution& other) {
  rows_ += other.rows_;
  for (size_t c = 0; c < channels_.size(); ++c) {
    const Channel& theirs = other.channels_[c];
    Channel& channel = channels_[c];
    channel = {std::min(channel.low, theirs.low), std::max(channel.high, theirs.high),
               channel.sum + theirs.sum};
  }
  for (const auto& [page, counts] : other.pages_)
    std::ranges::transform(pages_[page], counts, pages_[page].begin(), std::plus());
}

bool Distribution::finite() const {
  return rows_ > 0 &&
         std::ranges::all_of(channels_, [](const Channel& channel) { return std::isfinite(channel.sum); });
}

std::vector<Distribution::Bin> Distribution::bins() const {
  std::vector<Bin> bins;
  for (const auto& [page, counts] : pages_) {
    for (uint32_t i = 0; i < page_bins; ++i) {
      const uint32_t bits = (page * page_bins + i) << 16;
      const auto near = std::bit_cast<float>(bits), far = std::bit_cast<float>(bits | 0xffff);
      if (counts[i] != 0 && std::isnormal(near))
        bins.push_back({std::min(near, far), std::max(near, far), counts[i]});
    }
  }
  std::ranges::stable_sort(bins, {}, [](const Bin& bin) { return std::abs(bin.low + bin.high); });
  return bins;
}

}  // namespace ridgeline
