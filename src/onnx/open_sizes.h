#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "base/assume.h"
#include "ir/graph.h"

namespace ridgeline::importer {

/// The elements of a small tensor that follow from sizes alone. Each is its entry over `denominator`.
struct KnownElements {
  Sizes numerators;
  int64_t denominator = 1;
};

/// What importing a model shows about its sizes, such as that a mask is as long as the past and the new
/// tokens together. The model is imported again with these in hand, until it shows nothing more.
struct Lessons {
  /// Each symbol's id, by where it arises.
  std::map<std::string, int64_t> ids;
  /// What stands in an atom's place, by the body that shows it ("" for none) and the atom's hash.
  std::map<std::pair<std::string, uint64_t>, Size> relations;
  /// The places of the carried sizes that change from trip to trip.
  std::set<std::string> varying;

  size_t count() const { return relations.size() + varying.size(); }
};

/// The symbols of one import, and what it assumes of them.
class OpenSizes {
 public:
  /// The conditions go to `graph`.
  OpenSizes(Graph& graph, Lessons& lessons) : graph_(graph), lessons_(lessons) {}

  /// A name for something of the node `source`, which is the same in each import and unique within it.
  std::string place_in(const std::string& source);
  /// A new symbol. `name` is what the model calls it, if anything.
  Size define(const std::string& place, Symbol bounds, const std::string& name = "");
  Size define_trip(const std::string& place);
  bool has_symbols() const { return !order_.empty(); }
  bool counts_trips(const Size& size) const;
  /// Whether `size` holds `symbol`, or one that was defined later.
  bool is_since(const Size& size, const Size& symbol) const { return defined_by(size) >= defined_by(symbol); }
  Lessons& lessons() const { return lessons_; }

  /// `size` under the relations that are known here. It assumes those that it uses.
  Size settled(const Size& size) const;
  Sizes settled(Sizes sizes) const;
  /// What two dimensions broadcast to. Nothing if they never fit.
  std::optional<Size> broadcast(const Size& a, const Size& b) const;

  /// Makes conditions of what was assumed since the last call, and learns from them.
  void record(const std::string& source);
  /// Forgets those assumptions instead.
  void discard() { assumptions_.take(); }
  /// Follows each control node.
  void next_segment() { ++state_.segment; }
  void enter(const std::string& place) { state_.bodies.push_back({place, order_.size()}); }
  void leave() { state_.bodies.pop_back(); }

  const KnownElements* known(ValueId id) const;
  void note(ValueId id, KnownElements elements) { state_.known[id] = std::move(elements); }
  /// The places of the true elements of each value for which this body has found them.
  std::map<ValueId, ValueId>& true_places() { return state_.bodies.back().true_places; }

  struct State {
    struct Body {
      std::string place;
      /// How many symbols there were on entering it.
      size_t outer_symbols = 0;
      std::set<uint64_t> recorded;
      std::map<ValueId, ValueId> true_places;
    };
    std::vector<Body> bodies{{}};
    int64_t segment = 0;
    std::unordered_map<ValueId, KnownElements> known;
  };
  /// To go back to, with the graph.
  State& state() { return state_; }

 private:
  /// One past the latest definition among its symbols, or nothing if one is not defined yet.
  std::optional<size_t> defined_by(const Size& size) const;
  bool named_alike(const Size& a, const Size& b) const;
  void learn(Size zero);

  Graph& graph_;
  Lessons& lessons_;
  Assumptions assumptions_;
  State state_;
  std::map<std::string, int> places_;
  /// When each symbol was defined. The inputs' come at once.
  std::map<int64_t, size_t> order_;
  std::map<int64_t, std::string> names_;
  std::set<int64_t> trips_;
};

}  // namespace ridgeline::importer
