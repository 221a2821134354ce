// The steps of an RNN, GRU or LSTM. Either each thread takes some rows of the batch through all the steps, or
// the threads split the units and meet after every step, so that each keeps only its own weights in its
// cache.

#include <fmt/format.h>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/products/panels.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

/// The most rows that meet the weights together.
constexpr int64_t most_rows = 48;
/// Threads that meet after every step should each have at least this many products to do in it.
constexpr int64_t products_a_meeting = 16384;

class RecurrentKernel final : public HostKernel {
 public:
  RecurrentKernel(const Recurrent& op, const Problem& problem, bool by_units, int threads)
      : op_(op),
        steps_(problem.outputs[0].shape[0]),
        batch_(problem.outputs[0].shape[1]),
        directions_(problem.outputs[0].shape[2]),
        units_(problem.outputs[0].shape[3]),
        threads_(threads),
        own_(round_up(ceil_div(units_, by_units ? threads : 1), lanes)),
        shares_(ceil_div(units_, own_)),
        panels_(units_, op.gates() * own_),
        packed_(problem.input(Recurrent::w)->constant) {}

  int64_t workspace_bytes() const override {
    return (3 * state_floats() + threads_ * scratch_floats() + (packed_ ? 0 : weight_floats())) *
           int64_t{sizeof(float)};
  }

  std::string packing(size_t input) const override {
    return input == Recurrent::w ? fmt::format("{} gates as {}", op_.gates(), panels_.name()) : "";
  }
  Tensor pack(size_t /*input*/, const Tensor& constant) const override {
    Tensor packed(DType::f32, {weight_floats()});
    pack_into(packed.elements<float>().data(), constant.elements<float>().data());
    return packed;
  }

  void run(const Arguments& arguments) const override {
    auto* const state = static_cast<float*>(arguments.workspace);
    float* const scratch = state + 3 * state_floats();
    const float* weights = floats_of(arguments, Recurrent::w);
    if (!packed_) {
      pack_into(scratch + threads_ * scratch_floats(), weights);
      weights = scratch + threads_ * scratch_floats();
    }
    set_state(state, floats_of(arguments, Recurrent::hidden));
    set_state(state + 2 * state_floats(), floats_of(arguments, Recurrent::cell));
    const auto advance = [&](int64_t step, int64_t share, int64_t begin, int64_t end, int thread) {
      for (int64_t line = begin, rows = 0; line < end; line += rows) {
        const int64_t left = std::min(end - line, batch_ - line % batch_);
        rows = ceil_div(left, ceil_div(left, most_rows));
        take_step({arguments, weights, state, scratch + thread * scratch_floats()}, step, share, line, rows);
      }
    };
    if (shares_ == 1) {
      parallel_ranges(threads_, directions_ * batch_, [&](int64_t begin, int64_t end, int thread) {
        for (int64_t step = 0; step < steps_; ++step) advance(step, 0, begin, end, thread);
      });
    } else {
      // One direction at a time, so that its weights stay in the cache.
      for (int64_t turn = 0; turn < directions_ * steps_; ++turn) {
        parallel_ranges(threads_, shares_, [&](int64_t begin, int64_t end, int thread) {
          const int64_t line = turn / steps_ * batch_;
          for (int64_t share = begin; share < end; ++share)
            advance(turn % steps_, share, line, line + batch_, thread);
        });
      }
    }
    give_state(arguments, 1, state + steps_ % 2 * state_floats());
    if (op_.kind == Recurrent::Kind::lstm) give_state(arguments, 2, state + 2 * state_floats());
  }

 private:
  struct Memory {
    const Arguments& arguments;
    const float* weights;
    /// The hidden state twice over, and the cell's. Each has a line for each direction and row.
    float* state;
    float* scratch;
  };

  int64_t line_floats() const { return shares_ * own_; }
  int64_t state_floats() const { return directions_ * batch_ * line_floats(); }
  int64_t scratch_floats() const { return most_rows * panels_.columns() + own_; }
  int64_t weight_floats() const { return directions_ * shares_ * panels_.floats(); }
  int64_t units_of(int64_t share) const { return std::min(own_, units_ - share * own_); }

