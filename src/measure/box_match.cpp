#include "measure/box_match.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

namespace ridgeline {
namespace {

/// Keeps rounding from hiding a box's best partner, which would let a box into a chain twice.
constexpr double rounding_room = 1 + 1e-9;

/// Two boxes that prefer each other are a pair of the greedy match. Following each box's preference leads to
/// such a pair, so no list of all the pairs is needed.
class GreedyMatch {
 public:
  GreedyMatch(std::span<const BoxCorners> a, std::span<const BoxCorners> b,
              const std::function<double(size_t, size_t)>& likeness)
      : boxes_{a, b}, likeness_(likeness) {
    for (size_t side = 0; side < 2; ++side) {
      for (size_t i = 0; i < boxes_[side].size(); ++i) {
        unpaired_[side].insert(unpaired_[side].end(), i);
        widest_ = std::max(widest_, boxes_[side][i][2] - boxes_[side][i][0]);
      }
    }
  }

  std::vector<std::array<size_t, 2>> pairs() {
    std::vector<std::array<size_t, 2>> found;
    // Its sides alternate, and each link is worth more than the one before.
    std::vector<Link> chain;
    while (!unpaired_[0].empty()) {
      if (chain.empty()) chain.push_back({*unpaired_[0].begin(), 0});
      const size_t side = (chain.size() - 1) % 2;
      const Link last = chain.back();
      if (const std::optional<Link> better = better_partner(side, last)) {
        chain.push_back(*better);
        continue;
      }
      chain.pop_back();
      unpaired_[side].erase(last.box);
      if (chain.empty()) continue;
      const size_t partner = chain.back().box;
      chain.pop_back();
      unpaired_[1 - side].erase(partner);
      found.push_back(side == 0 ? std::array{last.box, partner} : std::array{partner, last.box});
    }
    return found;
  }

 private:
  struct Link {
    size_t box;
    /// Of its pair with the box before it.
    double worth;
  };

  /// The best of the other side's boxes, if it is worth more than the link.
  std::optional<Link> better_partner(size_t side, Link link) const {
    const BoxCorners& box = boxes_[side][link.box];
    const std::span<const BoxCorners> others = boxes_[1 - side];
    const double width = std::max(box[2] - box[0], 0.0);
    std::optional<Link> best;
    double most = link.worth;
    // A box that starts `gap` away overlaps by at most width / (width + gap). False once that is too little.
    const auto consider = [&](size_t other, double reach) {
      const double gap = std::abs(others[other][0] - box[0]);
      if (most >= 1 || gap > reach || width * rounding_room < most * (width + gap)) return false;
      double worth = overlap_of(box, others[other]);
      if (worth > most) worth *= side == 0 ? likeness_(link.box, other) : likeness_(other, link.box);
      if (worth > most) {
        most = worth;
        best = Link{other, worth};
      }
      return true;
    };
    const std::set<size_t>& open = unpaired_[1 - side];
    const auto level = std::ranges::lower_bound(others, box[0], {}, [](const BoxCorners& c) { return c[0]; });
    auto right = open.lower_bound(level - others.begin());
    auto left = std::make_reverse_iterator(right);
    while (right != open.end() || left != open.rend()) {
      if (right != open.end()) right = consider(*right, width) ? std::next(right) : open.end();
      if (left != open.rend()) left = consider(*left, widest_) ? std::next(left) : open.rend();
    }
    return best;
  }

  std::array<std::span<const BoxCorners>, 2> boxes_;
  const std::function<double(size_t, size_t)>& likeness_;
  std::array<std::set<size_t>, 2> unpaired_;
  double widest_ = 0;
};

}  // namespace

double overlap_of(const BoxCorners& a, const BoxCorners& b) {
  double shared = 1, area_a = 1, area_b = 1;
  for (size_t low = 0; low < 2; ++low) {
    const size_t high = low + 2;
    if (a[low] == a[high] && a[low] == b[low] && a[low] == b[high]) continue;
    const double length = std::min(a[high], b[high]) - std::max(a[low], b[low]);
    if (length <= 0) return 0;
    shared *= length;
    area_a *= a[high] - a[low];
    area_b *= b[high] - b[low];
  }
  return a == b ? 1 : shared / (area_a + area_b - shared);
}

std::vector<std::array<size_t, 2>> match_greedily(std::span<const BoxCorners> a,
                                                  std::span<const BoxCorners> b,
                                                  const std::function<double(size_t, size_t)>& likeness) {
  return GreedyMatch(a, b, likeness).pairs();
}

}  // namespace ridgeline
