// Copies to shared memory that a thread starts and later waits for, on any GPU.
#pragma once

#include <tile/shared.cuh>

/// Starts copying 4, 8 or 16 bytes, or zeros if not `valid`. What other threads will read again soon should
/// go THROUGH_L1.
template <int BYTES = 16, bool THROUGH_L1 = false>
DEVICE void copy_async(u32 to, const void* from, bool valid = true) {
  if constexpr (THROUGH_L1 || BYTES < 16) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(BYTES),
                 "r"(valid ? BYTES : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
  }
}

/// Closes a batch of this thread's copies.
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int STILL_PENDING>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(STILL_PENDING) : "memory");
}
DEVICE void await_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// THREADS threads start filling ROWS rows of a PaddedTile. `row_at` finds each of the first `rows`, which
/// have `bytes` each and are aligned to CHUNK bytes. The rest becomes zero.
template <int ROWS, int THREADS, int CHUNK = 16, class Tile, class RowAt>
DEVICE void copy_rows(Tile to, idx rows, int bytes, RowAt row_at) {
  constexpr int PIECES = Tile::WIDTH / CHUNK, ROUNDS = (ROWS * PIECES + THREADS - 1) / THREADS;
#pragma unroll(ROUNDS <= 8 ? ROUNDS : 4)
  for (int round = 0; round < ROUNDS; ++round) {
    const u32 piece = round * THREADS + threadIdx.x;
    const int row = piece / PIECES, byte = piece % PIECES * CHUNK;
    if (ROWS * PIECES % THREADS != 0 && row >= ROWS) continue;
    const bool valid = row < rows && byte < bytes;
    const u8* from = reinterpret_cast<const u8*>(row_at(valid ? row : 0)) + (valid ? byte : 0);
    if constexpr (CHUNK >= 4)
      copy_async<CHUNK>(to.at(row, byte), from, valid);
    else
      *in_shared<u16>(to.at(row, byte)) = valid ? *reinterpret_cast<const u16*>(from) : 0;
  }
}

/// It reads nothing for the program, so it may come before `await_inputs`.
DEVICE void prefetch_line(const void* place) { asm volatile("prefetch.global.L2 [%0];" ::"l"(place)); }
