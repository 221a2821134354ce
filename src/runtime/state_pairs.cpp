#include "runtime/state_pairs.h"

#include <algorithm>
#include <regex>

#include "runtime/origins.h"

namespace ridgeline {
namespace {

/// An input's name, and what exporters call its output.
constexpr std::pair<const char*, const char*> usual_names[] = {{"(.*)past_key_values(.*)", "$1present$2"},
                                                               {"(.*)past(.*)", "$1present$2"},
                                                               {"past_(.*)", "$1"},
                                                               {"([hc]_?)0", "$1n"},
                                                               {"initial_([hc])", "Y_$1"},
                                                               {"([hc]|.*state.*|.*cache.*)_in", "$1_out"},
                                                               {"([hc]|.*state.*|.*cache.*)", "$1_out"},
                                                               {"([hc]|.*state.*|.*cache.*)", "new_$1"},
                                                               {"([hc]|.*state.*|.*cache.*)", "next_$1"},
                                                               {"([hc]|state)", "$1n"},
                                                               {"state", "stateN"}};
/// std::regex takes stack for each character.
constexpr size_t longest_usual_name = 200;

class PairFinder {
 public:
  explicit PairFinder(const Graph& graph) : graph_(graph) {}

  void add_given(const api::StatePair& names) {
    const PortPair pair{place_of(graph_.inputs, names.input), place_of(graph_.outputs, names.output)};
    if (pair.input == graph_.inputs.size()) throw UserError("the engine has no input '{}'", names.input);
    if (pair.output == graph_.outputs.size()) throw UserError("the engine has no output '{}'", names.output);
    if (add(pair)) return;
    throw UserError(
        "output '{}' cannot follow input '{}': they differ in type or shape, or one is paired twice",
        names.output, names.input);
  }

  void add_by_structure() {
    const Origins origins(graph_);
    for (size_t output = 0; output < graph_.outputs.size(); ++output) {
      const std::vector<ValueId> sources = origins.sources(graph_.outputs[output].value);
      for (const ValueId source : sources) {
        // An input that always comes back as it is carries nothing.
        const ValueId past =
            sources.size() > 1 && origins.writer(source) == nullptr ? source : origins.updated(source);
        const auto input = std::ranges::find(graph_.inputs, past, &Port::value);
        if (input != graph_.inputs.end()) add({static_cast<size_t>(input - graph_.inputs.begin()), output});
      }
    }
  }

  void add_by_name() {
    for (const auto& [from, to] : usual_names) {
      const std::regex pattern(from);
      for (size_t input = 0; input < graph_.inputs.size(); ++input) {
        const std::string& name = graph_.inputs[input].name;
        std::smatch match;
        if (name.size() > longest_usual_name || !std::regex_match(name, match, pattern)) continue;
        const size_t output = place_of(graph_.outputs, match.format(to));
        if (output < graph_.outputs.size()) add({input, output});
      }
    }
  }

  std::vector<PortPair> pairs;

 private:
  static size_t place_of(const std::vector<Port>& ports, const std::string& name) {
    return std::ranges::find(ports, name, &Port::name) - ports.begin();
  }

  bool add(const PortPair& pair) {
    const Value& past = graph_[graph_.inputs[pair.input].value];
    const Value& present = graph_[graph_.outputs[pair.output].value];
    const auto may_agree = [](const Size& a, const Size& b) { return is_equal(a, b) != 0; };
    const auto clashes = [&](const PortPair& other) {
      return other.input == pair.input || other.output == pair.output;
    };
    if (past.type != present.type || !std::ranges::equal(past.shape, present.shape, may_agree) ||
        std::ranges::any_of(pairs, clashes))
      return false;
    pairs.push_back(pair);
    return true;
  }

  const Graph& graph_;
};

}  // namespace

std::vector<PortPair> find_state_pairs(const Graph& graph) {
  PairFinder finder(graph);
  finder.add_by_name(), finder.add_by_structure();
  return finder.pairs;
}

std::vector<PortPair> state_pairs(const Graph& graph, const std::vector<api::StatePair>& given) {
  PairFinder finder(graph);
  for (const api::StatePair& names : given) finder.add_given(names);
  if (given.empty()) finder.pairs = find_state_pairs(graph);
  if (finder.pairs.empty())
    throw UserError("no input of the engine was found to return as an output. Give the state its pairs");
  std::ranges::sort(finder.pairs, {}, &PortPair::input);
  return finder.pairs;
}

}  // namespace ridgeline
