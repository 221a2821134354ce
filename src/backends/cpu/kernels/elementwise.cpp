#include "backends/cpu/kernels/elementwise.h"

#include <algorithm>

#include "backends/cpu/kernels/copy.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

constexpr int64_t stack_bytes = 96 << 10;
constexpr int max_registers = 512;
constexpr size_t max_rank = 16;
/// A tile that transposes is about square, so that it uses whole cache lines in both directions.
constexpr int64_t transposing_columns = 32;
constexpr int64_t least_tile = 48;

/// `length` in the fewest parts of at most `limit`, made as even as multiples of `step` allow.
int64_t even_part(int64_t length, int64_t limit, int64_t step) {
  if (length <= limit) return length;
  return std::min(limit, round_up(ceil_div(length, ceil_div(length, limit)), step));
}

class PointwiseKernel final : public HostKernel {
 public:
  explicit PointwiseKernel(Elementwise elementwise) : elementwise_(std::move(elementwise)) {}

  void run(const Arguments& arguments) const override {
    elementwise_.run(arguments.inputs.data(), arguments.outputs.data(), arguments.fault);
  }

 private:
  Elementwise elementwise_;
};

class CopyKernel final : public HostKernel {
 public:
  CopyKernel(const Problem& problem, int threads) : copy_(*problem.inputs[0], problem.outputs[0], threads) {}

  void run(const Arguments& arguments) const override {
    copy_.run(arguments.inputs[0], arguments.outputs[0]);
  }

 private:
  Copy copy_;
};

}  // namespace

Elementwise::Elementwise(const Pointwise& op, const std::vector<Operand>& inputs,
                         const std::vector<Operand>& outputs, int64_t tile, int threads)
    : program_(op), input_count_(inputs.size()), threads_(threads) {
  if (program_.registers > max_registers) throw UserError("the program holds over {} values", max_registers);
  std::vector<Operand> operands = inputs;
  operands.insert(operands.end(), outputs.begin(), outputs.end());
  int64_t block = 0;
  for (const Operand& operand : operands) block = std::max(block, operand.layout.block);

  const Shape& whole = outputs[0].shape;
  Shape shape = whole;
  for (const Operand& operand : operands) {
    const Layout layout{broadcast_strides(operand.shape, operand.layout.strides, whole),
                        operand.layout.block};
    if (layout.block != 0 && (layout.block != block || operand.shape.size() != whole.size())) {
      throw UserError("the operands' channels are blocked in different ways");
    }
    walks_.push_back({operand.type, static_cast<int64_t>(size_of(operand.type)), layout.strides});
    if (block != 0) {
      SplitChannels split = split_channels(whole, layout, block);
      shape = std::move(split.shape);
      walks_.back().strides = std::move(split.strides);
    }
  }
  merge_dimensions(shape);
  if (shape_.size() > max_rank) throw UserError("it needs over {} nested loops", max_rank);
  const int64_t lane_bytes = program_.is_wide ? sizeof(int64_t) : sizeof(float);
  choose_tiles(std::min(tile, stack_bytes / (program_.registers * lane_bytes) / lanes * lanes));
  register_bytes_ = round_up(tile_rows_ * tile_columns_, lanes) * lane_bytes;
}

Elementwise Elementwise::copy(Operand from, Operand to, int threads) {
  if (from.type == to.type && size_of(from.type) == sizeof(int64_t)) from.type = to.type = DType::i64;
  const bool stores = from.type == to.type || (computes_in_f32(from.type) && computes_in_f32(to.type));
  const Pointwise op = stores ? Pointwise::copy(from.type) : Pointwise::cast(from.type, to.type);
  return {op, {from}, {to}, Schedule().tile, threads};
}

