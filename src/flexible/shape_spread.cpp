#include "flexible/shape_spread.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <tuple>

namespace ridgeline {
namespace {

/// Models that cut an image into patches, or halve it and join the levels, take only multiples of such a
/// size.
constexpr int64_t round_size = 32;
/// Small sizes come up again and again, and a small range may have too few shapes.
constexpr size_t draws_a_shape = 8;

struct Manner {
  /// Evenly over the logarithm meets every scale, but seldom has all sizes large at once, as most shapes of a
  /// range do. Evenly over the sizes meets those.
  bool by_logarithm;
  bool round;
};

int64_t size_between(int64_t low, int64_t high, Manner manner, std::mt19937_64& random) {
  const double share = std::ldexp(static_cast<double>(random()), -64);
  const double from = low + 0.5, to = high + 1.5;
  const double drawn = manner.by_logarithm ? from * std::pow(to / from, share) : std::lerp(from, to, share);
  const int64_t size = std::clamp<int64_t>(std::llround(drawn) - 1, low, high);
  const int64_t rounded = size / round_size * round_size;
  return manner.round && rounded >= std::max(low, round_size) ? rounded : size;
}

InputShapes draw(const ShapeRange& range, const std::vector<DeclaredPort>& inputs, Manner manner,
                 std::mt19937_64& random) {
  // Exporters often leave unnamed, or name apart, sizes that must agree. So inputs with the same bounds on an
  // axis get one size there.
  std::map<std::tuple<size_t, int64_t, int64_t>, int64_t> by_place;
  std::map<std::string, int64_t> by_symbol;
  InputShapes shapes = range.least;
  for (const DeclaredPort& input : inputs) {
    Shape& shape = shapes.at(input.name);
    for (size_t i = 0; i < shape.size(); ++i) {
      const int64_t low = shape[i], high = range.most.at(input.name)[i];
      shape[i] = by_place.try_emplace({i, low, high}, size_between(low, high, manner, random)).first->second;
      if (input.has_rank && !input.symbols[i].empty())
        shape[i] = by_symbol.try_emplace(input.symbols[i], shape[i]).first->second;
    }
  }
  return shapes;
}

}  // namespace

std::vector<InputShapes> spread_over(const ShapeRange& range, const std::vector<DeclaredPort>& inputs,
                                     size_t count) {
  std::set<InputShapes> seen;
  std::vector<InputShapes> spread;
  const auto add = [&](const InputShapes& shapes) {
    if (spread.size() < count && seen.insert(shapes).second) spread.push_back(shapes);
  };
  add(range.least);
  add(range.most);
  std::mt19937_64 random(0);
  for (size_t i = 0; i < draws_a_shape * count && spread.size() < count; ++i)
    add(draw(range, inputs, {.by_logarithm = i % 3 != 0, .round = i % 4 == 0}, random));
  return spread;
}

}  // namespace ridgeline
