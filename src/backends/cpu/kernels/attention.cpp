// Fused attention, with a running softmax over blocks of keys.
//
// All of a task's matrices are held transposed, with a column for each query. Vectors then run across
// queries, so the softmax needs no sum across lanes, and neither k nor v has to be transposed.

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/program.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// An operand of rank 4.
struct Heads {
  DType type = DType::f32;
  int64_t element_size = 0;
  Shape strides;

  Heads() = default;
  Heads(const Operand& operand, const Shape& shape)
      : type(operand.type),
        element_size(static_cast<int64_t>(size_of(type))),
        strides(broadcast_strides(operand.shape, operand.layout.strides, shape)) {}
  explicit Heads(const Operand& operand) : Heads(operand, operand.shape) {}

  auto* at(auto* first, int64_t batch, int64_t head, int64_t row, int64_t column = 0) const {
    return advanced(first, batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3],
                    element_size);
  }
};

/// A block of k or v as floats.
struct Matrix {
  const float* first;
  int64_t row_stride, column_stride;
};

Pointwise capping(double cap) {
  Pointwise op;
  const int64_t score = op.input(0, DType::f32), limit = op.constant(cap, DType::f32);
  op.results = {op.call(Fn::mul, {op.call(Fn::tanh, {op.call(Fn::div, {score, limit})}), limit})};
  return op;
}

class AttentionKernel final : public HostKernel {
 public:
  AttentionKernel(const Attention& op, const Problem& problem, const Schedule& schedule)
      : op_(op),
        q_(*problem.input(Attention::q)),
        k_(*problem.input(Attention::k)),
        v_(*problem.input(Attention::v)),
        out_(problem.outputs[0]),
        batches_(problem.outputs[0].shape[0]),
        heads_(problem.outputs[0].shape[1]),
        queries_(problem.outputs[0].shape[2]),
        keys_(problem.input(Attention::k)->shape[2]),
        depth_(problem.input(Attention::k)->shape[3]),
        width_(problem.outputs[0].shape[3]),
        query_block_(std::min(schedule.queries, round_up(queries_, lanes))),
        key_block_(std::min(schedule.keys, keys_)),
        group_(heads_ / std::max<int64_t>(problem.input(Attention::k)->shape[1], 1)),
        threads_(schedule.threads) {
    if (op.cap > 0) capping_.emplace(capping(op.cap));
    if (const Operand* mask = problem.input(Attention::mask)) {
      mask_batches_ = mask->shape.size() == 4 ? mask->shape[0] : 1;
      mask_ = {*mask, {mask_batches_, heads_, queries_, keys_}};
    }
  }

  int64_t workspace_bytes() const override { return threads_ * scratch_floats() * int64_t{sizeof(float)}; }

  void run(const Arguments& arguments) const override {
    const int64_t blocks = ceil_div(queries_, query_block_);
    parallel_ranges(threads_, batches_ * heads_ * blocks, [&](int64_t begin, int64_t end, int thread) {
      float* scratch = static_cast<float*>(arguments.workspace) + thread * scratch_floats();
      for (int64_t task = begin; task < end; ++task) {
        // Early and late blocks alternate, since under a causal mask the late ones see more keys.
        const int64_t turn = task % blocks;
        const int64_t block = turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2;
        attend(arguments, task / blocks / heads_, task / blocks % heads_, block * query_block_, scratch);
      }
    });
  }

 private:
  /// If not, the scores are summed on top of it.
  bool keeps_mask_apart() const { return op_.selects || capping_; }

  std::pair<int64_t, int64_t> seen(int64_t query) const { return op_.keys_seen(query, queries_, keys_); }

  /// `scores` has a row for each of `keys`.
  void hide_outside_window(float* scores, int64_t first_query, int64_t columns, int64_t first_key,
                           int64_t keys) const {
    if (seen(first_query + columns - 1).first <= first_key && seen(first_query).second >= first_key + keys)
      return;
    const int64_t first_place = first_query + (op_.from_end ? keys_ - queries_ : 0);
    for (int64_t key = 0; key < keys; ++key) {
      const int64_t own = first_key + key - first_place;
      const int64_t begin = std::clamp<int64_t>(own - op_.farthest_ahead(), 0, columns);
      const int64_t end = std::clamp(own + op_.behind + 1, begin, columns);
      std::fill_n(scores + key * columns, begin, -infinity);
      std::fill_n(scores + key * columns + end, columns - end, -infinity);
    }
  }

  int64_t spare_floats() const {
    return std::max(std::max(query_block_, key_block_) * std::max(depth_, width_), query_block_ * key_block_);
  }
  int64_t scratch_floats() const {
    return round_up(
        query_block_ * (depth_ + (keeps_mask_apart() ? 2 : 1) * key_block_ + width_ + 2) + spare_floats(),
        lanes);
  }