/// Nests the loops in the order of the first output's memory, and merges those that every operand allows.
void Elementwise::merge_dimensions(const Shape& shape) {
  std::vector<Shape> merged(walks_.size());
  for (const int64_t axis : dimension_order(shape, {walks_[input_count_].strides})) {
    if (shape[axis] == 1) continue;
    bool continues = !shape_.empty();
    for (size_t i = 0; continues && i < walks_.size(); ++i) {
      continues = merged[i].back() == walks_[i].strides[axis] * shape[axis];
    }
    if (!continues) shape_.push_back(1);
    shape_.back() *= shape[axis];
    for (size_t i = 0; i < walks_.size(); ++i) {
      if (continues) merged[i].pop_back();
      merged[i].push_back(walks_[i].strides[axis]);
    }
  }
  const size_t missing = shape_.size() < 2 ? 2 - shape_.size() : 0;
  shape_.insert(shape_.begin(), missing, 1);
  for (size_t i = 0; i < walks_.size(); ++i) {
    merged[i].insert(merged[i].begin(), missing, 0);
    walks_[i].strides = std::move(merged[i]);
  }
}

void Elementwise::choose_tiles(int64_t tile) {
  const auto make_rows = [&](ptrdiff_t axis) {
    const auto move_inward = [axis](Shape& values) {
      std::rotate(values.begin() + axis, values.begin() + axis + 1, values.end() - 1);
    };
    move_inward(shape_);
    for (Walk& walk : walks_) move_inward(walk.strides);
  };
  int64_t columns = tile;
  // If an operand's adjacent elements lie along an outer loop, the tiles' rows run along that one.
  for (const Walk& walk : walks_) {
    const auto adjacent = std::ranges::find(walk.strides, 1);
    if (std::abs(walk.strides.back()) <= 1 || adjacent == walk.strides.end()) continue;
    const auto axis = adjacent - walk.strides.begin();
    columns = std::min(tile, std::max(transposing_columns, tile / shape_[axis] / lanes * lanes));
    make_rows(axis);
    break;
  }
  // Two short loops would make tiles too small to pay for their start.
  if (shape_.back() * shape_[shape_.size() - 2] < least_tile) {
    const auto is_long = [&](int64_t size) { return size * shape_.back() >= least_tile; };
    const auto found = std::find_if(shape_.rbegin() + 1, shape_.rend(), is_long);
    if (found != shape_.rend()) make_rows(shape_.rend() - found - 1);
  }
  tile_columns_ = even_part(shape_.back(), columns, lanes);
  tile_rows_ =
      even_part(shape_[shape_.size() - 2], tile / tile_columns_, tile / tile_columns_ >= lanes ? lanes : 4);
}

void Elementwise::run(const void* const* inputs, void* const* outputs, int32_t* fault) const {
  int64_t tiles = ceil_div(shape_.back(), tile_columns_) * ceil_div(shape_[shape_.size() - 2], tile_rows_);
  for (size_t i = 0; i + 2 < shape_.size(); ++i) tiles *= shape_[i];
  parallel_ranges(threads_, tiles,
                  [&](int64_t begin, int64_t end, int) { run_tiles(inputs, outputs, fault, begin, end); });
}

void Elementwise::load(void* to, const void* from, const Walk& walk, int64_t rows, int64_t columns) const {
  const Tile tile = walk.tile(rows, columns);
  if (program_.held_wide(walk.type))
    return integer_routines().load(static_cast<int64_t*>(to), from, walk.type, tile);
  routines_->load(static_cast<float*>(to), from, walk.type, tile);
}

