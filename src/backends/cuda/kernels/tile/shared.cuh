// Matrices in shared memory.
#pragma once

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// Rows of SPAN bytes, whose pieces of 16 bytes trade places so that any eight rows cover all banks. The
/// tensor memory accelerator writes this form, and wgmma reads it. The pattern follows the address, so a tile
/// may start at any row of a buffer that is aligned to 1,024 bytes.
template <int SPAN>
struct SwizzledTile {
  u32 address;

  DEVICE SwizzledTile from_row(int row) const { return {address + row * SPAN}; }
  /// For a tile that starts at a multiple of eight rows.
  DEVICE u32 at(int row, int byte) const {
    return address + row * SPAN + (byte ^ row / (128 / SPAN) % (SPAN / 16) * 16);
  }
};

/// Rows of at least BYTES, which 16 bytes of padding spread over all banks.
template <int BYTES>
struct PaddedTile {
  /// Tensor cores take 32 bytes of a row at a time.
  static constexpr int WIDTH = (BYTES + 31) / 32 * 32, PITCH = WIDTH + 16;
  u32 address;

  DEVICE PaddedTile from_row(int row) const { return {address + row * PITCH}; }
  DEVICE u32 at(int row, int byte) const { return address + row * PITCH + byte; }
};

/// What lies at an address in shared memory.
template <class T>
DEVICE T* in_shared(u32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}
