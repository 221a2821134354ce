// A convolution as a GEMM (see Product in jit/product.h). Row m of the left matrix is the window of output
// pixel m, and a matmul is one row of pixels with a window of one tap. Each of the GROUPS has C channels of x
// and N of y.

constexpr int TAPS = KD * KH * KW;
/// The tiles across one group's outputs, and across all.
constexpr idx N_TILES = (N + TILE_N - 1) / TILE_N, COLUMN_TILES = GROUPS * N_TILES;

struct Place {
  idx x, y, z;
};

/// Where a tap lies in its window.
DEVICE Place place_of_tap(uidx tap) {
  return {KW == 1 ? 0 : idx(KD * KH == 1 ? tap : tap % KW) * DILATION_W,
          KH == 1 ? 0 : idx(KD == 1 ? tap / KW : tap / KW % KH) * DILATION_H,
          KD == 1 ? 0 : idx(tap / (KW * KH)) * DILATION_D};
}

/// The outputs of one tile.
struct Columns {
  idx group, first;

  static DEVICE Columns of(uidx tile) {
    return {GROUPS == 1 ? 0 : idx(tile / N_TILES), idx(GROUPS == 1 ? tile : tile % N_TILES) * TILE_N};
  }
  DEVICE idx first_of_all() const { return group * N + first; }
  DEVICE bool has(int column) const { return N % TILE_N == 0 || first + column < N; }
};

struct Windows : Parameters {
  DEVICE idx image_of(uidx m) const { return m / (OW * OH * OD); }
  DEVICE Place corner_of(uidx m) const {
    return {idx(m % OW) * STRIDE_W - PAD_W, idx(m / OW % OH) * STRIDE_H - PAD_H,
            idx(m / (OW * OH) % OD) * STRIDE_D - PAD_D};
  }
};
