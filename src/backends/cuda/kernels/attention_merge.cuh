// Merges the parts of attention whose keys were split. A thread makes one output.

#include <attention.cuh>

KERNEL {
  const Layer layer{PARAMETERS};
  const uidx index = uidx(blockIdx.x) * BLOCK + threadIdx.x, number = index / E;
  const Row row{idx(number / S / H), idx(number / S % H), idx(number % S)};
  await_inputs();
  if (row.batch >= B) return;
  const Merged all = Merged::of<SPLIT>([&](int part) { return layer.part_of(row, part); }, index % E);
  layer.finish(row, index % E, all.sum, all.total);
}
