#include "base/shape.h"
#include "runtime/views.h"

namespace ridgeline::api {

std::string_view type_name(Type type) { return name_of(inner_type(type)); }

int64_t TensorView::count() const { return element_count(shape); }

size_t TensorView::bytes() const { return count() * size_of(inner_type(type)); }

}  // namespace ridgeline::api
