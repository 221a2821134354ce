// How the threads of chain.cuh hold rows in their registers. As in an Accumulator, a thread has two rows that
// are eight apart, and shares each with three others.

#include <tile/copies.cuh>
#include <tile/tma.cuh>
#include <tile/wgmma.cuh>

template <int WORDS>
struct RowPair {
  Pack<u32, WORDS> rows[2];
};
/// A thread's 16 of the 64 bytes of a span.
using Span = RowPair<4>;

/// A span as wgmma's left factor. The weights' inputs are ordered to suit (see PackedTiles in jit/recipe.h).
struct Fragments {
  u32 steps[2][4];

  DEVICE void take(const Span& span) {
    UNROLL for (int i = 0; i < 8; ++i) steps[i / 4][i % 4] = span.rows[i % 2].lane[i / 2];
    pin(steps);
  }
};

/// A thread's rows among the 64 from `first` on. Those past the end repeat the last, and are never stored.
struct MyRows {
  idx rows[2];
  bool live[2];

  DEVICE MyRows(idx first, idx count) {
    UNROLL for (int half = 0; half < 2; ++half) {
      const idx row = first + threadIdx.x % 128 / 32 * 16 + Accumulator<8>::row(half);
      live[half] = row < count;
      rows[half] = min(row, count - 1);
    }
  }

  /// Its runs from `column` on, in a tensor whose rows have N elements.
  template <int N, class T, int WORDS>
  DEVICE void read(const T* tensor, int column, RowPair<WORDS>& to) const {
    UNROLL for (int half = 0; half < 2; ++half) to.rows[half] = pack_at<WORDS>(
        reinterpret_cast<const u32*>(tensor + rows[half] * N + column) + threadIdx.x % 4 * WORDS);
  }
  template <int N, class T, int WORDS>
  DEVICE void write(T* tensor, int column, const RowPair<WORDS>& from) const {
    UNROLL for (int half = 0; half < 2; ++half) {
      if (live[half])
        reinterpret_cast<Pack<u32, WORDS>*>(tensor + rows[half] * N + column)[threadIdx.x % 4] =
            from.rows[half];
    }
  }
};

/// The sides of a layer's input and output, if it has a window.
struct Sides {
  idx height, width, output_height, output_width;
};

/// Places in shared memory for spans on their way to a warpgroup. A thread reads only what it has copied, so
/// it waits for no other.
struct Inbox {
  static constexpr int SPAN_BYTES = 64 * 64;
  u32 address;

  DEVICE Inbox from_span(int span) const { return {address + span * SPAN_BYTES}; }
  DEVICE u32 at(int span, int half) const {
    return address + span * SPAN_BYTES + (half * 128 + threadIdx.x % 128) * 16;
  }

  template <int SPANS>
  DEVICE void read(Fragments (&to)[SPANS]) const {
    UNROLL for (int span = 0; span < SPANS; ++span) to[span].take(
        {pack_at<4>(in_shared<u32>(at(span, 0))), pack_at<4>(in_shared<u32>(at(span, 1)))});
  }
};

/// The windows of a thread's rows in the input of a Link.
template <class Link>
struct Windows {
  const u8* x;
  /// The number of the pixel in each one's corner, and its place in the image.
  idx corners[2], top[2], left[2];
  Sides sides;

  DEVICE Windows(const void* input, const MyRows& mine, Sides given)
      : x(static_cast<const u8*>(input)), sides(given) {
    UNROLL for (int half = 0; half < 2; ++half) {
      corners[half] = mine.rows[half];
      if constexpr (Link::HAS_WINDOW) {
        const uidx line = uidx(mine.rows[half]) / sides.output_width, image = line / sides.output_height;
        top[half] = idx(line % sides.output_height) * Link::STRIDE_H - Link::PAD_H;
        left[half] = idx(uidx(mine.rows[half]) % sides.output_width) * Link::STRIDE_W - Link::PAD_W;
        corners[half] = (idx(image) * sides.height + top[half]) * sides.width + left[half];
      }
    }
  }

  /// Calls `visit(half, row, counts)` for each row under that tap. Padding gets the first row of all.
  template <class Visit>
  DEVICE void at_tap(int tap, Visit visit) const {
    const int down = tap / Link::KW * Link::DILATION_H, across = tap % Link::KW * Link::DILATION_W;
    UNROLL for (int half = 0; half < 2; ++half) {
      const bool counts = !Link::HAS_WINDOW ||
                          (uidx(top[half] + down) < sides.height && uidx(left[half] + across) < sides.width);
      visit(half, x + u64(uidx(counts ? corners[half] + down * sides.width + across : 0)) * Link::ROW_BYTES,
            counts);
    }
  }

  /// Neighbouring taps read the same pixels again.
  DEVICE void fetch(int tap, Inbox to) const {
    at_tap(tap, [&](int half, const u8* row, bool counts) {
      UNROLL for (int span = 0; span < Link::SPANS; ++span)
          copy_async<16, (Link::KW > 1)>(to.at(span, half), row + span * 64 + threadIdx.x % 4 * 16, counts);
    });
  }

  /// Asks the L2 cache for the taps that the windows before these have not read.
  DEVICE void prefetch() const {
    UNROLL for (int tap = 0; tap < Link::KH * Link::KW; ++tap) {
      if (tap / Link::KW < Link::KH - Link::STRIDE_H || tap % Link::KW < Link::KW - Link::STRIDE_W) continue;
      at_tap(tap, [](int, const u8* row, bool) {
        if (threadIdx.x % 4 * 128 < Link::ROW_BYTES) prefetch_line(row + threadIdx.x % 4 * 128);
      });
    }
  }
};
