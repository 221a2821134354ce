#pragma once

#include "base/device_info.h"
#include "ops/evaluate.h"
#include "support/fills.h"
#include "tactics/problem.h"

namespace ridgeline::testing {

/// A row of the operator case table, in one precision.
struct KernelCase {
  std::string name;
  Problem problem;
  /// One for each input.
  std::vector<Fill> fills;
  /// The first output is the very memory of the first input.
  bool in_place = false;
  /// Nothing is computed that could round in two ways, so the outputs must equal the reference's.
  bool exact = false;
  /// Multiplies the error allowed to arithmetic, for inputs that are ill-conditioned on purpose.
  double conditioning = 1;
  /// The first output is inexact floats that were rounded to levels, so a few may fall on the next level.
  bool tips = false;
  /// Some of its sizes are marked as open. It runs under the default route, and without wgmma.
  bool open = false;

  OptionalTensors make_inputs() const;
};

/// Every row that a device with `info` can meet, in each of its precisions that makes a difference to the
/// row.
std::vector<KernelCase> kernel_cases(const DeviceInfo& info);

/// The layers of an encoder, a decoder, an image model and a detector, with sizes that follow these two open
/// ones. Both are at least 1, and the decoder's cache is empty at a length of 1.
std::vector<KernelCase> open_cases(Precision precision, int64_t batch, int64_t length);
/// `row` with all the sizes of its activations open, but the innermost of a matrix operator's.
KernelCase opened(KernelCase row);

/// An operand as the table writes it: row-major, aligned, random and of the precision's type, unless changed.
/// An output takes its shape, and by default its type, from the operator.
struct Slot {
  Slot as(DType type) const;
  Slot of(Fill fill) const;
  Slot constant() const;
  Slot channels_last() const;
  /// Some of the channels of an image that has `channels`, with the channels last.
  Slot within(int64_t channels) const;
  Slot blocked(int64_t block) const;
  /// Dense, with the dimensions nested in `order`, outermost first.
  Slot nested(const Shape& order) const;
  Slot strided(const Shape& strides) const;
  /// At an address that is a multiple only of the element's size.
  Slot misaligned() const;

  /// Nothing for an input that is left out.
  std::optional<Shape> shape;
  std::optional<DType> type;
  Fill fill = random_tensor;
  std::function<Layout(const Shape&)> layout = Layout::row_major;
  bool is_constant = false;
  bool is_aligned = true;
};

Slot in(Shape shape);
Slot out();
Slot absent();

/// Collects the rows for one precision.
class CaseTable {
 public:
  CaseTable(Precision precision, int64_t block)
      : precision(precision), real(storage_type(precision)), block(block) {}

  /// Outputs that are not listed are `out()`. The result is valid until the next call.
  KernelCase& add(const std::string& name, Op op, const std::vector<Slot>& inputs,
                  std::vector<Slot> outputs = {});
  /// Whether to add the rows that do not depend on the precision.
  bool once() const { return precision == Precision::fp32; }

  const Precision precision;
  const DType real;
  /// The device's channel block, or 0.
  const int64_t block;
  std::vector<KernelCase> cases;
};

void add_conv_cases(CaseTable& table);
/// The forms of the fused blocks that the CPU has, and those that a GPU has.
void add_block_cases(CaseTable& table);
void add_mean_cases(CaseTable& table);
void add_group_norm_cases(CaseTable& table);
void add_recurrent_cases(CaseTable& table);
/// Large transposes, long depthwise windows and large upsamplings, for which a GPU has kernels of their own.
void add_large_move_cases(CaseTable& table);
/// Layers that read and write some of an image's channels, which only a GPU has.
void add_gap_cases(CaseTable& table);
void add_matmul_cases(CaseTable& table);
void add_attention_cases(CaseTable& table);
/// Attention with shared heads, windows, caps and wide heads, and what a GPU fuses into it.
void add_window_cases(CaseTable& table, bool on_gpu);
/// Grouped and 3-D convolutions, and those whose patches are hard to cut.
void add_volume_cases(CaseTable& table);
/// Quantised layers whose weights have `weight_bits`, and what goes between them.
void add_quantised_cases(CaseTable& table, int64_t weight_bits);
/// PackedMatMuls of every kind, and of those that a GPU has.
void add_packed_cases(CaseTable& table);
void add_gpu_packed_cases(CaseTable& table);
/// Steps that bring such a layer's sums near 1.
Fill packed_steps(const PackedMatMul& op, int64_t depth);
void add_fp8_cases(CaseTable& table);
/// Products of more tiles than a GPU has multiprocessors, and in every form of window.
void add_tile_cases(CaseTable& table);
/// Layers on floats that write levels, which only a GPU has.
void add_level_cases(CaseTable& table, bool on_gpu);
void add_pointwise_cases(CaseTable& table);
/// Norm, Softmax, Reduce and CumSum.
void add_line_cases(CaseTable& table);
/// Pool, Resize, Concat, Pad, Gather, Scatter and Top.
void add_move_cases(CaseTable& table);
/// FusedLoops and FusedGemms, which only a GPU has: with fixed sizes, and with open ones at these values.
void add_fusion_cases(CaseTable& table);
void add_open_fusion_cases(CaseTable& table, int64_t batch, int64_t length);
/// FusedStems and GemmChains, which only a GPU has, in 16 bits or INT8.
void add_chain_cases(CaseTable& table);
/// Those that the random net of that seed has.
void add_random_fusion_cases(CaseTable& table, uint32_t seed);
/// Iota, NonZero, Suppress and Det.
void add_search_cases(CaseTable& table);

/// Two epilogues that no library has.
Pointwise mish();
Pointwise elu();

}  // namespace ridgeline::testing
