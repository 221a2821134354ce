#include "runtime/forms_json.h"

#include <boost/algorithm/hex.hpp>

#include "base/stored_json.h"
#include "knobs/knob.h"

namespace ridgeline {
namespace {

constexpr size_t most_directions = 256;

/// Two digits a byte, the highest first.
template <class Number>
std::string in_hex(const std::vector<Number>& numbers) {
  using Bits = std::conditional_t<sizeof(Number) == 1, uint8_t, uint32_t>;
  std::string text;
  for (const Number number : numbers)
    boost::algorithm::hex(std::array{std::bit_cast<Bits>(number)}, std::back_inserter(text));
  return text;
}

template <class Number>
std::vector<Number> from_hex(const std::string& text) {
  std::vector<std::conditional_t<sizeof(Number) == 1, uint8_t, uint32_t>> bits;
  try {
    boost::algorithm::unhex(text, std::back_inserter(bits));
  } catch (const boost::algorithm::hex_decode_error&) {
    throw UserError("a list of moments is not in hexadecimal");
  }
  std::vector<Number> numbers;
  for (const auto word : bits) numbers.push_back(std::bit_cast<Number>(word));
  return numbers;
}

}  // namespace

nlohmann::json moments_to_json(const std::vector<InputMoments>& all) {
  nlohmann::json list = nlohmann::json::array();
  for (const InputMoments& moments : all) {
    list.push_back({{"node", stored::text(moments.node)},
                    {"own", in_hex(moments.own)},
                    {"directions", in_hex(moments.directions)},
                    {"units", in_hex(moments.units)}});
  }
  return list;
}

nlohmann::json forms_to_json(const std::vector<LayerSetting>& forms) {
  nlohmann::json list = nlohmann::json::array();
  for (const auto& [sources, knob, value] : forms) {
    nlohmann::json nodes = nlohmann::json::array();
    for (const std::string& source : sources) nodes.push_back(stored::text(source));
    list.push_back({{"nodes", nodes}, {"knob", knob}, {"value", value}});
  }
  return list;
}

std::vector<InputMoments> moments_from_json(const nlohmann::json& list) {
  const auto is_size = [](float value) { return value >= 0 && std::isfinite(value); };
  std::vector<InputMoments> all;
  for (const nlohmann::json& object : list) {
    const InputMoments& moments =
        all.emplace_back(stored::text_of(object.at("node")), from_hex<float>(object.at("own")),
                         from_hex<int8_t>(object.at("directions")), from_hex<float>(object.at("units")));
    if (moments.own.empty() || moments.units.size() > most_directions ||
        moments.directions.size() != moments.own.size() * moments.units.size() ||
        !std::ranges::all_of(moments.own, is_size) || !std::ranges::all_of(moments.units, is_size)) {
      throw UserError("the moments of node '{}' are out of range", moments.node);
    }
  }
  return all;
}

std::vector<LayerSetting> forms_from_json(const nlohmann::json& list) {
  std::vector<LayerSetting> forms;
  for (const nlohmann::json& object : list) {
    LayerSetting& form = forms.emplace_back(LayerSetting{{}, object.at("knob"), object.at("value")});
    for (const nlohmann::json& node : object.at("nodes")) form.sources.push_back(stored::text_of(node));
    if (form.sources.empty()) throw UserError("a layer's form names no node");
    const Knob* knob = find_knob(form.knob);
    if (knob == nullptr || std::ranges::count(knob->values(), form.value) == 0)
      throw UserError("node '{}' has -{}={}, which is no knob's value", form.sources[0], form.knob,
                      form.value);
  }
  return forms;
}

}  // namespace ridgeline
