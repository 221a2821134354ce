// Attention for few queries, as in decoding. Vectors run along a head, so none is wasted on absent queries,
// and a query's scores are all held at once.

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {
namespace {

/// All operands are f32, and all but the mask have stride 1 in their last dimension.
class QueryKernel final : public HostKernel {
 public:
  QueryKernel(const Attention& op, const Problem& problem, int threads)
      : op_(op),
        shape_(problem.outputs[0].shape),
        keys_(problem.input(Attention::k)->shape[2]),
        depth_(problem.input(Attention::k)->shape[3]),
        group_(shape_[1] / std::max<int64_t>(problem.input(Attention::k)->shape[1], 1)),
        q_(problem.input(Attention::q)->layout.strides),
        k_(problem.input(Attention::k)->layout.strides),
        v_(problem.input(Attention::v)->layout.strides),
        out_(problem.outputs[0].layout.strides),
        threads_(threads) {
    if (const Operand* mask = problem.input(Attention::mask)) {
      mask_batches_ = mask->shape.size() == 4 ? mask->shape[0] : 1;
      mask_ =
          broadcast_strides(mask->shape, mask->layout.strides, {mask_batches_, shape_[1], shape_[2], keys_});
    }
  }

  int64_t workspace_bytes() const override { return threads_ * scratch_bytes(); }

  void run(const Arguments& arguments) const override {
    parallel_ranges(threads_, shape_[0] * shape_[1] * shape_[2], [&](int64_t begin, int64_t end, int thread) {
      auto* value_offsets = static_cast<int64_t*>(advanced(arguments.workspace, thread, scratch_bytes()));
      for (int64_t key = 0; key < keys_; ++key) value_offsets[key] = key * v_[2];
      auto* scores = reinterpret_cast<float*>(value_offsets + round_up(keys_, lanes));
      for (int64_t task = begin; task < end; ++task)
        attend(arguments, task / shape_[2] / shape_[1], task / shape_[2] % shape_[1], task % shape_[2],
               scores, value_offsets);
    });
  }

 private:
  int64_t scratch_bytes() const { return round_up(keys_, lanes) * int64_t{sizeof(int64_t) + sizeof(float)}; }

  void attend(const Arguments& arguments, int64_t batch, int64_t head, int64_t query, float* scores,
              const int64_t* value_offsets) const {
    const auto offset = [&](const Shape& strides, int64_t row) {
      return batch * strides[0] + head * strides[1] + row * strides[2];
    };
    const auto input = [&](size_t index, const Shape& strides, int64_t row) {
      return static_cast<const float*>(arguments.inputs[index]) + offset(strides, row);
    };
    const auto [begin, end] = op_.keys_seen(query, shape_[2], keys_);
    const int64_t visible = end - begin;
    const auto shared = [&](size_t index, const Shape& strides) {
      return input(index, strides, begin) + (head / group_ - head) * strides[1];
    };
    rows_.dots(scores, input(Attention::q, q_, query), shared(Attention::k, k_), {visible, depth_, k_[2]},
               static_cast<float>(op_.scale));
    if (!mask_.empty()) {
      const float* mask = input(Attention::mask, mask_, query) + (batch % mask_batches_ - batch) * mask_[0];
      for (int64_t key = 0; key < visible; ++key) {
        const float term = mask[(begin + key) * mask_[3]];
        scores[key] = op_.selects && term <= Attention::replacing ? term : scores[key] + term;
      }
    }
    float* out = static_cast<float*>(arguments.outputs[0]) + offset(out_, query);
    if (visible == 0 || (op_.zero_masked_rows && rows_.fold_row(Fold::max, scores, visible) == -INFINITY)) {
      std::fill_n(out, shape_[3], 0.F);
      return;
    }
    rows_.softmax(scores, scores, visible, false);
    rows_.blend(out, shared(Attention::v, v_), value_offsets, scores, visible, shape_[3]);
  }

  const RowRoutines& rows_ = row_routines();
  Attention op_;
  Shape shape_;
  int64_t keys_, depth_;
  /// The heads that share their keys.
  int64_t group_;
  /// Strides.
  Shape q_, k_, v_, out_, mask_;
  int64_t mask_batches_ = 1;
  int threads_;
};

}  // namespace

KernelPointer make_attention_by_query(const Attention& op, const Problem& problem, int threads) {
  Problem wanted = problem;
  const auto want_rows = [](Operand& operand) {
    if (operand.type != DType::f32 || operand.layout.strides.back() != 1) want_row_major(operand, DType::f32);
  };
  for (const size_t i : {Attention::q, Attention::k, Attention::v}) want_rows(*wanted.inputs[i]);
  want_rows(wanted.outputs[0]);
  if (const Operand* mask = problem.input(Attention::mask); mask != nullptr && mask->type != DType::f32)
    want_row_major(*wanted.inputs[Attention::mask], DType::f32);
  return staged(problem, wanted, std::make_shared<QueryKernel>(op, wanted, threads), threads);
}

}  // namespace ridgeline::cpu
