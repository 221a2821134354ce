#include <cmath>

#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using enum DType;

void add_non_zero_cases(CaseTable& t) {
  const auto flags = [](const Shape& shape) { return in(shape).as(boolean); };
  t.add("one_element", NonZero{}, {flags({1, 1}).of(integers({1}))});
  t.add("short_rows", NonZero{}, {flags({37, 45})});
  t.add("none", NonZero{}, {flags({2, 3000}).of(integers({0}))});
  t.add("all", NonZero{}, {flags({1, 9001}).of(integers({1})).misaligned()});
  t.add("long_rows", NonZero{}, {flags({2, 70'001})});
  t.add("sparse", NonZero{}, {flags({1, 300'000}).of(sprinkled(integers({0}), 7919, {1}))});
}

/// Boxes of sizes up to 30 in a square of `side`. Every other one has its corners swapped.
Fill boxes_within(double side, bool centred) {
  return [=](DType type, const Shape& shape, uint64_t seed) {
    std::vector<double> all = uniform(0, 1)(f64, shape, seed).reals();
    for (size_t i = 0; i < all.size(); ++i) {
      const double size = (i / 4 % 2 == 0 || centred ? 30 : -30) * all[i];
      all[i] = i % 4 < 2 ? side * all[i] : size + (centred ? 0 : all[i - 2]);
    }
    return Tensor::of_reals(type, shape, all);
  };
}

void add_suppress_cases(CaseTable& t) {
  struct Limits {
    int64_t most;
    double overlap, score;
  };
  const auto add = [&](const char* name, Suppress op, const Shape& shape, double side, Limits limits,
                       const Fill& scores = uniform(0, 1), const Slot& labels = absent()) {
    t.add(name, op,
          {in({shape[0], shape[2], 4}).of(boxes_within(side, op.centred)), in(shape).of(scores),
           in({}).as(i64).of(integers({limits.most})), in({}).of(reals({limits.overlap})).constant(),
           in({}).of(reals({limits.score})), labels});
  };
  add("few", {false, 6}, {2, 3, 6}, 20, {INT64_MAX, 0.2, -INFINITY});
  add("centred", {true, 20}, {3, 2, 301}, 60, {15, 0.3, 0.5});
  add("ties", {false, 200}, {1, 2, 700}, 100, {200, 0.4, -3},
      sprinkled(whole_numbers(-3, 3), 50, {NAN, INFINITY, -0.0}));
  add("labels", {false, 100}, {2, 1, 1500}, 40, {100, 0.1, 0.2}, uniform(0, 1),
      in({2, 1, 1500}).as(i64).of(whole_numbers(0, 4)));
  add("none_wanted", {false, 4}, {1, 1, 9}, 20, {-1, 0.5, 0});
  add("no_boxes", {false, 4}, {1, 2, 0}, 20, {4, 0.5, 0});
  add("detector", {false, 100}, {1, 80, 8400}, 640, {100, 0.45, 0.99});
  add("crowded", {false, 3000}, {1, 1, 30'000}, 100, {3000, 0.05, 0.01});
  add("one_class", {false, 300}, {1, 1, 30'000}, 640, {300, 0.5, 0.01});
  add("any_overlap", {false, 40}, {1, 1, 900}, 500, {40, -1, 0}, uniform(0, 1),
      in({1, 1, 900}).as(i64).of(whole_numbers(0, 35)));
  add("many_kept", {false, 5000}, {1, 1, 5000}, 2000, {5000, 0.5, -1});
}

void add_det_cases(CaseTable& t) {
  t.add("one_number", Det{}, {in({5, 1, 1})});
  t.add("small", Det{}, {in({2, 150, 3, 3})});
  t.add("large", Det{}, {in({2, 40, 40}).of(normal(0, 0.3))});
  t.add("singular", Det{}, {in({4, 4}).of(reals({1, 2, 0, 4}))});
  t.add("f64", Det{}, {in({3, 6, 6}).as(f64)});
}

}  // namespace

void add_search_cases(CaseTable& t) {
  if (!t.once()) return;
  t.add("one", Iota{7, 1}, {});
  t.add("from_below_zero", Iota{-5, 1031}, {});
  t.add("past_32_bits", Iota{int64_t{1} << 40, 12}, {});
  add_non_zero_cases(t);
  add_suppress_cases(t);
  add_det_cases(t);
}

}  // namespace ridgeline::testing