void Elementwise::run_tiles(const void* const* inputs, void* const* outputs, int32_t* fault, int64_t begin,
                            int64_t end) const {
  alignas(64) std::byte stack[stack_bytes];
  const auto own = [&](int index) -> void* { return stack + index * register_bytes_; };
  // Where each register's tile is now: its own memory, or an operand's.
  const void* values[max_registers];
  // What an input's register was last filled from. A broadcast input is often the same for the next tile.
  struct Source {
    const void* first;
    int64_t rows, columns;

    bool operator==(const Source&) const = default;
  } loaded[max_registers];
  for (int i = 0; i < program_.registers; ++i) {
    values[i] = own(i);
    loaded[i] = {};
  }
  for (const Program::Fill& fill : program_.fills) {
    const int64_t count = round_up(tile_rows_ * tile_columns_, lanes);
    if (fill.is_wide) {
      std::fill_n(static_cast<int64_t*>(own(fill.target)), count, fill.bits);
    } else {
      routines_->load(static_cast<float*>(own(fill.target)), &fill.real, DType::f32, {1, count, 0, 0});
    }
  }

  const size_t rank = shape_.size();
  const auto step_of = [&](size_t axis) {
    return axis + 1 == rank ? tile_columns_ : axis + 2 == rank ? tile_rows_ : 1;
  };
  int64_t corner[max_rank];
  int64_t rest = begin;
  for (size_t axis = rank; axis-- > 0;) {
    const int64_t steps = ceil_div(shape_[axis], step_of(axis));
    corner[axis] = rest % steps * step_of(axis);
    rest /= steps;
  }
  const auto at_corner = [&](auto* first, const Walk& walk) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < rank; ++axis) offset += corner[axis] * walk.strides[axis];
    return advanced(first, offset, walk.element_size);
  };

  for (int64_t index = begin; index < end; ++index) {
    const int64_t rows = std::min(tile_rows_, shape_[rank - 2] - corner[rank - 2]);
    const int64_t columns = std::min(tile_columns_, shape_[rank - 1] - corner[rank - 1]);
    const int64_t count = rows * columns;
    // Maps work on whole vectors. With several outputs, storing one may overwrite an input that is another.
    const bool may_share = program_.results.size() == 1 && (count % lanes == 0 || program_.steps.empty());
    const auto is_direct = [&](const Walk& walk) {
      return may_share && (walk.type == DType::f32 || walk.type == DType::f64) &&
             walk.tile(rows, columns).contiguous();
    };
    // If the result is computed last, and the output lies as a register would, it goes straight there.
    const Walk& first_output = walks_[input_count_];
    const bool ends_with_result = program_.steps.empty()
                                      ? program_.loads.size() == 1 && program_.fills.empty()
                                      : program_.steps.back().target == program_.results[0];
    void* direct =
        ends_with_result && is_direct(first_output) ? at_corner(outputs[0], first_output) : nullptr;

    for (const auto [input, target] : program_.loads) {
      const Walk& walk = walks_[input];
      const Source source{at_corner(inputs[input], walk), rows, columns};
      if (direct != nullptr && program_.steps.empty()) {
        load(direct, source.first, walk, rows, columns);
        continue;
      }
      values[target] = is_direct(walk) ? source.first : own(target);
      if (values[target] == source.first || loaded[target] == source) continue;
      loaded[target] = source;
      load(own(target), source.first, walk, rows, columns);
    }
    for (const Program::Step& step : program_.steps) {
      void* target = direct != nullptr && &step == &program_.steps.back() ? direct : own(step.target);
      if (step.quantises && fault != nullptr &&
          row_routines().has_nan(static_cast<const float*>(values[step.operands[0]]), count))
        report(fault);
      step.map(target, values[step.operands[0]], values[step.operands[1]], values[step.operands[2]], count);
    }
    for (size_t i = 0; direct == nullptr && i < program_.results.size(); ++i) {
      const Walk& walk = walks_[input_count_ + i];
      const void* result = values[program_.results[i]];
      void* first = at_corner(outputs[i], walk);
      if (program_.held_wide(walk.type)) {
        integer_routines().store(first, static_cast<const int64_t*>(result), walk.type,
                                 walk.tile(rows, columns));
      } else {
        routines_->store(first, static_cast<const float*>(result), walk.type, walk.tile(rows, columns));
      }
    }

    for (size_t axis = rank; axis-- > 0;) {
      corner[axis] += step_of(axis);
      if (corner[axis] < shape_[axis]) break;
      corner[axis] = 0;
    }
  }
}

KernelPointer make_kernel(const Pointwise& op, const Problem& problem, const Schedule& schedule) {
  if (op.program.size() == 1 && problem.inputs.size() == 1 && problem.outputs.size() == 1 &&
      op.program[0].fn == Fn::input) {
    // Copy has the usual tile, so another goes to Elementwise wherever it could matter.
    const Operand& from = *problem.inputs[0];
    if (size_of(from.type) == sizeof(int64_t) || element_count(problem.outputs[0].shape) <= schedule.tile ||
        schedule.tile == Schedule().tile)
      return std::make_shared<CopyKernel>(problem, schedule.threads);
  }
  std::vector<Operand> inputs;
  for (const std::optional<Operand>& input : problem.inputs) inputs.push_back(*input);
  return std::make_shared<PointwiseKernel>(
      Elementwise(op, inputs, problem.outputs, schedule.tile, schedule.threads));
}

}  // namespace ridgeline::cpu
