#pragma once

#include <string>

#include "tuner/standings.h"

namespace ridgeline::compiler {

// How trials are put into words, in the log and in summaries.

std::string latency_text(double ms);
/// A route's text, or "default".
std::string route_words(const std::string& route);
/// The same, but a value that is set in many places is given once, with their number.
std::string brief_route_words(const std::string& text);
/// "over tolerance" for "over_tolerance".
std::string status_words(std::string_view status);
/// A measured trial's "0.185 ms, 2.64x, loss 0.0011".
std::string figures_text(const Standings& standings, const Trial& trial);
/// The route that came nearest to the constraints and what it breaks, in one sentence.
std::string nearest_miss_text(const Standings& standings);

}  // namespace ridgeline::compiler
