// Where the sums of a GEMM on tensor cores go: through the epilogue to y, or through a fused GEMM's branches.
// ENDING makes the object that does so, wherever the kernel's parameters are in scope. It has
//
//     HOLDS, Held                       whether it reads other operands for a run, and the registers for
//     those INTERLEAVES                       whether reads for later runs may stand between the writes
//     read(held, at)                    starts reading them, long before they are needed
//     write(epilogue, sums, held, at)   finishes and stores the run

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
  DEVICE void write(const Epilogue<V>& epilogue, const f32* sums, const Held& held, Run at) const {
    f32 biased[V];
    UNROLL for (int i = 0; i < V; ++i) biased[i] = HAS_bias ? sums[i] + epilogue.bias[i] : sums[i];
    branches.write(at.row + at.down, at.column + at.across, biased, held);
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
  DEVICE void write(const Epilogue<V>& epilogue, const sum_t* sums, const Held& held, Run at) const {
    epilogue.finish(sums, held, place(y, Y_STRIDE, at), fault);
  }
};
#define ENDING (PlainEnding{residual, y, fault})

#endif
