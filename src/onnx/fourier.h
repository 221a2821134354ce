#pragma once

#include "onnx/composer.h"

namespace ridgeline::importer {

/// Output k is the sum over n of input n times exp(-2 pi i n k / length), or with a plus if it is `inverse`.
struct Dft {
  int64_t length = 0;
  /// How many of the first outputs are wanted.
  int64_t outputs = 0;
  bool inverse = false;
};

/// The transform as f64 of shape parts,inputs,2,outputs. `parts` is 1 for real inputs and 2 for complex ones.
ValueId dft_matrix(Composer& c, const Dft& dft, int64_t parts, int64_t inputs);

/// From rows,parts,inputs to rows,2,outputs, in O(length log length) work. Inputs that are lacking are 0.
///
/// It is spelled as GEMMs by small DFT matrices with twiddle factors between them, so every device runs it
/// with the kernels that it has.
ValueId fft(Composer& c, ValueId x, const Dft& dft);

}  // namespace ridgeline::importer
