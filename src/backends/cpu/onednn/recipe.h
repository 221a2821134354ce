#pragma once

#include "backends/cpu/onednn/form.h"
#include "backends/cpu/onednn/library.h"
#include "backends/cpu/staging.h"
#include "ops/activation.h"

namespace ridgeline::cpu {

/// A problem in oneDNN's terms.
struct Recipe {
  /// One of the problem's inputs as an argument of the primitive. DNNL_ARG_DST means that it is copied
  /// to the output first.
  struct Input {
    int argument;
    size_t index;
    /// How it is given. If the primitive has chosen another layout for its weights, they are reordered.
    MemoryDesc desc;
  };

  /// The problem with the types and layouts that the primitive sees.
  Problem wanted;
  /// At oneDNN's first implementation. Null if it has none, or the form does not apply.
  PrimitiveDesc desc;
  std::vector<Input> inputs;
  /// What the primitive leaves to a NanKeeper.
  Pointwise unfused;
};

/// These plan for the calling thread's ThreadScope. The problem is quantised, or its operands are f32, f16 or
/// bf16.
Recipe conv_recipe(const Conv& op, const Problem& problem, Form form);
Recipe matmul_recipe(const MatMul& op, const Problem& problem, Form form);
/// Average pools of floats, and max pools of 8-bit integers: oneDNN's maximum drops NaN.
Recipe pool_recipe(const Pool& op, const Problem& problem);
Recipe softmax_recipe(const Softmax& op, const Problem& problem);

/// The type in which oneDNN is given `type`. A float is bf16 if it is that and the processor has it, else
/// f32.
DType native_type(DType type);

inline bool is_quantised(const Problem& problem) {
  return quantised_of(problem.op) != nullptr && problem.input(Conv::scales) != nullptr;
}

/// What a Conv or MatMul does after its product.
struct Epilogue {
  const Pointwise& program;
  /// The shape of a vector that has a value for each channel, at the output's rank.
  Shape channels;
  /// The dimensions of the weights that count those channels, as bits.
  int weights_mask = 0;
  /// Null if there is none.
  MemoryDesc residual;
  bool preloaded = false;
};
/// Its attributes. It adds the inputs that they read to the recipe.
Attributes add_epilogue(Recipe& recipe, const Epilogue& epilogue);

/// The scratch memory that the implementation at which `recipe.desc` stands needs, without staging.
int64_t primitive_workspace(const Recipe& recipe);
/// Compiles that implementation, which was planned for `threads`, into a kernel for `recipe.wanted`.
KernelPointer make_primitive(const Recipe& recipe, int threads);

}  // namespace ridgeline::cpu
