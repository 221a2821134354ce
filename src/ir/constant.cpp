#include "ir/constant.h"

#include <cmath>
#include <limits>
#include <map>
#include <mutex>
#include "ir/emit.h"

namespace ridgeline {

struct Constant::State {
  DType type;
  Shape shape;
  Hash id;
  std::function<Tensor()> make;
  std::shared_ptr<const Origin> origin;
  std::optional<Constant> before_broadcast;
};

namespace {

Hash content_id(const Tensor& tensor) {
  return combine(hash_of(std::string(name_of(tensor.type())) + shape_text(tensor.shape())),
                 hash_of(tensor.bytes()));
}

double scan_largest_finite(const Tensor& tensor) {
  double largest = 0;
  with_type(tensor.type(), [&]<class T>(T) {
    for (const T element : tensor.elements<T>()) {
      const double size = std::abs(static_cast<double>(element));
      if (size > largest && size <= std::numeric_limits<double>::max()) largest = size;
    }
  });
  return largest;
}

}  // namespace

Constant::Constant(const Tensor& tensor)
    : Constant(tensor.type(), tensor.shape(), content_id(tensor), [tensor] { return tensor; }) {}

Constant::Constant(DType type, Shape shape, Hash id, std::function<Tensor()> make,
                   std::shared_ptr<const Origin> origin)
    : state_(std::make_shared<State>(type, std::move(shape), id, std::move(make), std::move(origin))) {}

DType Constant::type() const { return state_->type; }
const Shape& Constant::shape() const { return state_->shape; }
Hash Constant::id() const { return state_->id; }
const Origin* Constant::origin() const { return state_->origin.get(); }
Tensor Constant::load() const { return state_->make(); }

Constant Constant::converted(DType type) const {
  if (type == state_->type) return *this;
  return {type, shape(), combine(id(), hash_of(name_of(type))),
          [source = *this, type] { return source.load().converted(type); },
          std::make_shared<const Origin>(Pointwise::cast(state_->type, type), OptionalConstants{*this})};
}

Constant Constant::as_broadcast_of(const Constant& smaller) const {
  Constant same = *this;
  same.state_ = std::make_shared<State>(type(), shape(), id(), state_->make, state_->origin,
                                        smaller.before_broadcast().value_or(smaller));
  return same;
}

const std::optional<Constant>& Constant::before_broadcast() const { return state_->before_broadcast; }

double Constant::largest_finite() const {
  static std::mutex mutex;
  static std::map<Hash, double> known;
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = known.find(id()); found != known.end()) return found->second;
  }
  const double largest = scan_largest_finite(load());
  const std::scoped_lock lock(mutex);
  return known[id()] = largest;
}

}  // namespace ridgeline
