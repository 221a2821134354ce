#include "backends/cuda/jit/packed.h"

#include <algorithm>

#include "backends/cuda/jit/element_loop.h"
#include "backends/cuda/jit/settings.h"

namespace ridgeline::cuda {
namespace {

int64_t depth_of(const Problem& bare) { return bare.inputs[PackedMatMul::a]->shape.back(); }

}  // namespace

bool is_packed_for_gpu(const Problem& bare) {
  const auto* op = std::get_if<PackedMatMul>(&bare.op);
  if (op == nullptr || packed_run(bare, 8) != 8) return false;
  for (const size_t index : {PackedMatMul::levels, PackedMatMul::steps, PackedMatMul::zeros}) {
    const Operand* weights = bare.input(index);
    if (weights != nullptr && (!weights->constant || weights->alignment != 16)) return false;
  }
  const Operand& a = *bare.inputs[PackedMatMul::a];
  return op->rounding == PackedMatMul::Rounding::none ||
         (op->rounding == PackedMatMul::Rounding::row && op->bits == 8 && op->group >= depth_of(bare) &&
          bare.input(PackedMatMul::zeros) == nullptr && is_row_major(a.shape, a.layout));
}

DType rounded_type(const Problem& problem) {
  return problem.inputs[PackedMatMul::levels]->type == DType::f8 ? DType::f8 : DType::i8;
}

int64_t packed_run(const Problem& bare, int64_t limit) {
  return vector_within(vector_within(limit, depth_of(bare)),
                       std::min(std::get<PackedMatMul>(bare.op).group, depth_of(bare)));
}

void bind_packed_weights(Source& source, const Problem& bare) {
  const auto& op = std::get<PackedMatMul>(bare.op);
  source.bind_input("levels", PackedMatMul::levels);
  source.bind_input("steps", PackedMatMul::steps);
  source.bind_input("zeros", PackedMatMul::zeros);
  source.constant("BITS", op.bits);
  source.constant("GROUP", op.group);
  source.constant("ROW_BYTES", bare.inputs[PackedMatMul::levels]->shape[1]);
  source.constant("ROW_STEPS", bare.inputs[PackedMatMul::steps]->shape[1]);
  source.append(kernel_file("packed"));
}

Stage plain_packed_stage(const Request& request, Slot output) {
  const Problem& bare = request.problem;
  if (!is_packed_for_gpu(bare)) refuse(request.tactic, packed_needs);
  Tactic tactic = request.tactic;
  tactic.settings["vector"] = 1, tactic.settings["block"] = 128;
  Source source(bare, tactic, request.target);
  ElementLoop loop(source, request.output(), tactic);
  const Operand& a = request.input(PackedMatMul::a);
  const bool rounds = rounds_input(bare.op);
  source.bind("a", Slot::input(PackedMatMul::a), rounds ? rounded_type(bare) : a.type);
  bind_packed_weights(source, bare);
  source.epilogue();

  std::vector<std::string> in_a = loop.coordinates();
  const std::string column = std::exchange(in_a.back(), "k + i");
  const std::string offset = source.offset(strides_of(a), in_a);
  std::string body = text("r[0] = 0;\nfor (idx k = 0; k < ", depth_of(bare), "; k += 8) {\nf32 values[8];\n",
                          "UNROLL for (int i = 0; i < 8; ++i) values[i] = widen(a[", offset, "]);\n",
                          "PackedRun<8> run;\nrun.read(PACKED_MATRIX, ", column,
                          ", k);\nr[0] = run.add_products(r[0], values);\n}\n");
  if (rounds) {
    source.bind("row_steps", row_steps_slot, DType::f32);
    append_text(body, "{\nconst idx k = 0, i = 0;\nr[0] *= row_steps[", offset, " / ", depth_of(bare),
                "];\n}\n");
  }
  for (const auto& [name, index] :
       {std::pair("bias", PackedMatMul::bias), {"residual", PackedMatMul::residual}}) {
    if (bare.input(index) == nullptr) continue;
    source.bind_input(name, index);
    append_text(body, "r[0] += widen(", name, "[",
                loop.offset(strides_of(request.input(index), loop.sizes())), "]);\n");
  }
  Stage stage = loop.finish(body += "r[0] = activate(r[0]);\n", request.output());
  for (Slot& slot : stage.parameters) {
    if (slot.kind == Slot::Kind::output) slot = output;
  }
  return stage;
}

}  // namespace ridgeline::cuda
