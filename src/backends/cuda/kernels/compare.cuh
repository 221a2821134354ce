// Compares `*count` elements of a and b. Each block writes a Tally, which the host adds up.

struct Tally {
  f64 error_squared, reference_squared, worst_gap;
  i64 non_finite, worst;
};

KERNEL {
  Tally mine = {0, 0, -1, 0, 0};
  for (i64 i = i64(blockIdx.x) * BLOCK + threadIdx.x; i < *count; i += i64(gridDim.x) * BLOCK) {
    const auto x = widen(a[i]);
    const auto y = widen(b[i]);
    f64 gap = 0;
    if (isfinite(f64(x)) && isfinite(f64(y))) {
      // Subtracting first keeps integers past 2^53 apart.
      if constexpr (is_real<Wide<a_t>>)
        gap = fabs(f64(x) - f64(y));
      else
        gap = f64(x > y ? u64(x) - u64(y) : u64(y) - u64(x));
      mine.error_squared += gap * gap;
      mine.reference_squared += f64(y) * f64(y);
    } else if (x != y && (x == x || y == y)) {
      gap = infinity();
      ++mine.non_finite;
    }
    if (gap > mine.worst_gap) mine.worst_gap = gap, mine.worst = i;
  }

  __shared__ Tally all[BLOCK];
  all[threadIdx.x] = mine;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int i = 1; i < BLOCK; ++i) {
    mine.error_squared += all[i].error_squared;
    mine.reference_squared += all[i].reference_squared;
    mine.non_finite += all[i].non_finite;
    if (all[i].worst_gap > mine.worst_gap) mine.worst_gap = all[i].worst_gap, mine.worst = all[i].worst;
  }
  reinterpret_cast<Tally*>(tallies)[blockIdx.x] = mine;
}
