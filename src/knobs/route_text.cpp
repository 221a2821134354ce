#include "knobs/route_text.h"

#include "knobs/expression.h"

namespace ridgeline {

Route parse_route(std::string_view text) {
  return combinations(parse_expression(text, Alternatives::refused)).front();
}

std::string route_text(const Route& route) {
  Expression axes;
  for (const Route::Setting& setting : route.settings()) {
    axes.push_back({setting.knob, setting.glob, {setting.value}});
  }
  return expression_text(axes);
}

}  // namespace ridgeline
