#pragma once

#include <map>

#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {

/// `problem` is of a composite.
Types step_types_of(const Problem& problem);

/// Writes the code that computes elements of a composite's steps straight from its inputs (see
/// ops/fusions/fused_loop.h). Views, concatenations and gathers become arithmetic on coordinates, and what is
/// asked for twice at one position is computed once.
///
/// A *source* names an input or a step's result, as in Composite::Step.
class Inliner {
 public:
  /// `lanes` neighbours along `axis`, whose first has these coordinates and is a multiple of `lanes`.
  struct Position {
    std::vector<std::string> coordinates;
    size_t axis = 0;
    int64_t lanes = 1;
  };
  /// An array in the kernel with the elements at a position, or with one if they are all the same.
  struct Values {
    std::string name;
    bool uniform = false;

    std::string at(std::string_view lane) const { return text(name, "[", uniform ? "0" : lane, "]"); }
  };
  /// A step's result in memory.
  struct Stored {
    int64_t step;
    Slot slot;
    Operand operand;
  };
  /// A thread's share of a row. Unless `inside` holds, it repeats another's.
  struct Piece {
    Position position;
    std::string inside;
  };
  struct Code {
    /// Reads of constants, which may go before `await_inputs`.
    std::string early;
    /// After `hold_operands`, the reads that fill `held`, and how many words that needs.
    std::string held;
    int64_t words = 0;
    std::string main;
  };

  /// `problem` is of a composite. `source` gets kernels/inlined.cuh, and each operand that the code touches.
  Inliner(Source& source, const Problem& problem) : Inliner(source, problem, step_types_of(problem)) {}
  Inliner(Source& source, const Problem& problem, Types step_types);

  const Extents& sizes(int64_t source) const;
  DType type(int64_t source) const;

  /// The step is read from there, and not computed.
  void find_in_memory(const Stored& stored) { in_memory_.emplace(stored.step, stored); }
  /// Until the next `take`, the step has these values at whatever position is asked for.
  void find_in_registers(int64_t step, Values values) { in_registers_[step] = std::move(values); }
  /// Groups of `threads` work on each row, `vector` elements at a time. The code must have `place`, which is
  /// a thread's number within its group.
  void share_rows(int64_t threads, int64_t vector) { threads_ = threads, vector_ = vector; }
  /// Operands are read long before they are used, into an array of words that the code calls `held`. The
  /// first that is free until the next `take` is `first_word`.
  void hold_operands(int64_t first_word) { holds_ = true, code_.words = first_word; }

  /// Sets the coordinates along `axes`, outermost first, to those of element `index` of just these axes.
  void spread(std::string index, int64_t source, const Shape& axes, Position& position);
  /// This thread's pieces of a row, which has the axes from `first_axis` on. `row` has the others'
  /// coordinates.
  std::vector<Piece> pieces(int64_t source, size_t first_axis, const Position& row);

  Values value(int64_t source, Position position);
  /// The same, with an element for each lane.
  std::string array(int64_t source, const Position& position);
  /// Writes `values` to that position of `to`, if `condition` holds.
  void store(const Stored& to, const Position& position, std::string_view values, std::string_view condition);
  void emit(const auto&... parts) { append_text(scopes_.back().code, parts...); }

  /// The code so far. What follows shares no variables with it.
  Code take();

 private:
  struct Scope {
    std::string code;
    std::map<std::string, Values> known;
  };

  std::string fresh() { return text("v", names_++); }
  /// Declares the array for a result.
  Values declare(int64_t source, int64_t lanes);
  /// Emits a block that sets `to` from what `compute` gives within it.
  void emit_block(std::string_view head, const std::function<std::string()>& compute);
  /// An expression for a size or stride, which is one parameter however often `key` is asked for.
  std::string number(const std::string& key, Extent extent);
  std::string size_text(int64_t source, size_t axis);
  std::string access(std::string_view call, const std::string& pointer, Slot slot, const Operand& operand,
                     const Position& position, std::string_view values);
  Values load(const std::string& pointer, Slot slot, const Operand& operand, Position position);

  /// `operand` where it is broadcast to that position of `source`.
  Values broadcast(int64_t operand, int64_t source, const Position& position);
  /// For a step that does not keep neighbours side by side.
  Values lane_by_lane(int64_t source, const Position& position);

  // In inlined_steps.cpp.
  struct Call {
    int64_t source;
    const std::vector<int64_t>& inputs;
    const Position& position;
  };
  Values compute(int64_t source, const Position& position);
  Values compute(const Pointwise& op, const Call& call);
  Values compute(const Transpose& op, const Call& call);
  Values compute(const Slice& op, const Call& call);
  Values compute(const Expand& op, const Call& call);
  Values compute(const Reshape& op, const Call& call);
  Values compute(const Concat& op, const Call& call);
  Values compute(const Pad& op, const Call& call);
  Values compute(const Gather& op, const Call& call);
  Values compute(const Reduce& op, const Call& call);
  Values compute(const Norm& op, const Call& call);
  Values compute(const Softmax& op, const Call& call);
  /// What `find` gives for the row of a row-wise step. All threads of a group compute that together, and so
  /// outside every branch.
  Values of_row(const Call& call, size_t first_axis, const std::function<Values(const Position&)>& find);
  /// Combines `term` of each element `x` of the row by the function `combine`, into `total`.
  void combine_row(int64_t source, size_t first_axis, const Position& row, std::string_view total,
                   std::string_view combine, std::string_view term);

  Source& source_;
  const Problem& problem_;
  const Composite& op_;
  Types types_;
  std::vector<Extents> input_sizes_, step_sizes_;
  std::map<int64_t, Stored> in_memory_;
  std::map<int64_t, Values> in_registers_;
  /// The parameters so far.
  std::map<std::string, std::string> parameters_;
  int64_t threads_ = 1, vector_ = 1;
  bool holds_ = false;

  int64_t names_ = 0;
  Code code_;
  /// Reads that are started before all arithmetic, and how many registers those and the early ones take.
  std::string loads_;
  int64_t hoisted_ = 0, early_ = 0;
  std::vector<Scope> scopes_;
};

/// `code` on one line, as a macro needs it.
std::string on_one_line(std::string code);

}  // namespace ridgeline::cuda
