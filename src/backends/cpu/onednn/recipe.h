#pragma once

#include "backends/cpu/onednn/library.h"
#include "backends/cpu/staging.h"

namespace ridgeline::cpu {

/// How a problem is put to oneDNN. Each field is a tactic's setting of the same name.
struct Form {
  /// Copies the operands to and from the layout that oneDNN is best at.
  bool staged = false;
  /// Runs a 1x1 convolution as a matmul.
  bool matmul = false;
  /// Lets a matmul choose the layout of its constant weights. A convolution always does.
  bool packed = false;
  /// Copies a convolution's residual to the output and adds to that, which more of its kernels can do.
  bool preloaded = false;
};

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
};

/// These plan for the calling thread's ThreadScope. The problem's operands are f32, f16 or bf16.
Recipe conv_recipe(const Conv& op, const Problem& problem, Form form);
Recipe matmul_recipe(const MatMul& op, const Problem& problem, Form form);
/// Average pools only: oneDNN's maximum drops NaN.
Recipe pool_recipe(const Pool& op, const Problem& problem);
Recipe softmax_recipe(const Softmax& op, const Problem& problem);

/// The type that oneDNN computes `type` in: bf16 if the processor has it, else f32.
DType native_type(DType type);

/// The scratch memory that the implementation at which `recipe.desc` stands needs, without staging.
int64_t primitive_workspace(const Recipe& recipe);
/// Compiles that implementation, which was planned for `threads`, into a kernel for `recipe.wanted`.
KernelPointer make_primitive(const Recipe& recipe, int threads);

}  // namespace ridgeline::cpu