  int64_t length_of(const Arguments& arguments, int64_t row) const {
    const void* lengths = floats_of(arguments, Recurrent::lengths);
    return lengths != nullptr ? static_cast<const int32_t*>(lengths)[row] : steps_;
  }

  /// A matrix for each direction and share, which has that share's units of each gate side by side.
  void pack_into(float* to, const float* from) const {
    std::fill_n(to, weight_floats(), 0.F);
    for (int64_t i = 0; i < directions_ * shares_; ++i) {
      const int64_t share = i % shares_;
      std::vector<float> columns(panels_.columns() * units_);
      for (int64_t gate = 0; gate < op_.gates(); ++gate) {
        std::copy_n(from + ((i / shares_ * op_.gates() + gate) * units_ + share * own_) * units_,
                    units_of(share) * units_, columns.begin() + gate * own_ * units_);
      }
      panels_.pack(to + i * panels_.floats(), columns.data(), 1, units_);
    }
  }

  void set_state(float* state, const float* given) const {
    std::fill_n(state, state_floats(), 0.F);
    for (int64_t line = 0; given != nullptr && line < directions_ * batch_; ++line)
      std::copy_n(given + line * units_, units_, state + line * line_floats());
  }

  void give_state(const Arguments& arguments, size_t output, const float* state) const {
    for (int64_t line = 0; line < directions_ * batch_; ++line) {
      float* to = static_cast<float*>(arguments.outputs[output]) + line * units_;
      if (length_of(arguments, line % batch_) > 0) {
        std::copy_n(state + line * line_floats(), units_, to);
      } else {
        std::fill_n(to, units_, 0.F);
      }
    }
  }

  /// Copies a share's units, and fills the rest of `to` with zeros. `from` may be null.
  void load(float* to, const float* from, int64_t share) const {
    const int64_t count = from != nullptr ? units_of(share) : 0;
    std::fill(std::copy_n(shifted(from, share * own_), count, to), to + own_, 0.F);
  }

