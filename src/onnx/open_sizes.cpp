#include "onnx/open_sizes.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/size_terms.h"

namespace ridgeline::importer {
namespace {

using sizes::Atom;

/// `zero` without the factors that all of its terms share.
Size without_common_factors(const Size& zero) {
  const sizes::Polynomial terms = sizes::polynomial_of(zero);
  int64_t number = 0;
  for (const auto& [product, factor] : terms) number = std::gcd(number, factor);
  Size rest = zero / number;
  for (const auto& atom : terms.begin()->first) {
    if (const Size factor = sizes::size_of(atom); rest % factor == 0) rest /= factor;
  }
  return rest;
}

bool holds_atom(const Size& size, const Atom& wanted) {
  bool found = false;
  sizes::rewritten(size, [&](const Atom& atom) {
    found = found || atom.hash == wanted.hash;
    return std::nullopt;
  });
  return found;
}

/// Layers make the others anew from their inputs' sizes, so nothing could stand in their place for long.
bool is_replaceable(const Atom& atom) {
  using enum Atom::Kind;
  return atom.kind == symbol || atom.kind == min || atom.kind == max || atom.kind == choice ||
         (atom.kind == quotient && !atom.operands[1].is_fixed());
}

/// Its value where the symbols are so large that no stride brings one down to 1.
int64_t when_large(const Size& size) {
  constexpr int64_t large = 1 << 16;
  return sizes::rewritten(size, [&](const Atom& atom) -> std::optional<Size> {
    if (!atom.operands.empty()) return std::nullopt;
    return std::clamp(large, atom.least, atom.most);
  });
}

}  // namespace

std::string OpenSizes::place_in(const std::string& source) {
  const std::string stem = state_.bodies.back().place + '/' + source;
  return fmt::format("{}#{}", stem, places_[stem]++);
}

Size OpenSizes::define(const std::string& place, Symbol bounds, const std::string& name) {
  bounds.id = lessons_.ids.try_emplace(place, std::ssize(lessons_.ids)).first->second;
  bounds.typical = std::clamp(bounds.typical, bounds.least, bounds.most);
  order_[bounds.id] = graph_.values.empty() ? 0 : order_.size() + 1;
  if (!name.empty()) names_[bounds.id] = name;
  return Size(bounds);
}

Size OpenSizes::define_trip(const std::string& place) {
  const Size trip = define(place, {.most = Size::limit / 2, .typical = 1});
  trips_.insert(trip.symbol()->id);
  return trip;
}

bool OpenSizes::counts_trips(const Size& size) const {
  bool found = false;
  size.for_each_symbol([&](const Symbol& symbol) { found = found || trips_.contains(symbol.id); });
  return found;
}

std::optional<size_t> OpenSizes::defined_by(const Size& size) const {
  std::optional<size_t> latest = 0;
  size.for_each_symbol([&](const Symbol& symbol) {
    const auto found = order_.find(symbol.id);
    latest = latest && found != order_.end() ? std::optional(std::max(*latest, found->second)) : std::nullopt;
  });
  return latest;
}

Size OpenSizes::settled(const Size& size) const {
  if (lessons_.relations.empty()) return size;
  return sizes::rewritten(size, [&](const Atom& atom) -> std::optional<Size> {
    for (const State::Body& body : state_.bodies) {
      const auto found = lessons_.relations.find({body.place, atom.hash});
      if (found == lessons_.relations.end() || !defined_by(found->second)) continue;
      // The relation may hold a symbol that no input has any longer, so only its end is checked.
      Size other = [&] {
        Assumptions unchecked;
        return settled(found->second);
      }();
      if (assume_equal(sizes::size_of(std::make_shared<const Atom>(atom)), other)) return other;
    }
    return std::nullopt;
  });
}

Sizes OpenSizes::settled(Sizes sizes) const {
  for (Size& size : sizes) size = settled(size);
  return sizes;
}

bool OpenSizes::named_alike(const Size& a, const Size& b) const {
  std::map<std::string, Size> first;
  const auto by_name = [&](const Atom& atom) -> std::optional<Size> {
    const auto name = atom.operands.empty() ? names_.find(atom.symbol.id) : names_.end();
    if (name == names_.end()) return std::nullopt;
    return first.try_emplace(name->second, atom.symbol).first->second;
  };
  return sizes::rewritten(a, by_name) == sizes::rewritten(b, by_name);
}

std::optional<Size> OpenSizes::broadcast(const Size& a, const Size& b) const {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_fixed() && b.is_fixed()) return std::nullopt;
  // The last row of a tensor, say, which is missing only if the tensor is empty.
  const auto is_lone = [](const Size& size, const Size& other) {
    return size.generic() == 1 && (other.generic() != 1 || (when_large(size) == 1 && when_large(other) != 1));
  };
  if (is_lone(a, b) && assume_equal(a, 1)) return b;
  if (is_lone(b, a) && assume_equal(b, 1)) return a;
  // A caller may well give 1 for a size. One that is computed from others is 1 only by accident.
  const auto is_part = [](const Size& part, const Size& whole) {
    const Atom* atom = sizes::lone_atom(whole);
    return atom != nullptr && std::ranges::count(atom->operands, part) > 0;
  };
  const auto may_repeat = [&](const Size& size, const Size& other) {
    const Atom* atom = sizes::lone_atom(size);
    const bool is_given =
        atom != nullptr && (atom->kind == Atom::Kind::symbol || atom->kind == Atom::Kind::choice);
    const bool is_cut = is_part(size, other) && sizes::lone_atom(other)->kind == Atom::Kind::min;
    return is_given && !is_cut && is_equal(size, 1) != 0;
  };
  const bool alike = named_alike(a, b), a_repeats = !alike && may_repeat(a, b),
             b_repeats = !alike && may_repeat(b, a);
  if (a_repeats && b_repeats) {
    if (is_part(a, b) || is_part(b, a)) return is_part(a, b) ? b : a;
    return settled(a.hash() < b.hash() ? choice_of(is_equal(a, 1), b, a) : choice_of(is_equal(b, 1), a, b));
  }
  if (a_repeats || b_repeats) return a_repeats ? b : a;
  if (!assume_equal(a, b)) return std::nullopt;
  return b.is_fixed() ? b : a;
}

