// Det. A block eliminates one SIDE x SIDE matrix in `copies`, in double. Each thread finds the pivot for
// itself.

KERNEL {
  const idx area = SIDE * SIDE;
  f64* const matrix = copies + i64(blockIdx.x) * area;
  await_inputs();
  for (idx i = threadIdx.x; i < area; i += BLOCK) matrix[i] = widen(x[blockIdx.x * area + i]);
  f64 product = 1;
  for (idx column = 0; column < SIDE && product != 0; ++column) {
    __syncthreads();
    idx row = column;
    f64 pivot = matrix[column * SIDE + column];
    for (idx other = column + 1; other < SIDE; ++other) {
      const f64 value = matrix[other * SIDE + column];
      if (fabs(value) > fabs(pivot)) row = other, pivot = value;
    }
    product *= row == column ? pivot : -pivot;
    __syncthreads();
    for (idx i = column + threadIdx.x; i < SIDE && row != column; i += BLOCK) {
      const f64 value = matrix[row * SIDE + i];
      matrix[row * SIDE + i] = matrix[column * SIDE + i];
      matrix[column * SIDE + i] = value;
    }
    __syncthreads();
    const idx rest = SIDE - column - 1;
    for (idx i = threadIdx.x; i < rest * rest; i += BLOCK) {
      f64* const line = matrix + (column + 1 + i / rest) * SIDE;
      const idx place = column + 1 + i % rest;
      line[place] -= __dmul_rn(line[column] / pivot, matrix[column * SIDE + place]);
    }
  }
  if (threadIdx.x == 0) y[blockIdx.x] = convert<y_t>(product);
}