  /// For `rows` lines of one direction.
  void take_step(const Memory& memory, int64_t step, int64_t share, int64_t first_line, int64_t rows) const {
    const int64_t direction = first_line / batch_, first_row = first_line % batch_, width = panels_.columns();
    const int64_t time = op_.reverse || direction == 1 ? steps_ - 1 - step : step;
    const auto line_of = [&](int64_t r) { return (time * batch_ + first_row + r) * directions_ + direction; };
    const auto input = [&](int64_t r, int64_t gate) {
      return floats_of(memory.arguments, Recurrent::x) + (line_of(r) * op_.gates() + gate) * units_;
    };
    const bool is_gru = op_.kind == Recurrent::Kind::gru;
    const float* reset_bias = shifted(floats_of(memory.arguments, Recurrent::reset_bias), direction * units_);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t gate = 0; gate < op_.gates(); ++gate)
        load(memory.scratch + r * width + gate * own_, is_gru && gate == 2 ? reset_bias : input(r, gate),
             share);
    }
    const auto state = [&](int64_t which, int64_t r) {
      return memory.state + which * state_floats() + (first_line + r) * line_floats();
    };
    panels_.multiply({.c = memory.scratch,
                      .a = state(step % 2, 0),
                      .panel = memory.weights + (direction * shares_ + share) * panels_.floats(),
                      .rows = rows,
                      .c_stride = width,
                      .a_stride = line_floats(),
                      .addend = memory.scratch},
                     0, panels_.count());

    float* const spare = memory.scratch + most_rows * width;
    for (int64_t r = 0; r < rows; ++r) {
      const float* before = state(step % 2, r) + share * own_;
      float* after = state(1 - step % 2, r) + share * own_;
      float* y = static_cast<float*>(memory.arguments.outputs[0]) + line_of(r) * units_ + share * own_;
      if (time >= length_of(memory.arguments, first_row + r)) {
        std::copy_n(before, own_, after);
        std::fill_n(y, units_of(share), 0.F);
        continue;
      }
      if (is_gru) load(spare, input(r, 2), share);
      apply_gates(after, before, memory.scratch + r * width, is_gru ? spare : state(2, r) + share * own_);
      std::copy_n(after, units_of(share), y);
    }
  }

  /// `other` is an LSTM's cell, or the input of a GRU's third gate.
  void apply_gates(float* after, const float* before, float* gates, float* other) const {
    const auto apply = [&](Fn fn, float* out, const float* a, const float* b = nullptr, int64_t count = 1) {
      elements_.map(fn)(out, a, b != nullptr ? b : a, a, count * own_);
    };
    const auto gate = [&](int64_t i) { return gates + i * own_; };
    switch (op_.kind) {
      case Recurrent::Kind::tanh: return apply(Fn::tanh, after, gates);
      case Recurrent::Kind::relu: return apply(Fn::relu, after, gates);
      case Recurrent::Kind::gru:
        apply(Fn::sigmoid, gates, gates, nullptr, 2);
        apply(Fn::mul, gate(2), gate(2), gate(1));
        apply(Fn::add, other, other, gate(2));
        apply(Fn::tanh, other, other);
        apply(Fn::sub, after, before, other);
        apply(Fn::mul, after, after, gate(0));
        return apply(Fn::add, after, after, other);
      case Recurrent::Kind::lstm:
        apply(Fn::sigmoid, gates, gates, nullptr, 3);
        apply(Fn::tanh, gate(3), gate(3));
        apply(Fn::mul, gate(3), gate(3), gate(0));
        apply(Fn::mul, other, other, gate(2));
        apply(Fn::add, other, other, gate(3));
        apply(Fn::tanh, after, other);
        return apply(Fn::mul, after, after, gate(1));
    }
  }

  const ElementRoutines& elements_ = element_routines();
  Recurrent op_;
  int64_t steps_, batch_, directions_, units_;
  int threads_;
  /// The units are split into `shares_` of `own_` each, which is whole vectors.
  int64_t own_, shares_;
  Panels panels_;
  bool packed_;
};

const Recurrent& recurrent_of(const Problem& problem) {
  const auto* op = std::get_if<Recurrent>(&problem.op);
  if (op == nullptr) throw UserError("it takes only recurrent layers");
  return *op;
}

std::vector<Settings> recurrent_settings(const Problem& problem, const LayerKnobs& /*knobs*/,
                                         Depth /*depth*/) {
  const Shape& y = problem.outputs[0].shape;
  const int64_t gates = recurrent_of(problem).gates();
  const bool few_lines = y[1] * y[2] < 8 && y[1] * y[2] % 2 == 1;
  const int64_t weights = gates * y[3] * y[3];
  if (weights >= 16 * products_a_meeting || (few_lines && weights >= 2 * products_a_meeting))
    return {{{"by_units", 1}}, {}};
  return {{}, {{"by_units", 1}}};
}

KernelPointer make_recurrent(const Problem& problem, const Tactic& tactic, int threads) {
  check_setting_names(tactic, {"threaded", "by_units"});
  const Recurrent& op = recurrent_of(problem);
  Problem wanted = problem;
  for (std::optional<Operand>& input : wanted.inputs) {
    if (input) want_row_major(*input, is_float(input->type) ? DType::f32 : input->type);
  }
  for (Operand& output : wanted.outputs) want_row_major(output, DType::f32);
  return staged(problem, wanted,
                std::make_shared<RecurrentKernel>(op, wanted, checked_flag(tactic, "by_units"), threads),
                threads);
}

const char* recurrent_description(const Tactic& tactic) {
  return tactic.get("by_units") != 0 ? "step by step, with the units split among the threads"
                                     : "row by row, each through all its steps";
}

}  // namespace

const Algorithm recurrent_algorithm{"recurrent", recurrent_description, recurrent_settings, make_recurrent};

}  // namespace ridgeline::cpu
