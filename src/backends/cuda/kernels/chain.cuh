// A GemmChain (see ops/fusions/gemm_chain.h) for Hopper, as a persistent kernel. Each of GROUPS warpgroups
// takes 64 of the M rows at a time through all the layers. The rows stay in its registers: what one layer's
// sums become is the next one's left factor. The middle's outputs are made CHUNK spans at a time, and each
// chunk is at once added to the tail's sums.
//
// The weights come in pieces: BATCH taps of the head, or all that one chunk needs. If they are RESIDENT,
// shared memory holds them all and the warpgroups never wait for each other. Otherwise a further warpgroup
// streams them through a ring of STAGES.
//
// The first layer's rows, and the shortcut's, come through a warpgroup's Inbox. It holds AHEAD pieces' taps,
// and is filled for the next rows while the middle works on these.
//
// Given for each layer that there is: a Link in its namespace, its operands as LAYER_x, LAYER_w and so on,
// LAYER_VECTORS and LAYER_SIDES. And `backwards`.

using Middle = middle::Link;
constexpr int CHUNK_COLUMNS = CHUNK * 4 * Middle::V, CHUNKS = Middle::N / CHUNK_COLUMNS;

#if HAS_head_w
using Head = head::Link;
constexpr int TAP_BYTES = Head::SPANS * Head::SPAN_BYTES, HEAD_PIECES = Head::KH * Head::KW / BATCH;
constexpr int HEAD_PIECE_BYTES = BATCH * TAP_BYTES, HEAD_FLOATS = Head::VECTOR_FLOATS;
constexpr int PIECE_SPANS = BATCH * Head::SPANS;
#else
constexpr int HEAD_PIECES = 0, HEAD_PIECE_BYTES = 0, HEAD_FLOATS = 0, PIECE_SPANS = Middle::SPANS;
#endif
#if HAS_shortcut_w
using Shortcut = shortcut::Link;
constexpr int SHORTCUT_BYTES = Shortcut::SPANS * Shortcut::SPAN_BYTES,
              SHORTCUT_FLOATS = Shortcut::VECTOR_FLOATS;
#else
constexpr int SHORTCUT_BYTES = 0, SHORTCUT_FLOATS = 0;
#endif
#if HAS_tail_w
using Tail = tail::Link;
constexpr int TAIL_BYTES = CHUNK * Tail::SPAN_BYTES;
#else
constexpr int TAIL_BYTES = 0;
#endif

// Where the layers' weights lie in a chunk's piece, and their vectors in shared memory.
constexpr int SHORTCUT_AT = Middle::SPANS * Middle::SPAN_BYTES, TAIL_AT = SHORTCUT_AT + SHORTCUT_BYTES;
constexpr int CHUNK_BYTES = TAIL_AT + TAIL_BYTES;
constexpr int MIDDLE_FLOATS_AT = HEAD_FLOATS + SHORTCUT_FLOATS,
              TAIL_FLOATS_AT = MIDDLE_FLOATS_AT + Middle::VECTOR_FLOATS;

struct Pieces : Ring<STAGES, (HEAD_PIECE_BYTES > CHUNK_BYTES ? HEAD_PIECE_BYTES : CHUNK_BYTES)> {
  /// Where the present piece lies.
  DEVICE u32 weights() const {
    if (!RESIDENT) return buffer();
    return buffers + min(stage, HEAD_PIECES) * HEAD_PIECE_BYTES + max(stage - HEAD_PIECES, 0) * CHUNK_BYTES;
  }
  static DEVICE void release(Barrier barrier) {
    if (!RESIDENT) barrier.arrive_as_warp();
  }
};

struct Work : Parameters {
  DEVICE idx turns() const { return (M + GROUPS * 64 - 1) / (GROUPS * 64); }

  /// Brings all the pieces, once.
  DEVICE void fetch_weights(Pieces& ring) const {
    const auto copy = [&](int to, const void* weights, int from, int bytes) {
      copy_bytes(ring.weights() + to, ring.full(), static_cast<const u8*>(weights) + from, bytes);
    };
#if HAS_head_w
#pragma unroll 1
    for (int piece = 0; piece < HEAD_PIECES; ++piece, ring.advance()) {
      ring.claim(HEAD_PIECE_BYTES);
      copy(0, head_w, piece * HEAD_PIECE_BYTES, HEAD_PIECE_BYTES);
    }
#endif
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; ++chunk, ring.advance()) {
      ring.claim(CHUNK_BYTES);
      const auto copy_spans = [&](int to, const void* weights, int spans) {
        for (int span = 0; span < spans; ++span)
          copy(to + span * Middle::SPAN_BYTES, weights, (span * CHUNKS + chunk) * Middle::SPAN_BYTES,
               Middle::SPAN_BYTES);
      };
      copy_spans(0, middle_w, Middle::SPANS);
#if HAS_shortcut_w
      copy_spans(SHORTCUT_AT, shortcut_w, Shortcut::SPANS);
#endif
#if HAS_tail_w
      copy(TAIL_AT, tail_w, chunk * TAIL_BYTES, TAIL_BYTES);
#endif
    }
  }

  DEVICE void copy_vectors(f32* to) const {
    (MIDDLE_VECTORS).copy<Middle::N, BLOCK>(to + MIDDLE_FLOATS_AT, threadIdx.x, 0, Middle::N);
#if HAS_head_w
    (HEAD_VECTORS).copy<Head::N, BLOCK>(to, threadIdx.x, 0, Head::N);
#endif
#if HAS_shortcut_w
    (SHORTCUT_VECTORS).copy<Shortcut::N, BLOCK>(to + HEAD_FLOATS, threadIdx.x, 0, Shortcut::N);
#endif
#if HAS_tail_w
    (TAIL_VECTORS).copy<Tail::N, BLOCK>(to + TAIL_FLOATS_AT, threadIdx.x, 0, Tail::N);
#endif
    await_all_copies();
  }

