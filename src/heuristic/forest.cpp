#include "heuristic/forest.h"

#include <algorithm>
#include <cmath>
#include <random>

namespace ridgeline {
namespace {

constexpr size_t most_thresholds = 31;
/// Each leaf is drawn towards zero as by points of this much weight.
constexpr double caution = 4;
constexpr double unit = 1e-3;

struct Sums {
  double residual = 0, weight = 0;

  double gain() const { return residual * residual / (weight + caution); }
  void add(const Sums& other) { residual += other.residual, weight += other.weight; }
};

}  // namespace

double value_of(const Forest& forest, std::span<const float> point) {
  int sum = 0;
  for (const Tree& tree : forest) sum += tree.value(point);
  return sum * unit;
}

TreeGrower::TreeGrower(const std::vector<std::vector<float>>& points) : columns_(points[0].size()) {
  for (size_t feature = 0; feature < columns_.size(); ++feature) {
    auto& [thresholds, bins] = columns_[feature];
    std::vector<float> values;
    for (const std::vector<float>& point : points) values.push_back(point[feature]);
    std::ranges::sort(values);
    values.erase(std::ranges::unique(values).begin(), values.end());
    const size_t count = std::min(values.size() - 1, most_thresholds);
    for (size_t i = 1; i <= count; ++i) {
      const size_t above = i * values.size() / (count + 1);
      // Few digits keep a stored database short.
      thresholds.push_back(std::round((values[above - 1] + values[above]) * 32) / 64);
    }
    for (const std::vector<float>& point : points)
      bins.push_back(std::ranges::lower_bound(thresholds, point[feature]) - thresholds.begin());
  }
}

Tree TreeGrower::grow(std::span<const double> residuals, std::span<const double> weights, double rate,
                      uint64_t seed) const {
  std::mt19937_64 random(seed);
  Tree tree;
  std::vector<uint8_t> leaves(residuals.size());
  for (int level = 0; level < Tree::depth; ++level) {
    double best = -1;
    size_t best_bin = most_thresholds;
    tree.thresholds[level] = 1e9F;
    for (size_t feature = 0; feature < columns_.size(); ++feature) {
      const auto& [thresholds, bins] = columns_[feature];
      if (random() % 2 == 0 || thresholds.empty()) continue;
      std::vector<std::array<Sums, most_thresholds + 1>> below(size_t{1} << level);
      for (size_t i = 0; i < residuals.size(); ++i)
        below[leaves[i]][bins[i]].add({weights[i] * residuals[i], weights[i]});
      for (auto& sums : below) {
        for (size_t bin = 1; bin < sums.size(); ++bin) sums[bin].add(sums[bin - 1]);
      }
      for (size_t bin = 0; bin < thresholds.size(); ++bin) {
        double gain = 0;
        for (const auto& sums : below)
          gain +=
              sums[bin].gain() +
              Sums{sums.back().residual - sums[bin].residual, sums.back().weight - sums[bin].weight}.gain();
        if (gain <= best) continue;
        best = gain;
        best_bin = bin;
        tree.features[level] = feature;
        tree.thresholds[level] = thresholds[bin];
      }
    }
    for (size_t i = 0; i < residuals.size(); ++i)
      leaves[i] = 2 * leaves[i] + (columns_[tree.features[level]].bins[i] > best_bin ? 1 : 0);
  }
  std::array<Sums, 1 << Tree::depth> sums{};
  for (size_t i = 0; i < residuals.size(); ++i) sums[leaves[i]].add({weights[i] * residuals[i], weights[i]});
  for (size_t leaf = 0; leaf < sums.size(); ++leaf)
    tree.leaves[leaf] =
        static_cast<int16_t>(std::lround(rate * sums[leaf].residual / (sums[leaf].weight + caution) / unit));
  return tree;
}

}  // namespace ridgeline
