#include "runtime/extremes.h"

#include <array>
#include <bit>
#include <cstring>

namespace ridgeline {
namespace {

constexpr int64_t fewest_item_elements = 8;
/// To start on a run of elements costs as much as to read this many bytes of one.
constexpr int64_t run_cost_bytes = 512;
constexpr int64_t most_item_runs = 64;

/// With 0 among the elements.
template <class T>
std::pair<T, T> least_and_largest(const T* first, int64_t count) {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from an alias of a dependent type
  typedef T Lanes __attribute__((vector_size(16)));
  constexpr int64_t lanes = sizeof(Lanes) / sizeof(T), chains = 4;
  Lanes lows[chains]{}, highs[chains]{};
  int64_t i = 0;
  for (; i + lanes * chains <= count; i += lanes * chains) {
#pragma GCC unroll 4
    for (int64_t chain = 0; chain < chains; ++chain) {
      Lanes values;
      std::memcpy(&values, first + i + chain * lanes, sizeof(Lanes));
      lows[chain] = values < lows[chain] ? values : lows[chain];
      highs[chain] = values > highs[chain] ? values : highs[chain];
    }
  }
#pragma GCC unroll 4
  for (int64_t chain = 1; chain < chains; ++chain) {
    lows[0] = lows[chain] < lows[0] ? lows[chain] : lows[0];
    highs[0] = highs[chain] > highs[0] ? highs[chain] : highs[0];
  }
  T low = 0, high = 0;
  for (int64_t lane = 0; lane < lanes; ++lane)
    low = std::min<T>(low, lows[0][lane]), high = std::max<T>(high, highs[0][lane]);
  for (; i < count; ++i) low = std::min(low, first[i]), high = std::max(high, first[i]);
  return {low, high};
}

template <class T>
Extremes extremes_of_run(const T* first, int64_t count) {
  if constexpr (std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>) {
    // Within one sign, a float's bits order it by its size.
    const int16_t positive = least_and_largest(reinterpret_cast<const int16_t*>(first), count).second;
    const uint16_t negative = least_and_largest(reinterpret_cast<const uint16_t*>(first), count).second;
    return {std::min(0.0F, static_cast<float>(std::bit_cast<T>(negative))),
            std::max(0.0F, static_cast<float>(std::bit_cast<T>(positive)))};
  } else if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) {
    const auto [low, high] = least_and_largest(first, count);
    return {static_cast<double>(low), static_cast<double>(high)};
  } else {
    return {};
  }
}

}  // namespace

int64_t item_count(const Shape& shape) {
  const int64_t count = element_count(shape);
  if (count == 0) return 0;
  return !shape.empty() && count / shape[0] >= fewest_item_elements ? shape[0] : 1;
}

void find_extremes(const TensorView& tensor, std::vector<Extremes>& found, int64_t most_bytes) {
  found.clear();
  const int64_t items = item_count(tensor.shape);
  if (items == 0) return;
  with_type(inner_type(tensor.type), [&]<class T>(T) {
    const int64_t length = tensor.count() / items, size = sizeof(T);
    const int64_t item_step = 1 + (items * run_cost_bytes - 1) / std::max(most_bytes, run_cost_bytes);
    const int64_t allowed = std::max(most_bytes / ceil_div(items, item_step), run_cost_bytes) / size;
    const int64_t runs =
        allowed >= length ? 1 : std::clamp<int64_t>(allowed * size / (8 * run_cost_bytes), 1, most_item_runs);
    const int64_t pitch = length / runs, run = std::min(pitch, allowed / runs);
    for (int64_t item = 0; item < items; item += item_step) {
      // Each item starts its runs elsewhere, so that no column or channel is always passed over.
      const T* first =
          static_cast<const T*>(tensor.data) + item * length + item / item_step * run % (pitch - run + 1);
      Extremes& extremes = found.emplace_back();
      for (int64_t i = 0; i < runs; ++i) extremes.merge(extremes_of_run(first + i * pitch, run));
    }
  });
}

}  // namespace ridgeline