#if HAS_head_w
  static DEVICE void fetch_piece(const Windows<Head>& windows, int piece, Inbox inbox) {
    UNROLL for (int i = 0; i < BATCH && piece < HEAD_PIECES; ++i)
        windows.fetch(piece * BATCH + i, inbox.from_span(piece % AHEAD * PIECE_SPANS + i * Head::SPANS));
    commit_copies();
  }

  DEVICE void run_head(Pieces& ring, const MyRows& mine, Inbox inbox, const f32* vectors,
                       Fragments (&to)[Middle::SPANS]) const {
    const Windows<Head> windows(head_x, mine, HEAD_SIDES);
    Head::Sums sums;
    UNROLL for (int piece = 0; piece < HEAD_PIECES; ++piece, ring.advance()) {
      Fragments rows[PIECE_SPANS];
      await_copies<AHEAD - 1>();
      inbox.from_span(piece % AHEAD * PIECE_SPANS).read(rows);
      ring.await();
      begin_wgmma();
      UNROLL for (int i = 0; i < PIECE_SPANS; ++i)
          Head::multiply(sums, rows[i], ring.weights() + i * Head::SPAN_BYTES, piece > 0 || i > 0);
      commit_wgmma();
      fetch_piece(windows, piece + AHEAD, inbox);
      await_wgmma<0>();
      ring.release(ring.free());
    }
    pin(sums);
    UNROLL for (int span = 0; span < Middle::SPANS; ++span) to[span].take(
        Head::finish(sums, span, vectors, 0, {}, fault));
  }
#endif

  /// Starts bringing the rows from `first` on: to the inbox what fits there, and the rest to the L2 cache.
  DEVICE void fetch_rows(idx first, Inbox inbox) const {
    if (first < 0) return;
    const MyRows mine(first, M);
#if HAS_shortcut_w
    Windows<Shortcut>(shortcut_x, mine, SHORTCUT_SIDES).fetch(0, inbox.from_span(AHEAD * PIECE_SPANS));
#endif
#if HAS_head_w
    const Windows<Head> windows(head_x, mine, HEAD_SIDES);
    UNROLL for (int piece = 0; piece < AHEAD; ++piece) fetch_piece(windows, piece, inbox);
    if (AHEAD < HEAD_PIECES) windows.prefetch();
#else
    Windows<Middle>(middle_x, mine, {}).fetch(0, inbox);
#endif
    const auto prefetch = [&](const auto* tensor, int columns) {
      if (threadIdx.x % 128 == 0 && first < M)
        prefetch_to_l2(tensor + first * columns, min(idx(64), M - first) * columns * sizeof(*tensor));
    };
#if HAS_middle_residual
    prefetch(middle_residual, Middle::N);
#endif
#if HAS_tail_residual
    prefetch(tail_residual, Tail::N);
#endif
  }

  DEVICE void run_rows(Pieces& ring, idx first, idx next_first, Inbox inbox, const f32* vectors) const {
    const MyRows mine(first, M);
    // A chunk's residual is read while the one before is finished.
    Middle::Residuals next[CHUNK];
    const auto read_residual = [&](int chunk) {
#if HAS_middle_residual
      UNROLL for (int run = 0; run < CHUNK; ++run)
          mine.read<Middle::N>(middle_residual, chunk * CHUNK_COLUMNS + run * 4 * Middle::V, next[run]);
#endif
    };
    read_residual(0);
    Fragments rows[Middle::SPANS];
#if HAS_head_w
    run_head(ring, mine, inbox, vectors, rows);
#else
    await_all_copies();
    inbox.read(rows);
#endif
#if HAS_shortcut_w
    Fragments others[Shortcut::SPANS];
    inbox.from_span(AHEAD * PIECE_SPANS).read(others);
#endif
    fetch_rows(next_first, inbox);
#if HAS_tail_w
    Tail::Sums totals;
    Fragments wide[CHUNK];
#endif

    Barrier last{};
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; ++chunk, ring.advance()) {
      const int column = chunk * CHUNK_COLUMNS;
      Middle::Sums sums;
      ring.await();
      begin_wgmma();
      UNROLL for (int span = 0; span < Middle::SPANS; ++span)
          Middle::multiply(sums, rows[span], ring.weights() + span * Middle::SPAN_BYTES, span > 0);
#if HAS_shortcut_w
      Shortcut::Sums other_sums;
      UNROLL for (int span = 0; span < Shortcut::SPANS; ++span) Shortcut::multiply(
          other_sums, others[span], ring.weights() + SHORTCUT_AT + span * Shortcut::SPAN_BYTES, span > 0);
#endif
      commit_wgmma();
      await_wgmma<0>();
      pin(sums);
      if (chunk > 0) ring.release(last);
      last = ring.free();

      Middle::Residuals residuals[CHUNK];
      UNROLL for (int run = 0; run < CHUNK; ++run) residuals[run] = next[run];
      if (chunk + 1 < CHUNKS) read_residual(chunk + 1);
      UNROLL for (int run = 0; run < CHUNK; ++run) {
#if HAS_shortcut_w
        if (run == 0) pin(other_sums);
        residuals[run] = Shortcut::finish(other_sums, run, vectors + HEAD_FLOATS, column, {}, nullptr);
#endif
        const Span results =
            Middle::finish(sums, run, vectors + MIDDLE_FLOATS_AT, column, residuals[run], fault);
#if HAS_middle_y
        mine.write<Middle::N>(middle_y, column + run * 4 * Middle::V, results);
#endif
#if HAS_tail_w
        wide[run].take(results);
#endif
      }
#if HAS_tail_w
      begin_wgmma();
      UNROLL for (int run = 0; run < CHUNK; ++run) Tail::multiply(
          totals, wide[run], ring.weights() + TAIL_AT + run * Tail::SPAN_BYTES, chunk > 0 || run > 0);
      commit_wgmma();
#endif
    }

