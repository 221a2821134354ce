#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include <algorithm>
#include "base/error.h"
#include "base/shape.h"

namespace ridgeline {

/// A size that only a call can tell: that of an input's dimension, or one that a tensor's value gives.
struct Symbol {
  /// Its place among a graph's symbols.
  int64_t id = 0;
  int64_t least = 0, most = 0;
  /// The value for which tactics are chosen first.
  int64_t typical = 0;
};

/// Thrown where code that can work only with a number is given a size that holds a symbol.
class NeedsFixedSize : public UserError {
 public:
  using UserError::UserError;
};

namespace sizes {
struct Sum;
}

/// An integer, or an expression over symbols. It is kept in a normal form, so that `2 * (a + 1) - 2 == a +
/// a`.
///
/// Whatever is decided about sizes must hold for all values of their symbols:
///
///     a == b           is true if they are always equal. False means only that they may differ
///     a < b and so on  give the answer if it is always the same, and otherwise throw NeedsFixedSize
///     int64_t(a)       throws that too, unless it is fixed
///
/// So code that was written for numbers is right for sizes, or refuses them. It is made general with the
/// functions below, and with `typical` where any answer would be right and one is only faster.
class Size {
 public:
  /// Values saturate here, which is far past any memory.
  static constexpr int64_t limit = int64_t{1} << 61;

  Size() = default;
  template <std::integral T>
  Size(T value) : constant_(static_cast<int64_t>(value)) {}  // NOLINT(google-explicit-constructor)
  explicit Size(const Symbol& symbol);
  Size(int64_t constant, std::shared_ptr<const sizes::Sum> sum) : constant_(constant), sum_(std::move(sum)) {}

  bool is_fixed() const { return !sum_; }
  operator int64_t() const { return sum_ ? refuse() : constant_; }  // NOLINT(google-explicit-constructor)
  /// `symbols` has a value for each, by its id.
  int64_t at(std::span<const int64_t> symbols) const { return sum_ ? evaluated(symbols) : constant_; }

  int64_t typical() const;
  /// Its value where no symbol is 0 or 1, unless it must be. Dimensions then have distinct strides.
  int64_t generic() const;
  /// Bounds, which need not be tight.
  int64_t least() const;
  int64_t most() const;

  /// Null unless it is one symbol and no more.
  const Symbol* symbol() const;
  void for_each_symbol(const std::function<void(const Symbol&)>& visit) const;
  /// "384*s0*s1 + 1", where s0 is the symbol with id 0.
  std::string text() const;
  uint64_t hash() const;

  int64_t constant_term() const { return constant_; }
  /// The other terms, for base/size_terms.h.
  const sizes::Sum* sum() const { return sum_.get(); }

  Size& operator+=(const Size& other);
  Size& operator-=(const Size& other);
  Size& operator*=(const Size& other);
  Size& operator/=(const Size& other);
  Size operator-() const { return Size() -= *this; }

 private:
  [[noreturn]] int64_t refuse() const;
  int64_t evaluated(std::span<const int64_t> symbols) const;

  int64_t constant_ = 0;
  std::shared_ptr<const sizes::Sum> sum_;
};

/// Whether `a <= b` can be shown for all values of the symbols.
bool surely_at_most(const Size& a, const Size& b);
/// As `a <= b`. See Size.
bool decided_at_most(const Size& a, const Size& b);

/// Two sizes, or a size and an integer.
template <class A, class B>
concept SizeOperands = (std::same_as<A, Size> && (std::same_as<B, Size> || std::integral<B>)) ||
                       (std::integral<A> && std::same_as<B, Size>);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define RIDGELINE_SIZE_OPERATOR(Result, op, body) \
  template <class A, class B>                     \
    requires SizeOperands<A, B>                   \
  Result operator op(const A& a, const B& b) {    \
    return body;                                  \
  }
// NOLINTEND(bugprone-macro-parentheses)
RIDGELINE_SIZE_OPERATOR(Size, +, Size(a) += b)
RIDGELINE_SIZE_OPERATOR(Size, -, Size(a) -= b)
RIDGELINE_SIZE_OPERATOR(Size, *, Size(a) *= b)
/// It rounds down, and gives 0 for a divisor of 0.
RIDGELINE_SIZE_OPERATOR(Size, /, Size(a) /= b)
RIDGELINE_SIZE_OPERATOR(Size, %, a - a / b * b)
RIDGELINE_SIZE_OPERATOR(bool, ==,
                        Size(a).constant_term() == Size(b).constant_term() &&
                            Size(a).hash() == Size(b).hash())
RIDGELINE_SIZE_OPERATOR(bool, !=, !(a == b))
RIDGELINE_SIZE_OPERATOR(bool, <=, decided_at_most(a, b))
RIDGELINE_SIZE_OPERATOR(bool, >=, decided_at_most(b, a))
RIDGELINE_SIZE_OPERATOR(bool, <, !decided_at_most(b, a))
RIDGELINE_SIZE_OPERATOR(bool, >, !decided_at_most(a, b))
#undef RIDGELINE_SIZE_OPERATOR

template <class A, class B>
  requires SizeOperands<A, B>
Size ceil_div(const A& a, const B& b) {
  return (a + b - 1) / b;
}
template <class A, class B>
  requires SizeOperands<A, B>
Size round_up(const A& a, const B& b) {
  return ceil_div(a, b) * b;
}

Size min_of(const Size& a, const Size& b);
Size max_of(const Size& a, const Size& b);
inline Size clamp_of(const Size& x, const Size& low, const Size& high) {
  return min_of(max_of(x, low), high);
}
/// These two are 1 where it holds, and else 0.
Size is_equal(const Size& a, const Size& b);
Size is_at_most(const Size& a, const Size& b);
/// `yes` where `condition` is not 0.
Size choice_of(const Size& condition, const Size& yes, const Size& no);
/// The product in FP32, rounded down, as Resize takes it.
Size scaled_size(const Size& size, float factor);

/// A shape, or strides, that may hold symbols. It turns into a Shape if it holds none.
struct Sizes : std::vector<Size> {
  using std::vector<Size>::vector;
  Sizes() = default;
  Sizes(const Shape& shape) : vector(shape.begin(), shape.end()) {}  // NOLINT(google-explicit-constructor)
  operator Shape() const { return {begin(), end()}; }                // NOLINT(google-explicit-constructor)

  bool is_fixed() const;
  Shape at(std::span<const int64_t> symbols) const;
  Shape typical() const;

  friend bool operator==(const Sizes& a, const Sizes& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
};

inline bool all_are(const Sizes& sizes, const Size& value) {
  return std::ranges::count(sizes, value) == std::ssize(sizes);
}

/// For code that serves both Shape and Sizes.
inline int64_t generic(const Size& size) { return size.generic(); }
inline bool is_fixed(const Size& size) { return size.is_fixed(); }

}  // namespace ridgeline

template <>
struct fmt::formatter<ridgeline::Size> : fmt::formatter<std::string> {
  auto format(const ridgeline::Size& size, format_context& context) const {
    return formatter<std::string>::format(size.text(), context);
  }
};
