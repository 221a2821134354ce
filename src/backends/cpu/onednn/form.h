#pragma once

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

}  // namespace ridgeline::cpu