#if HAS_tail_w
    constexpr int RUNS = Tail::N / (4 * Tail::V);
    Tail::Residuals residuals[RUNS];
#if HAS_tail_residual
    UNROLL for (int run = 0; run < RUNS; ++run)
        mine.read<Tail::N>(tail_residual, run * 4 * Tail::V, residuals[run]);
#endif
    await_wgmma<0>();
    pin(totals);
    ring.release(last);
    UNROLL for (int run = 0; run < RUNS; ++run)
        mine.write<Tail::N>(tail_y, run * 4 * Tail::V,
                            Tail::finish(totals, run, vectors + TAIL_FLOATS_AT, 0, residuals[run], fault));
#else
    ring.release(last);
#endif
  }

  DEVICE void run(Pieces ring, Inbox inbox, const f32* vectors, int warpgroup, bool backwards) const {
    const auto first_row = [&](idx turn) {
      return turn >= turns() ? -1 : ((backwards ? turns() - 1 - turn : turn) * GROUPS + warpgroup) * 64;
    };
    await_inputs();
    fetch_rows(first_row(blockIdx.x), inbox);
    for (idx turn = blockIdx.x; turn < turns(); turn += gridDim.x) {
      if (RESIDENT) ring.stage = ring.lap = 0;
      run_rows(ring, first_row(turn), first_row(turn + gridDim.x), inbox, vectors);
    }
  }
};

KERNEL {
  extern __shared__ __align__(1024) u8 memory[];
  constexpr int BARRIERS_AT = WEIGHT_BYTES + GROUPS * INBOX_SPANS * Inbox::SPAN_BYTES;
  Pieces ring{{shared_address(memory), shared_address(memory) + BARRIERS_AT}};
  f32* const vectors = reinterpret_cast<f32*>(memory + BARRIERS_AT + Pieces::BARRIER_BYTES);
  const Work work{PARAMETERS};
  ring.init(1, GROUPS * 4);
  __syncthreads();
  if (Pieces own = ring; RESIDENT && threadIdx.x == 0) work.fetch_weights(own);
  work.copy_vectors(vectors);
  __syncthreads();

  const int warpgroup = warp_number() / 4;
  if (!RESIDENT && warpgroup == GROUPS) {
    if constexpr (!RESIDENT) give_up_registers<GROUPS == 2 ? 40 : 32>();
    for (idx turn = blockIdx.x; turn < work.turns() && threadIdx.x % 128 == 0; turn += gridDim.x)
      work.fetch_weights(ring);
  } else {
    if constexpr (!RESIDENT) take_registers<GROUPS == 2 ? 232 : 160>();
    work.run(ring, Inbox{ring.buffers + WEIGHT_BYTES}.from_span(warpgroup * INBOX_SPANS), vectors, warpgroup,
             backwards);
  }
}
