#pragma once

#include <map>

#include "base/size.h"

// What a Size is made of. It is a constant plus terms, each of which is a factor times some atoms.

namespace ridgeline::sizes {

/// What is known of an atom, or of a sum of terms.
struct Facts {
  uint64_t hash = 0;
  int64_t least = 0, most = 0, typical = 0, generic = 0;
  /// How many atoms evaluating it visits.
  int64_t weight = 0;
};

/// A symbol, or a function of sizes that is no polynomial.
struct Atom : Facts {
  /// `zero` and `natural` are 1 if their operand is 0, or is not negative. `scaled` has the bits of a float
  /// as its second operand.
  enum class Kind : uint8_t { symbol, quotient, min, max, zero, natural, choice, scaled };
  Kind kind = Kind::symbol;
  Symbol symbol;
  std::vector<Size> operands;
};
std::span<const std::string_view> names_of(Atom::Kind);

/// Atoms that are multiplied, by falling hash. One may repeat.
using Product = std::vector<std::shared_ptr<const Atom>>;
/// Lexicographic, so that a polynomial's last term leads it in long division.
struct ProductOrder {
  bool operator()(const Product& a, const Product& b) const;
};
/// The factor of each product. The empty product holds the constant.
using Polynomial = std::map<Product, int64_t, ProductOrder>;

struct Sum : Facts {
  std::vector<std::pair<Product, int64_t>> terms;
};

Polynomial polynomial_of(const Size& size);
Size size_of(const Polynomial& polynomial);
inline Size size_of(const std::shared_ptr<const Atom>& atom) { return size_of(Polynomial{{{atom}, 1}}); }
/// Null unless `size` is one atom and no more.
const Atom* lone_atom(const Size& size);

/// The atom as it is given, with no simplification.
Size make_atom(Atom::Kind kind, std::vector<Size> operands);
/// By the function of base/size.h that makes that kind. The wrong number of operands is a UserError.
Size applied(Atom::Kind kind, const std::vector<Size>& operands);
/// `size`, with each atom for which `replace` has something replaced by that. Operands come before their
/// atom.
Size rewritten(const Size& size, const std::function<std::optional<Size>(const Atom&)>& replace);

/// Saturating.
int64_t sum_of(int64_t a, int64_t b);
int64_t product_of(int64_t a, int64_t b);
int64_t floor_quotient(int64_t a, int64_t b);

}  // namespace ridgeline::sizes
