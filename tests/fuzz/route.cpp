#include "fuzzer.h"
#include "knobs/expression.h"
#include "knobs/route_text.h"

void ridgeline::fuzz::attempt(std::string_view input) {
  const Expression axes = parse_expression(input);
  require(reread([&] { return parse_expression(expression_text(axes)); }) == axes,
          "an expression survives being printed");
  if (combination_count(axes) > 16) return;
  for (const Route& route : combinations(axes)) {
    const std::string text = route_text(route);
    require(reread([&] { return route_text(parse_route(text)); }) == text, "a route survives being printed");
  }
}