void OpenSizes::record(const std::string& source) {
  for (const Size& truth : assumptions_.take()) {
    const uint64_t key = truth.hash() + truth.constant_term();
    if (std::ranges::any_of(state_.bodies,
                            [&](const State::Body& body) { return body.recorded.contains(key); }))
      continue;
    state_.bodies.back().recorded.insert(key);
    graph_.conditions.push_back({truth, source, state_.segment});
    if (const Atom* atom = sizes::lone_atom(truth); atom != nullptr && atom->kind == Atom::Kind::zero)
      learn(atom->operands[0]);
  }
}

void OpenSizes::learn(Size zero) {
  zero = settled(zero);
  discard();
  if (zero.is_fixed() || counts_trips(zero)) return;
  zero = without_common_factors(zero);
  if (zero.is_fixed()) return;
  const State::Body& body = state_.bodies.back();
  struct Solution {
    /// A function goes before a symbol, a sum before a difference, and a late symbol before an early one.
    std::tuple<int64_t, bool, int64_t> merit;
    uint64_t atom;
    Size value;
  };
  std::optional<Solution> best;
  for (const auto& [product, factor] : zero.sum()->terms) {
    if (product.size() != 1 || std::abs(factor) != 1 || !is_replaceable(*product[0])) continue;
    const Size unknown = sizes::size_of(product[0]), value = unknown - zero * factor;
    // A symbol is replaced where it is defined, or where it enters the body.
    const size_t ready = std::max(*defined_by(unknown), body.place.empty() ? 0 : body.outer_symbols);
    if (holds_atom(value, *product[0]) || *defined_by(value) > ready) continue;
    const Solution solution{
        {product[0]->weight, value.least() >= 0, product[0]->symbol.id}, product[0]->hash, value};
    if (!best || solution.merit > best->merit) best = solution;
  }
  if (best) lessons_.relations.try_emplace({body.place, best->atom}, best->value);
}

const KnownElements* OpenSizes::known(ValueId id) const {
  const auto found = state_.known.find(id);
  return found != state_.known.end() ? &found->second : nullptr;
}

}  // namespace ridgeline::importer
