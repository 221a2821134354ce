#include "ops/op_sizes.h"

#include <algorithm>

namespace ridgeline {

void for_each_size(Op& op, const std::function<void(Size&)>& visit) {
  const auto look = [&]<class T>(const char* /*name*/, T& field) {
    if constexpr (std::same_as<T, Size>) visit(field);
    if constexpr (std::same_as<T, Sizes>) std::ranges::for_each(field, visit);
    if constexpr (std::same_as<T, std::vector<Sizes>>) {
      for (Sizes& sizes : field) std::ranges::for_each(sizes, visit);
    }
    if constexpr (std::same_as<T, std::vector<Composite::Step>>) {
      for (Composite::Step& step : field) for_each_size(step.op, visit);
    }
  };
  std::visit([&](auto& specific) { specific.fields(look); }, op);
}

void for_each_size(const Op& op, const std::function<void(const Size&)>& visit) {
  // `fields` also serves to read a record, so it is not const.
  for_each_size(const_cast<Op&>(op), std::function<void(Size&)>(visit));
}

bool has_symbols(const Op& op) {
  bool found = false;
  for_each_size(op, [&](const Size& size) { found = found || !size.is_fixed(); });
  return found;
}

}  // namespace ridgeline
