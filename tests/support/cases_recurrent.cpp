#include <cmath>

#include "support/case_table.h"

namespace ridgeline::testing {

void add_recurrent_cases(CaseTable& t) {
  using Kind = Recurrent::Kind;
  /// `shape` is that of the output. With lengths come the first states too.
  const auto add = [&](const char* name, const Recurrent& op, const Shape& shape,
                       const std::vector<int64_t>& lengths = {}, bool constant = true) {
    const int64_t directions = shape[2], units = shape[3], width = op.gates() * units;
    const Slot weights = in({directions, width, units}).of(normal(0, 0.7 / std::sqrt(units)));
    const Slot state = lengths.empty() ? absent() : in({directions, shape[1], units});
    t.add(name, op,
          {in({shape[0], shape[1], directions, width}), constant ? weights.constant() : weights.misaligned(),
           lengths.empty() ? absent() : in({shape[1]}).as(DType::i32).of(integers(lengths)), state,
           op.kind == Kind::lstm ? state : absent(),
           op.kind == Kind::gru ? in({directions, units}).constant() : absent()});
  };
  add("lstm_both_ways_with_lengths", {Kind::lstm}, {7, 5, 2, 37}, {7, 0, 3, 1, 6});
  add("lstm_wide", {Kind::lstm}, {4, 1, 1, 320});
  add("lstm_of_sixteen_blocks", {Kind::lstm}, {6, 19, 2, 500}, {6, 3, 5});
  add("lstm_of_many_rows", {Kind::lstm, true}, {5, 1100, 1, 40});
  add("gru_long", {Kind::gru}, {61, 3, 1, 200});
  add("tanh_across_the_gpu", {Kind::tanh}, {5, 70, 2, 1030});
  add("gru_both_ways_with_lengths", {Kind::gru}, {6, 27, 2, 72}, {2, 6, 0, 5});
  add("gru_backwards_with_given_weights", {Kind::gru, true}, {5, 2, 1, 20}, {}, false);
  add("tanh_one_step", {Kind::tanh}, {1, 3, 1, 130}, {1});
  add("relu_backwards", {Kind::relu, true}, {9, 2, 1, 9}, {9, 4});
}

}  // namespace ridgeline::testing
