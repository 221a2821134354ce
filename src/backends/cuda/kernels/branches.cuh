// The branches of a fused GEMM (see ops/fusions/fused_gemm.h), for a thread that has a run of neighbouring
// sums in one row. jit/branches.cpp defines BRANCHES as an object of this type, for use within KERNEL.

template <class Read, class Write>
struct Branches {
  /// (row, column, held): starts reading the other operands into HELD_WORDS words.
  Read read;
  /// (row, column, sums, held): computes and stores the results.
  Write write;
};

template <class Read, class Write>
DEVICE Branches<Read, Write> branches_of(Read read, Write write) {
  return {read, write};
}
