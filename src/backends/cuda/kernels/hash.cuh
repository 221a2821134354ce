// Each block hashes one piece of memory: the sum of its words, each scrambled together with its place.

struct Piece {
  const u8* first;
  u64 bytes;
};

DEVICE u64 scrambled(u64 word, u64 place) {
  word += (place + 1) * 0x9e3779b97f4a7c15ULL;
  word = (word ^ word >> 32) * 0xd6e8feb86659fd93ULL;
  word = (word ^ word >> 32) * 0xd6e8feb86659fd93ULL;
  return word ^ word >> 32;
}

KERNEL {
  const Piece piece = reinterpret_cast<const Piece*>(pieces)[blockIdx.x];
  const u32 packs = u64(piece.first) % 16 == 0 ? piece.bytes / 16 : 0;
  u64 sum = 0;
#pragma unroll 4
  for (u32 i = threadIdx.x; i < packs; i += BLOCK) {
    const Pack<u64, 2> pack = reinterpret_cast<const Pack<u64, 2>*>(piece.first)[i];
    sum += scrambled(pack.lane[0], 16 * i) + scrambled(pack.lane[1], 16 * i + 8);
  }
  for (u32 i = 16 * packs + threadIdx.x; i < piece.bytes; i += BLOCK) sum += scrambled(piece.first[i], i);

  const auto add = [](u64 a, u64 b) { return a + b; };
  __shared__ u64 of_warp[BLOCK / 32];
  sum = across_lanes<32>(sum, add);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = across_lanes<32>(threadIdx.x < BLOCK / 32 ? of_warp[threadIdx.x] : 0, add);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
