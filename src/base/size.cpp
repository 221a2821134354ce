// The normal form of a size, its bounds and its value. size_functions.cpp has the rules that simplify one.

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/size_terms.h"

namespace ridgeline {
namespace sizes {
namespace {

/// Sizes are evaluated and stored as trees, so one that doubles at each node of a model must stop somewhere.
constexpr int64_t heaviest = 20'000;
constexpr int64_t generic_value = 64;

uint64_t mixed(uint64_t hash, uint64_t value) {
  hash = (std::rotl(hash, 23) ^ value) * 0x9e3779b97f4a7c15U + 1;
  return (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9U;
}

int64_t saturated(__int128 value) { return std::clamp<__int128>(value, -Size::limit, Size::limit); }

int64_t scaled_value(int64_t size, int64_t bits) {
  const float product = std::bit_cast<float>(static_cast<uint32_t>(bits)) * static_cast<float>(size);
  return std::abs(product) < 0x1p61F ? static_cast<int64_t>(std::floor(product)) : Size::limit;
}

int64_t value_of(const Atom& atom, const auto& operand) {
  const std::vector<Size>& given = atom.operands;
  const int64_t first = operand(given[0]);
  switch (atom.kind) {
    case Atom::Kind::quotient: return floor_quotient(first, operand(given[1]));
    case Atom::Kind::min: return std::min(first, operand(given[1]));
    case Atom::Kind::max: return std::max(first, operand(given[1]));
    case Atom::Kind::zero: return first == 0;
    case Atom::Kind::natural: return first >= 0;
    case Atom::Kind::choice: return operand(given[first != 0 ? 1 : 2]);
    case Atom::Kind::scaled:
    case Atom::Kind::symbol: break;
  }
  return scaled_value(first, given[1].constant_term());
}

std::pair<int64_t, int64_t> bounds_of(const Atom& atom) {
  const Size &a = atom.operands[0], &b = atom.operands[std::min<size_t>(1, atom.operands.size() - 1)];
  switch (atom.kind) {
    case Atom::Kind::zero:
    case Atom::Kind::natural: return {0, 1};
    case Atom::Kind::choice:
      return {std::min(b.least(), atom.operands[2].least()), std::max(b.most(), atom.operands[2].most())};
    case Atom::Kind::quotient:
      if (b.is_fixed()) break;
      if (a.least() >= 0 && b.least() >= 0) return {0, a.most()};
      return {-Size::limit, Size::limit};
    default: break;
  }
  // The others rise with their operands.
  return {value_of(atom, std::mem_fn(&Size::least)), value_of(atom, std::mem_fn(&Size::most))};
}

Facts facts_of(const Product& product, int64_t factor) {
  Facts facts{static_cast<uint64_t>(factor), factor, factor, factor, factor};
  for (const auto& atom : product) {
    const auto [least, most] =
        std::minmax({product_of(facts.least, atom->least), product_of(facts.least, atom->most),
                     product_of(facts.most, atom->least), product_of(facts.most, atom->most)});
    facts = {mixed(facts.hash, atom->hash),
             least,
             most,
             product_of(facts.typical, atom->typical),
             product_of(facts.generic, atom->generic),
             facts.weight + atom->weight};
  }
  return facts;
}

/// A bound that has saturated is no bound, so nothing may take it back.
int64_t bound_sum(int64_t a, int64_t b, int64_t open) { return a == open || b == open ? open : sum_of(a, b); }

std::string text_of(const Atom& atom) {
  if (atom.kind == Atom::Kind::symbol) return fmt::format("s{}", atom.symbol.id);
  return fmt::format("{}({})", names_of(atom.kind)[static_cast<size_t>(atom.kind)],
                     fmt::join(atom.operands, ", "));
}

}  // namespace

std::span<const std::string_view> names_of(Atom::Kind) {
  static constexpr std::string_view names[] = {"symbol", "quotient", "min",    "max",
                                               "zero",   "natural",  "choice", "scaled"};
  return names;
}

int64_t sum_of(int64_t a, int64_t b) { return saturated(__int128{a} + b); }
int64_t product_of(int64_t a, int64_t b) { return saturated(__int128{a} * b); }
int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return product_of(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

bool ProductOrder::operator()(const Product& a, const Product& b) const {
  const auto hash = [](const auto& atom) { return atom->hash; };
  return std::ranges::lexicographical_compare(a, b, {}, hash, hash);
}

Polynomial polynomial_of(const Size& size) {
  Polynomial polynomial;
  if (size.sum() != nullptr) polynomial.insert(size.sum()->terms.begin(), size.sum()->terms.end());
  if (size.constant_term() != 0) polynomial[{}] = size.constant_term();
  return polynomial;
}

Size size_of(const Polynomial& polynomial) {
  Sum sum;
  int64_t constant = 0;
  for (const auto& [product, factor] : polynomial) {
    if (product.empty()) constant = factor;
    if (product.empty() || factor == 0) continue;
    const Facts term = facts_of(product, factor);
    static_cast<Facts&>(sum) = {mixed(sum.hash, term.hash),
                                bound_sum(sum.least, term.least, -Size::limit),
                                bound_sum(sum.most, term.most, Size::limit),
                                sum_of(sum.typical, term.typical),
                                sum_of(sum.generic, term.generic),
                                sum.weight + term.weight};
    sum.terms.emplace_back(product, factor);
  }
  if (sum.weight > heaviest) throw NeedsFixedSize("a size depends on the others in too many steps");
  if (sum.terms.empty()) return constant;
  return {constant, std::make_shared<const Sum>(std::move(sum))};
}

const Atom* lone_atom(const Size& size) {
  const Sum* sum = size.sum();
  if (sum == nullptr || size.constant_term() != 0 || sum->terms.size() != 1) return nullptr;
  const auto& [product, factor] = sum->terms[0];
  return factor == 1 && product.size() == 1 ? product[0].get() : nullptr;
}

Size make_atom(Atom::Kind kind, std::vector<Size> operands) {
  Atom atom{{.hash = static_cast<uint64_t>(kind), .weight = 1}, kind, {}, std::move(operands)};
  for (const Size& operand : atom.operands) {
    atom.hash = mixed(mixed(atom.hash, operand.hash()), operand.constant_term());
    atom.weight += operand.is_fixed() ? 0 : operand.sum()->weight;
  }
  atom.typical = value_of(atom, std::mem_fn(&Size::typical));
  atom.generic = value_of(atom, std::mem_fn(&Size::generic));
  if (atom.weight == 1) return atom.typical;
  std::tie(atom.least, atom.most) = bounds_of(atom);
  if (atom.least == atom.most && std::abs(atom.least) < Size::limit) return atom.least;
  return size_of(std::make_shared<const Atom>(std::move(atom)));
}

}  // namespace sizes

Size::Size(const Symbol& symbol) {
  const int64_t generic =
      std::clamp(symbol.typical > 1 ? symbol.typical : sizes::generic_value, symbol.least, symbol.most);
  const sizes::Facts facts{sizes::mixed(0, symbol.id), symbol.least, symbol.most, symbol.typical, generic, 1};
  *this = sizes::size_of(std::make_shared<const sizes::Atom>(facts, sizes::Atom::Kind::symbol, symbol));
}

int64_t Size::refuse() const { throw NeedsFixedSize("it needs a fixed size where there is {}", text()); }

int64_t Size::evaluated(std::span<const int64_t> symbols) const {
  const auto operand = [symbols](const Size& size) { return size.at(symbols); };
  int64_t total = constant_;
  for (const auto& [product, factor] : sum_->terms) {
    int64_t term = factor;
    for (const auto& atom : product) {
      term = sizes::product_of(
          term, atom->operands.empty() ? symbols[atom->symbol.id] : sizes::value_of(*atom, operand));
    }
    total = sizes::sum_of(total, term);
  }
  return total;
}

int64_t Size::typical() const { return sum_ ? sizes::sum_of(constant_, sum_->typical) : constant_; }
int64_t Size::generic() const { return sum_ ? sizes::sum_of(constant_, sum_->generic) : constant_; }
int64_t Size::least() const { return sum_ ? sizes::bound_sum(constant_, sum_->least, -limit) : constant_; }
int64_t Size::most() const { return sum_ ? sizes::bound_sum(constant_, sum_->most, limit) : constant_; }
uint64_t Size::hash() const { return sum_ ? sum_->hash : 0; }

const Symbol* Size::symbol() const {
  const sizes::Atom* atom = sizes::lone_atom(*this);
  return atom != nullptr && atom->operands.empty() ? &atom->symbol : nullptr;
}

void Size::for_each_symbol(const std::function<void(const Symbol&)>& visit) const {
  if (!sum_) return;
  for (const auto& [product, factor] : sum_->terms) {
    for (const auto& atom : product) {
      if (atom->operands.empty()) visit(atom->symbol);
      for (const Size& operand : atom->operands) operand.for_each_symbol(visit);
    }
  }
}

std::string Size::text() const {
  if (!sum_) return std::to_string(constant_);
  std::vector<std::string> terms;
  for (const auto& [product, factor] : sum_->terms) {
    std::vector<std::string> parts;
    if (factor != 1) parts.push_back(std::to_string(factor));
    for (const auto& atom : product) parts.push_back(sizes::text_of(*atom));
    terms.push_back(fmt::to_string(fmt::join(parts, "*")));
  }
  if (constant_ != 0) terms.push_back(std::to_string(constant_));
  return terms.size() == 1 ? terms[0] : fmt::format("({})", fmt::join(terms, " + "));
}

Size& Size::operator+=(const Size& other) {
  if (!sum_ || !other.sum_)
    return *this = {sizes::sum_of(constant_, other.constant_), sum_ ? sum_ : other.sum_};
  sizes::Polynomial total = sizes::polynomial_of(*this);
  for (const auto& [product, factor] : sizes::polynomial_of(other))
    total[product] = sizes::sum_of(total[product], factor);
  return *this = sizes::size_of(total);
}

Size& Size::operator-=(const Size& other) { return *this += other * -1; }

Size& Size::operator*=(const Size& other) {
  if (!sum_ && !other.sum_) return *this = sizes::product_of(constant_, other.constant_);
  if (other == 1) return *this;
  if (*this == 1) return *this = other;
  const sizes::Polynomial left = sizes::polynomial_of(*this), right = sizes::polynomial_of(other);
  if (std::ssize(left) * std::ssize(right) > sizes::heaviest) refuse();
  sizes::Polynomial total;
  const auto hash = [](const auto& atom) { return atom->hash; };
  for (const auto& [a, m] : left) {
    for (const auto& [b, n] : right) {
      sizes::Product both;
      std::ranges::merge(a, b, std::back_inserter(both), std::greater<>(), hash, hash);
      total[both] = sizes::sum_of(total[both], sizes::product_of(m, n));
    }
  }
  return *this = sizes::size_of(total);
}

bool Sizes::is_fixed() const { return std::ranges::all_of(*this, &Size::is_fixed); }

Shape Sizes::at(std::span<const int64_t> symbols) const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), [&](const Size& one) { return one.at(symbols); });
  return shape;
}

Shape Sizes::typical() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Size::typical);
  return shape;
}

}  // namespace ridgeline
