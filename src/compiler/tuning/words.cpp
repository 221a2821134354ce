#include "compiler/tuning/words.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/option_values.h"
#include "knobs/route_text.h"

namespace ridgeline::compiler {

std::string latency_text(double ms) {
  return ms < 1000 ? fmt::format("{:.4g} ms", ms) : fmt::format("{:.0f} ms", ms);
}

std::string route_words(const std::string& route) { return route.empty() ? "default" : route; }

std::string brief_route_words(const std::string& text) {
  constexpr size_t most_places = 2;
  const Route route = parse_route(text);
  Route kept;
  std::map<std::pair<std::string_view, std::string>, size_t> places;
  for (const Route::Setting& setting : route.settings())
    places[{setting.knob->name, setting.value}] += !setting.glob.empty();
  for (const auto& [knob, glob, value] : route.settings()) {
    if (glob.empty() || places[{knob->name, value}] <= most_places) kept = kept.with(*knob, value, glob);
  }
  std::string words = route_words(route_text(kept));
  for (const auto& [setting, count] : places) {
    if (count > most_places)
      words += fmt::format(", -{}={} in {} places", setting.first, setting.second, count);
  }
  return words;
}

std::string status_words(std::string_view status) {
  std::string words(status);
  std::ranges::replace(words, '_', ' ');
  return words;
}

std::string figures_text(const Standings& standings, const Trial& trial) {
  return fmt::format("{}, {:.2f}x, loss {:.3g}", latency_text(standings.latency_ms(trial)),
                     1 / standings.relative(trial), standings.worst_loss(trial));
}

std::string nearest_miss_text(const Standings& standings) {
  const Trial& nearest = *standings.nearest_miss();
  std::string text = fmt::format("No route meets the constraints. The nearest miss is trial {} ({})",
                                 nearest.id, route_words(nearest.route));
  std::string_view joint = ": ";
  for (const Miss& miss : standings.misses(nearest)) {
    text += std::exchange(joint, "; ");
    if (miss.bound == Bound::tolerance) {
      const Tolerance& tolerance = standings.gate().tolerances[miss.place];
      text += fmt::format("output '{}' has {} loss {:.3g}, and --tolerance is {:g}", tolerance.name,
                          name_of(tolerance.metric), miss.value, miss.limit);
    } else if (miss.bound == Bound::memory) {
      text +=
          fmt::format("it needs {}, and --max-memory is {}", size_text(miss.value), size_text(miss.limit));
    } else {
      text += fmt::format("it takes {}, and --max-latency is {:g} ms", latency_text(miss.value), miss.limit);
    }
  }
  if (const std::string reason = standings.shape_reason(nearest); !reason.empty()) text += "; " + reason;
  return text + '.';
}

}  // namespace ridgeline::compiler
