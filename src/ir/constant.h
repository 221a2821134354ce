#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/hash.h"
#include "base/tensor.h"

namespace ridgeline {

/// How an operator gives a constant. See ir/emit.h.
struct Origin;

/// A tensor that is known at build time.
///
/// One that a pass derives from weights (scaled, merged, narrowed) is only a recipe until `load` is called,
/// and is not kept afterwards. Passes therefore cost the same for any size of model, a trial finds its
/// weights on the device by `id` without computing them, and host memory does not grow with the trials.
class Constant {
 public:
  /// Holds `tensor`. Its id is a hash of the type, shape and elements.
  explicit Constant(const Tensor& tensor);
  /// `make` gives the elements, on any thread. Equal ids must mean equal elements.
  Constant(DType type, Shape shape, Hash id, std::function<Tensor()> make,
           std::shared_ptr<const Origin> origin = nullptr);

  DType type() const;
  const Shape& shape() const;
  Hash id() const;
  Tensor load() const;
  /// Null unless it is a recipe that one operator computes.
  const Origin* origin() const;

  /// A recipe for the same values in another type.
  Constant converted(DType type) const;
  /// The same constant, known to be a broadcast of `smaller`.
  Constant as_broadcast_of(const Constant& smaller) const;
  /// What it is known to be a broadcast of, which can be used without loading it.
  const std::optional<Constant>& before_broadcast() const;
  /// The largest magnitude among the finite elements. It is computed once for each id.
  double largest_finite() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace ridgeline
