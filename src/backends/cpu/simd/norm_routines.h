#pragma once

#include "backends/cpu/kernels/epilogue.h"

// The inner loops of a group norm. See routines.h.

namespace ridgeline::cpu {

/// Dense rows, of which each element becomes activation((x - mean) * factor + bias + [residual]).
struct NormRows {
  float* out;
  const float* x;
  const float* residual;
  int64_t rows, columns;
  /// One for each column, or with `uniform` one for all.
  const float *means, *factors, *biases;
  bool uniform;
  Finish activation;
};

struct NormRoutines {
  /// The mean of each column of dense rows, and the sum of its squared distances from that.
  void (*column_moments)(float* means, float* squares, const float* x, int64_t rows, int64_t columns);
  void (*normalise)(const NormRows& rows);
};
const NormRoutines& norm_routines();

}  // namespace ridgeline::cpu
