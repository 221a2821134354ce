// Where the sums of a GEMM on tensor cores go: through the epilogue to y, or through a fused GEMM's branches.
// ENDING makes the object that does so, wherever the kernel's parameters are in scope. It has
//
//     HOLDS, Held                       whether it reads other operands for a run, and their registers
//     INTERLEAVES                       whether reads for later runs may stand between the writes
//     read(held, at)                    starts reading them, long before they are needed
//     write(epilogue, sums, held, at)   finishes and stores the run, from its RowSums

#if !HAS_row_steps
constexpr const f32* row_steps = nullptr;
#define HAS_row_steps 0
#endif

/// A run of sums as floats. If each row of x has a step of its own, they are multiplied by theirs.
struct RowSums {
  f32 values[V];

  DEVICE RowSums(const sum_t* sums, f32 row_step) {
    UNROLL for (int i = 0; i < V; ++i) values[i] = HAS_row_steps ? f32(sums[i]) * row_step : f32(sums[i]);
  }
};

/// V neighbouring sums, `down` rows and `across` columns from a thread's first. Kept apart, those two become
/// the constant offsets of loads and stores.
struct Run {
  idx row, column, down, across;
};

#ifdef BRANCHES

template <class Branches>
struct BranchEnding {
  // Among branches the compiler cannot tell which reads have arrived, so each write would wait for the
  // latest.
  static constexpr bool HOLDS = true, INTERLEAVES = false;
  using Held = u32[HELD_WORDS];
  Branches branches;

  DEVICE void read(Held& held, Run at) const { branches.read(at.row + at.down, at.column + at.across, held); }
  DEVICE void write(const Epilogue<V>& epilogue, RowSums sums, const Held& held, Run at) const {
    UNROLL for (int i = 0; i < V; ++i) {
      if (HAS_scales) sums.values[i] *= epilogue.scales[i];
      if (HAS_bias) sums.values[i] += epilogue.bias[i];
    }
    branches.write(at.row + at.down, at.column + at.across, sums.values, held);
  }
};

template <class Branches>
DEVICE BranchEnding<Branches> ending_of(Branches branches) {
  return {branches};
}
#define ENDING ending_of(BRANCHES)

#else

struct PlainEnding {
  static constexpr bool HOLDS = HAS_residual, INTERLEAVES = true;
  using Held = Residual<V>;
  const residual_t* residual;
  y_t* y;
  i32* fault;

  template <class T>
  static DEVICE T* place(T* tensor, idx stride, Run at) {
    return tensor + (at.row * stride + at.column) + (at.down * stride + at.across);
  }
  DEVICE void read(Held& held, Run at) const { held.read(place(residual, GROUPS * N, at)); }
  DEVICE void write(const Epilogue<V>& epilogue, const RowSums& sums, const Held& held, Run at) const {
    epilogue.finish(sums.values, held, place(y, Y_STRIDE, at), fault);
  }
};
#define ENDING (PlainEnding{residual, y, fault})

#endif
