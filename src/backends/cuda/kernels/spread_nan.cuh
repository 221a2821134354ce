// One block, which nearly always finds that no quantiser has met a NaN.
// Given: FILL_ALL, which calls `fill` for each output, and LAST, whether no other launch reads the flag.

DEVICE void fill(u16* first, idx count) {
  for (idx i = threadIdx.x; i < count; i += BLOCK) first[i] = 0xffff;  // a NaN in every float type
}

KERNEL {
  await_inputs();
  if (*met_nan == 0) return;
  FILL_ALL;
  __syncthreads();
  if (LAST && threadIdx.x == 0) *met_nan = 0;
}
