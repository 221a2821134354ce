#include "base/size.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "base/size_json.h"

namespace ridgeline {
namespace {

using Coded = stored::Coded<Size>;

constexpr std::array<Symbol, 3> symbols{{{.id = 0, .least = 0, .most = 1000, .typical = 8},
                                         {.id = 1, .least = 1, .most = 6, .typical = 1},
                                         {.id = 2, .least = -3, .most = 40, .typical = 5}}};
constexpr size_t point_count = 32;

/// A size, and what plain arithmetic makes of it at each point.
struct Expression {
  Size size;
  std::array<int64_t, point_count> values{};
};

int64_t rounded_down(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::floor(static_cast<long double>(a) / static_cast<long double>(b)));
}

class RandomSizes {
 public:
  /// The first points are the corners of the symbols' range.
  explicit RandomSizes(unsigned seed) : random_(seed) {
    for (size_t k = 0; k < point_count; ++k) {
      for (const Symbol& s : symbols) {
        const int64_t corner = (k >> s.id & 1) != 0 ? s.most : s.least;
        points[k][s.id] = k < 8 ? corner : between(s.least, std::min<int64_t>(s.most, 12));
      }
    }
  }

  Expression draw(int depth) {
    if (depth == 0) return leaf();
    const Expression a = draw(depth - 1), b = draw(static_cast<int>(between(0, depth - 1))), c = leaf();
    const auto made = [&](const Size& size, const auto& value) {
      Expression result{size};
      for (size_t k = 0; k < point_count; ++k)
        result.values[k] = value(a.values[k], b.values[k], c.values[k]);
      return result;
    };
    // A divisor that may be 0 cancels as any other does.
    const bool divides = std::ranges::count(b.values, 0) == 0;
    const float scale = static_cast<float>(between(1, 30)) / 10;
    using I = int64_t;
    switch (between(0, 11)) {
      case 0: return made(a.size + b.size, [](I x, I y, I) { return x + y; });
      case 1: return made(a.size - b.size, [](I x, I y, I) { return x - y; });
      case 2: return made(a.size * c.size, [](I x, I, I z) { return x * z; });
      case 3:
      case 4: return divides ? made(a.size / b.size, [](I x, I y, I) { return rounded_down(x, y); }) : a;
      case 5:
        return divides ? made(a.size % b.size, [](I x, I y, I) { return x - rounded_down(x, y) * y; }) : a;
      case 6: return made(min_of(a.size, b.size), [](I x, I y, I) { return std::min(x, y); });
      case 7: return made(max_of(a.size, b.size), [](I x, I y, I) { return std::max(x, y); });
      case 8: return made(is_equal(a.size, b.size), [](I x, I y, I) { return I{x == y}; });
      case 9: return made(is_at_most(a.size, b.size), [](I x, I y, I) { return I{x <= y}; });
      case 10: return made(choice_of(a.size, b.size, c.size), [](I x, I y, I z) { return x != 0 ? y : z; });
      default:
        return made(scaled_size(c.size, scale),
                    [&](I, I, I z) { return static_cast<I>(std::floor(scale * static_cast<float>(z))); });
    }
  }

  std::array<std::array<int64_t, symbols.size()>, point_count> points{};

 private:
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % static_cast<uint64_t>(most - least + 1));
  }

  Expression leaf() {
    const int64_t id = between(0, 4), number = between(-3, 8);
    const bool is_symbol = id < std::ssize(symbols);
    Expression result{is_symbol ? Size(symbols[id]) : Size(number)};
    for (size_t k = 0; k < point_count; ++k) result.values[k] = is_symbol ? points[k][id] : number;
    return result;
  }

  std::mt19937 random_;
};

TEST(Size, HasTheValueOfPlainArithmeticWithinItsBounds) {
  for (unsigned seed = 0; seed < 4000; ++seed) {
    RandomSizes random(seed);
    const auto [size, values] = random.draw(1 + static_cast<int>(seed % 4));
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, size));
    for (size_t k = 0; k < point_count; ++k) ASSERT_EQ(size.at(random.points[k]), values[k]);
    ASSERT_LE(size.least(), std::ranges::min(values));
    ASSERT_GE(size.most(), std::ranges::max(values));
    ASSERT_EQ(size.typical(), size.at(std::array<int64_t, 3>{8, 1, 5}));
  }
}

TEST(Size, WhatIsDecidedHoldsEverywhere) {
  for (unsigned seed = 0; seed < 4000; ++seed) {
    RandomSizes random(seed);
    const Expression a = random.draw(1 + static_cast<int>(seed % 3)), b = random.draw(1);
    SCOPED_TRACE(fmt::format("seed {}: {} and {}", seed, a.size, b.size));
    ASSERT_TRUE(a.size != b.size || a.values == b.values);
    ASSERT_TRUE(!surely_at_most(a.size, b.size) || std::ranges::equal(a.values, b.values, std::less_equal()));
    ASSERT_TRUE(!surely_at_most(b.size, a.size) || std::ranges::equal(b.values, a.values, std::less_equal()));
    ASSERT_TRUE((a.size + b.size) * (a.size - b.size) == a.size * a.size - b.size * b.size);
  }
}

TEST(Size, SurvivesJson) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    RandomSizes random(seed);
    const auto [size, values] = random.draw(1 + static_cast<int>(seed % 4));
    const Size back = Coded::read(nlohmann::json::parse(Coded::write(size).dump()));
    SCOPED_TRACE(fmt::format("seed {}: {} came back as {}", seed, size, back));
    for (size_t k = 0; k < point_count; ++k) ASSERT_EQ(back.at(random.points[k]), values[k]);
    ASSERT_TRUE(back == size);
  }
}

TEST(Size, SimplifiesWhatModelsCompute) {
  const Size a(symbols[0]), b(symbols[1]);
  EXPECT_TRUE(2 * (a + 1) - 2 == a + a);
  EXPECT_TRUE(384 * a * b / (12 * b) == 32 * a);
  EXPECT_TRUE(ceil_div(ceil_div(a, 2), 2) == ceil_div(a, 4));
  EXPECT_TRUE(min_of(a, a + b) == a);
  EXPECT_TRUE(a / 2 <= a);
  EXPECT_TRUE(a / 0 == 0);
}

TEST(Size, RefusesWhatDependsOnItsSymbols) {
  const Size a(symbols[0]), b(symbols[1]);
  EXPECT_THROW(static_cast<void>(a < b), NeedsFixedSize);
  EXPECT_THROW(static_cast<void>(int64_t{a}), NeedsFixedSize);
}

TEST(Size, RefusesAMalformedRecord) {
  for (const char* text : {R"([[1, ["symbol", -1, 0, 9, 1]]])", R"([[1, ["symbol", 0, 5, 9, 1]]])",
                           R"([[1, ["min", 1]]])", R"([[1, ["root", 4]]])", R"("many")"}) {
    EXPECT_THROW(Coded::read(nlohmann::json::parse(text)), UserError) << text;
  }
}

}  // namespace
}  // namespace ridgeline
