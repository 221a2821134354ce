// Iota, NonZero and Det. Each has one source for all sizes.

#include "backends/cuda/jit/source.h"
#include "backends/cuda/jit/stages.h"

namespace ridgeline::cuda {
namespace {

constexpr int64_t block = 256;

}  // namespace

Stage stage_of(const Iota& op, const Request& request) {
  Source source(request.problem, request.tactic, request.target);
  source.bind_output("y");
  source.number("START", op.start, "i64");
  const int64_t count = request.output().shape[0];
  source.number("COUNT", count);
  return source.finish(
      "KERNEL {\nconst idx i = idx(blockIdx.x) * BLOCK + threadIdx.x;\nawait_inputs();\n"
      "if (i < COUNT) y[i] = START + i;\n}\n",
      ceil_div(count, block), block);
}

Recipe recipe_of(const NonZero& /*op*/, const Request& request) {
  constexpr int64_t rounds = 16;
  const Shape& shape = request.input().shape;
  const int64_t chunks = ceil_div(shape[1], rounds * block);
  Recipe recipe{.workspace_bytes = chunks > 1 ? shape[0] * chunks * 4 : 0};
  for (const bool writes : {false, true}) {
    const bool needed = writes || chunks > 1;
    if (!needed && request.tactic.get("any_size") == 0) continue;
    Source source(request.problem, request.tactic, request.target);
    source.bind_input("x", 0);
    source.bind("totals", Slot::workspace(), DType::i32);
    if (writes) source.bind_output("y", NonZero::places);
    if (writes) source.bind_output("counts", NonZero::counts);
    source.number("LENGTH", shape[1]);
    source.number("CHUNKS", chunks);
    source.constant("ROUNDS", rounds);
    recipe.stages.push_back(source.finish(kernel_file("non_zero"), needed ? shape[0] * chunks : 0, block));
  }
  return recipe;
}

Recipe recipe_of(const Det& /*op*/, const Request& request) {
  const Operand& x = request.input();
  const Extent side = size_at(x, x.shape.size() - 1);
  Source source(request.problem, request.tactic, request.target);
  source.bind_input("x", 0);
  source.bind_output("y");
  source.bind("copies", Slot::workspace(), DType::f64);
  source.number("SIDE", side.value);
  const int64_t threads = side.open || side.value > 8 ? block : 32;
  return {.stages = {source.finish(kernel_file("det"), element_count(request.output().shape), threads)},
          .workspace_bytes = element_count(x.shape) * 8};
}

}  // namespace ridgeline::cuda
