// A Pointwise whose output runs along one dimension, the *columns*, and some of whose inputs run along
// another, the *rows*. A block takes TILE_ROWS x TILE_COLUMNS elements. Those inputs pass through shared
// memory, so that both reads and writes coalesce.

/// Calls `visit(turn, line, first)` for this thread's vectors of N, in a tile of LINES lines of LENGTH.
template <int LINES, int LENGTH, int N, class Visit>
DEVICE void for_vectors(Visit visit) {
  UNROLL for (int turn = 0; turn < LINES * LENGTH / N / BLOCK; ++turn) {
    const u32 first = (turn * BLOCK + threadIdx.x) * N;
    visit(turn, first / LENGTH, first % LENGTH);
  }
}

template <class T>
struct TransposedTile {
  T values[TILE_COLUMNS][TILE_ROWS + 1];

  /// `read(row, column, to)` gives U elements down a column, unless they lie outside the tensor.
  template <class Read>
  DEVICE void fill(Read read) {
    T held[TILE_ROWS * TILE_COLUMNS / U / BLOCK][U] = {};
    for_vectors<TILE_COLUMNS, TILE_ROWS, U>(
        [&](int turn, int column, int row) { read(row, column, held[turn]); });
    for_vectors<TILE_COLUMNS, TILE_ROWS, U>([&](int turn, int column, int row) {
      UNROLL for (int i = 0; i < U; ++i) values[column][row + i] = held[turn][i];
    });
  }
};
