#pragma once

#include "ops/rules.h"

// The operators that the host carries out. They cut a graph's list of nodes into *segments*, whose sizes are
// all known before their first kernel starts. No pass drops, merges or reorders them, and no node moves up
// past one.
//
// The nodes between an Enter and its Leave are a *body*, which runs any number of times. It reads only its
// own constants and what its Enter gives, and only its Leave reads what it computes. A pass that follows the
// data therefore needs to know nothing of bodies. A branch is a body that runs once or not at all.

namespace ridgeline {

struct Control {
  static Tensors evaluate(const OptionalTensors& inputs, const Types& outputs);
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::row_major}; }
  static PrecisionRule precision_rule() { return {.keeps_types = true}; }

  bool operator==(const Control&) const = default;
};

/// Gives each of `symbols` the value of an element of its i64 input, which is also its output.
struct ReadSizes : Control {
  static constexpr std::string_view name = "read_sizes";
  Sizes symbols;

  ValueTypes infer(const OptionalValueTypes& inputs) const;

  bool operator==(const ReadSizes&) const = default;
  void fields(auto&& field) { field("symbols", symbols); }
};

/// One i64, which is another each time. It follows from the context's seed, and from how many came before.
struct Seed : Control {
  static constexpr std::string_view name = "seed";

  static ValueTypes infer(const OptionalValueTypes& inputs);

  bool operator==(const Seed&) const = default;
  void fields(auto&& /*field*/) {}
};

/// Starts a body, which is skipped if `enters` is 0. It passes its inputs on, under `shapes`. For the first
/// `carried` of them, each later trip gets what the trip before gave to the Leave.
struct Enter : Control {
  static constexpr std::string_view name = "enter";
  Size enters;
  /// The symbol that counts the trips that have ended.
  Size trip;
  int64_t carried = 0;
  std::vector<Sizes> shapes;
  /// The symbols among the carried shapes that take their values anew for each trip.
  Sizes varying;

  ValueTypes infer(const OptionalValueTypes& inputs) const;

  bool operator==(const Enter&) const = default;
  void fields(auto&& field) {
    field("enters", enters), field("trip", trip), field("carried", carried), field("shapes", shapes),
        field("varying", varying);
  }
};

/// Ends a trip. Another follows unless `again` is 0 for this one. It has an output for each input:
///
///     the first, one for each of `shapes`   what is carried, after the last trip
///     the last `stacked`                    the items of all trips, along a new first axis of size `trips`
///     the others                            what the last trip gave, and nothing valid if there was none
struct Leave : Control {
  static constexpr std::string_view name = "leave";
  Size again, trips;
  std::vector<Sizes> shapes;
  int64_t stacked = 0;
  /// The last of the stacked are joined along their own first axis instead, which then has these sizes. One
  /// that is a symbol takes its value here.
  Sizes joined;

  ValueTypes infer(const OptionalValueTypes& inputs) const;

  bool operator==(const Leave&) const = default;
  void fields(auto&& field) {
    field("again", again), field("trips", trips), field("shapes", shapes), field("stacked", stacked),
        field("joined", joined);
  }
};

/// The first half of its inputs, or the second where `first` is 0. The two agree in their types and ranks.
struct Choose : Control {
  static constexpr std::string_view name = "choose";
  Size first;

  ValueTypes infer(const OptionalValueTypes& inputs) const;

  bool operator==(const Choose&) const = default;
  void fields(auto&& field) { field("first", first); }
};

}  // namespace ridgeline