  /// Loads `tile` into dense rows of `columns` floats, with zeros after its own columns.
  void load_padded(float* to, const void* from, DType type, const Tile& tile, int64_t columns,
                   float* spare) const {
    if (tile.columns == columns) return elements_.load(to, from, type, tile);
    elements_.load(spare, from, type, tile);
    std::fill_n(to, tile.rows * columns, 0.F);
    elements_.store(to, spare, DType::f32, {tile.rows, tile.columns, columns, 1});
  }

  /// A block that is walked down its columns is copied, since rows that lie far apart share cache sets.
  Matrix as_floats(const Heads& operand, const void* first, int64_t rows, int64_t columns, bool by_rows,
                   float* spare) const {
    const Tile tile{rows, columns, operand.strides[2], operand.strides[3]};
    if (operand.type == DType::f32 && (by_rows || tile.contiguous()))
      return {static_cast<const float*>(first), tile.row_stride, tile.column_stride};
    elements_.load(spare, first, operand.type, tile);
    return {spare, columns, 1};
  }

  void attend(const Arguments& arguments, int64_t batch, int64_t head, int64_t first_query,
              float* scratch) const {
    const int64_t queries = std::min(query_block_, queries_ - first_query);
    const int64_t columns = round_up(queries, lanes);
    float* q = scratch;
    float* scores = q + depth_ * columns;
    float* mask = keeps_mask_apart() ? scores + key_block_ * columns : scores;
    float* weighted = mask + key_block_ * columns;
    float* total = weighted + width_ * columns;
    float* largest = total + columns;
    float* spare = largest + columns;

    load_padded(q, q_.at(arguments.inputs[Attention::q], batch, head, first_query), q_.type,
                {depth_, queries, q_.strides[3], q_.strides[2]}, columns, spare);
    std::fill_n(largest, columns, static_cast<float>(op_.scale));
    matrices_.scale_columns(q, largest, depth_, columns);
    std::fill_n(weighted, width_ * columns, 0.F);
    std::fill_n(total, columns, 0.F);
    std::fill_n(largest, columns, -infinity);

    const int64_t end = seen(first_query + queries - 1).second;
    for (int64_t first_key = seen(first_query).first; first_key < end; first_key += key_block_) {
      const int64_t keys = std::min(key_block_, end - first_key);
      const bool masked = !mask_.strides.empty();
      if (masked) {
        load_padded(
            mask,
            mask_.at(arguments.inputs[Attention::mask], batch % mask_batches_, head, first_query, first_key),
            mask_.type, {keys, queries, mask_.strides[3], mask_.strides[2]}, columns, spare);
      }
      const Matrix k = as_floats(k_, k_.at(arguments.inputs[Attention::k], batch, head / group_, first_key),
                                 keys, depth_, true, spare);
      matrices_.multiply({scores, k.first, q, keys, columns, depth_, columns, k.row_stride, k.column_stride,
                          columns, masked && !keeps_mask_apart()});
      if (capping_) run_on_rows(*capping_, scores, keys, columns, columns);
      if (masked && keeps_mask_apart())
        matrices_.select(scores, mask, keys * columns, op_.selects ? Attention::replacing : -infinity);
      hide_outside_window(scores, first_query, columns, first_key, keys);
      matrices_.absorb({scores, weighted, largest, total, keys, width_, columns});
      const Matrix v = as_floats(v_, v_.at(arguments.inputs[Attention::v], batch, head / group_, first_key),
                                 keys, width_, false, spare);
      matrices_.multiply({weighted, v.first, scores, width_, columns, keys, columns, v.column_stride,
                          v.row_stride, columns, true});
    }

    for (int64_t i = 0; i < columns; ++i) {
      const auto [from, to] = seen(first_query + i);
      total[i] = total[i] == 0 && (op_.zero_masked_rows || from == to) ? 0 : 1 / total[i];
    }
    matrices_.scale_columns(weighted, total, width_, columns);
    elements_.load(spare, weighted, DType::f32, {queries, width_, 1, columns});
    elements_.store(out_.at(arguments.outputs[0], batch, head, first_query), spare, out_.type,
                    {queries, width_, out_.strides[2], out_.strides[3]});
  }

  const ElementRoutines& elements_ = element_routines();
  const MatrixRoutines& matrices_ = matrix_routines();
  Attention op_;
  Heads q_, k_, v_, out_, mask_;
  int64_t batches_, heads_, queries_, keys_;
  /// The last dimensions of k and of v.
  int64_t depth_, width_;
  int64_t query_block_, key_block_;
  /// The heads that share their keys.
  int64_t group_;
  int threads_;
  int64_t mask_batches_ = 1;
  std::optional<Program> capping_;
};

}  // namespace

KernelPointer make_kernel(const Attention& op, const Problem& problem, const Schedule& schedule) {
  require_floats(problem);
  if (const Operand* mask = problem.input(Attention::mask); mask != nullptr && mask->shape.size() > 4)
    throw UserError("its mask has the keys as a grid");
  if (schedule.by_query && op.cap == 0) return make_attention_by_query(op, problem, schedule.threads);
  return std::make_shared<AttentionKernel>(op, problem, schedule);
}

}  // namespace ridgeline::cpu
