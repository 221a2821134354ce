// The functions of sizes that are no polynomials, and the rules by which they simplify.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/size_terms.h"

namespace ridgeline {
namespace sizes {
namespace {

using Kind = Atom::Kind;

/// Each step of a proof may try two cases.
constexpr int deepest_proof = 5;

/// Takes one atom out of `size` at a time, and puts a bound in its place.
bool is_natural(const Size& size, int depth) {
  if (size.least() >= 0) return true;
  if (depth == 0 || size.typical() < 0 || size.generic() < 0) return false;
  const auto& terms = size.sum()->terms;
  const auto found = std::ranges::max_element(
      terms, {}, [](const auto& term) { return term.first.size() == 1 ? term.first[0]->weight : 0; });
  const auto& [product, factor] = *found;
  if (product.size() != 1) return false;
  const Size rest = size - factor * size_of(product[0]);
  const std::vector<Size>& operands = product[0]->operands;
  const auto holds_with = [&](size_t i) { return is_natural(rest + factor * operands[i], depth - 1); };
  switch (product[0]->kind) {
    case Kind::min: return factor > 0 ? holds_with(0) && holds_with(1) : holds_with(0) || holds_with(1);
    case Kind::max: return factor < 0 ? holds_with(0) && holds_with(1) : holds_with(0) || holds_with(1);
    case Kind::choice: return holds_with(1) && holds_with(2);
    case Kind::quotient: {
      const Size& divisor = operands[1];
      // An integer that is above -1 is not negative.
      return divisor.is_fixed() &&
             is_natural(
                 rest * divisor + factor * (operands[0] - (factor > 0 ? divisor - 1 : Size())) + divisor - 1,
                 depth - 1);
    }
    default: return false;
  }
}

/// By long division. Nothing if that leaves a remainder.
std::optional<Size> exact_quotient(Size dividend, const Size& divisor) {
  const auto [lead, lead_factor] = *polynomial_of(divisor).rbegin();
  const auto hash = [](const auto& atom) { return atom->hash; };
  Size quotient;
  while (dividend != 0) {
    const auto [product, factor] = *polynomial_of(dividend).rbegin();
    if (factor % lead_factor != 0 || !std::ranges::includes(product, lead, std::greater<>(), hash, hash))
      return std::nullopt;
    Product rest;
    std::ranges::set_difference(product, lead, std::back_inserter(rest), std::greater<>(), hash, hash);
    const Size term = size_of(Polynomial{{rest, factor / lead_factor}});
    quotient += term;
    dividend -= term * divisor;
    // Factors that have saturated need not cancel.
    if (polynomial_of(dividend).contains(product)) return std::nullopt;
  }
  return quotient;
}

/// `divisor` is positive.
Size quotient_by_number(const Size& dividend, int64_t divisor) {
  Polynomial whole, rest;
  int64_t common = divisor;
  for (const auto& [product, factor] : polynomial_of(dividend)) {
    const bool splits = product.empty() || factor % divisor == 0;
    whole[product] = splits ? floor_quotient(factor, divisor) : 0;
    rest[product] = factor - whole[product] * divisor;
    if (!product.empty()) common = std::gcd(common, rest[product]);
  }
  for (auto& [product, factor] : rest) factor /= common;
  divisor /= common;
  const Size left = size_of(rest);
  if (left.is_fixed()) return size_of(whole);
  // Each strided layer would otherwise nest the size one deeper.
  const Size varying = left - left.constant_term();
  if (const Atom* inner = lone_atom(varying);
      inner != nullptr && inner->kind == Kind::quotient && inner->operands[1].is_fixed()) {
    const Size& first = inner->operands[1];
    return size_of(whole) + (inner->operands[0] + left.constant_term() * first) / (first * divisor);
  }
  return size_of(whole) + make_atom(Kind::quotient, {left, divisor});
}

/// Either order of the operands gives one atom.
Size commuting_atom(Kind kind, const Size& a, const Size& b) {
  return a.hash() > b.hash() || (a.hash() == b.hash() && a.constant_term() > b.constant_term())
             ? make_atom(kind, {a, b})
             : make_atom(kind, {b, a});
}

}  // namespace

Size applied(Kind kind, const std::vector<Size>& operands) {
  const size_t count = kind == Kind::choice ? 3 : kind == Kind::zero || kind == Kind::natural ? 1 : 2;
  if (kind == Kind::symbol || operands.size() != count) throw UserError("a size is malformed");
  switch (kind) {
    case Kind::quotient: return operands[0] / operands[1];
    case Kind::min: return min_of(operands[0], operands[1]);
    case Kind::max: return max_of(operands[0], operands[1]);
    case Kind::zero: return is_equal(operands[0], 0);
    case Kind::natural: return is_at_most(0, operands[0]);
    case Kind::choice: return choice_of(operands[0], operands[1], operands[2]);
    default:
      return scaled_size(operands[0], std::bit_cast<float>(static_cast<uint32_t>(int64_t{operands[1]})));
  }
}

Size rewritten(const Size& size, const std::function<std::optional<Size>(const Atom&)>& replace) {
  if (size.is_fixed()) return size;
  Size total = size.constant_term();
  for (const auto& [product, factor] : size.sum()->terms) {
    Size term = factor;
    for (const auto& atom : product) {
      std::vector<Size> operands;
      for (const Size& operand : atom->operands) operands.push_back(rewritten(operand, replace));
      const Size made = operands == atom->operands ? size_of(atom) : applied(atom->kind, operands);
      const Atom* lone = lone_atom(made);
      term *= lone != nullptr ? replace(*lone).value_or(made) : made;
    }
    total += term;
  }
  return total;
}

}  // namespace sizes

Size& Size::operator/=(const Size& other) {
  if (!sum_ && !other.sum_) return *this = sizes::floor_quotient(constant_, other.constant_);
  if (other == 0) return *this = 0;
  if (other.is_fixed()) return *this = other < 0 ? -*this / -other : sizes::quotient_by_number(*this, other);
  const std::optional<Size> exact = sizes::exact_quotient(*this, other);
  return *this = exact ? *exact : sizes::make_atom(sizes::Atom::Kind::quotient, {*this, other});
}

bool surely_at_most(const Size& a, const Size& b) {
  if (a.is_fixed() && b.is_fixed()) return a.constant_term() <= b.constant_term();
  return sizes::is_natural(b - a, sizes::deepest_proof);
}

bool decided_at_most(const Size& a, const Size& b) {
  if (surely_at_most(a, b)) return true;
  if ((a.is_fixed() && b.is_fixed()) || surely_at_most(b + 1, a)) return false;
  throw NeedsFixedSize("it must know whether {} is at most {}", a, b);
}

Size min_of(const Size& a, const Size& b) {
  if (surely_at_most(a, b)) return a;
  return surely_at_most(b, a) ? b : sizes::commuting_atom(sizes::Atom::Kind::min, a, b);
}

Size max_of(const Size& a, const Size& b) {
  if (surely_at_most(b, a)) return a;
  return surely_at_most(a, b) ? b : sizes::commuting_atom(sizes::Atom::Kind::max, a, b);
}

Size is_equal(const Size& a, const Size& b) {
  if (a == b || (a.is_fixed() && b.is_fixed())) return a == b;
  const Size difference = a - b;
  if (surely_at_most(1, difference) || surely_at_most(difference, -1)) return 0;
  return sizes::make_atom(sizes::Atom::Kind::zero,
                          {difference.sum()->terms.back().second > 0 ? difference : -difference});
}

Size is_at_most(const Size& a, const Size& b) {
  if (surely_at_most(a, b)) return 1;
  if ((a.is_fixed() && b.is_fixed()) || surely_at_most(b + 1, a)) return 0;
  return sizes::make_atom(sizes::Atom::Kind::natural, {b - a});
}

Size choice_of(const Size& condition, const Size& yes, const Size& no) {
  if (condition.is_fixed()) return condition != 0 ? yes : no;
  if (yes == no) return yes;
  // Exporters write "1 if it is -1" for every size that they give to Expand.
  const Size same = is_equal(yes, no);
  if (condition == same) return no;
  return sizes::make_atom(sizes::Atom::Kind::choice, {condition, yes, no});
}

Size scaled_size(const Size& size, float factor) {
  // FP32 holds such products exactly, up to sizes that no image has.
  constexpr int64_t parts = 16;
  const float numerator = factor * parts;
  if (!size.is_fixed() && numerator == std::floor(numerator) && std::abs(numerator) <= 1024)
    return size * static_cast<int64_t>(numerator) / parts;
  return sizes::make_atom(sizes::Atom::Kind::scaled, {size, std::bit_cast<uint32_t>(factor)});
}

}  // namespace ridgeline
