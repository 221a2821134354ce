// One layer of chain.cuh, in a namespace of its own. Given: what epilogue.cuh takes, x_t and sum_t; the
// INPUTS and OUTPUTS of a row; RUN, the neighbouring outputs that a thread has; wgmma for WIDTH of them at a
// time; and its Window.

#include <epilogue.cuh>

struct Link : Window {
  static constexpr int N = OUTPUTS, V = RUN, ROW_BYTES = INPUTS * sizeof(x_t), SPANS = ROW_BYTES / 64;
  /// The bytes of one span's weights for the outputs that are multiplied together.
  static constexpr int SPAN_BYTES = WIDTH * 64;
  static constexpr int VECTOR_FLOATS = Vectors::COUNT * N;
  using Sums = Accumulator<WIDTH, sum_t>;
  using Results = RowPair<V * sizeof(y_t) / 4>;
  using Residuals = RowPair<V * sizeof(residual_t) / 4>;

  /// Starts the wgmma of one span. Unless `keep`, the first overwrites the sums.
  static DEVICE void multiply(Sums& sums, const Fragments& rows, u32 weights, bool keep) {
    const Factor right = Factor::of(SwizzledTile<64>{weights});
    wgmma(sums, rows.steps[0], right, keep);
    wgmma(sums, rows.steps[1], right.moved(32), true);
  }

  /// The results of a thread's run `run` of the sums, which are of the outputs from `first` on.
  static DEVICE Results finish(const Sums& sums, int run, const f32* vectors, int first,
                               const Residuals& others, i32* fault) {
    Results results;
    UNROLL for (int quad = 0; quad < V / 4; ++quad) {
      const Epilogue<4> epilogue(Vectors::packed(vectors, N),
                                 first + (run * 4 + threadIdx.x % 4) * V + quad * 4);
      UNROLL for (int half = 0; half < 2; ++half) {
        sum_t mine[4];
        sums.run<4>(run * V / 4 + quad, half, mine);
        Residual<4> other;
        UNROLL for (int i = 0; i < sizeof(residual_t); ++i) other.words.lane[i] =
            HAS_residual ? others.rows[half].lane[quad * sizeof(residual_t) + i] : 0;
        Pack<u32, sizeof(y_t)> words;
        epilogue.finish(mine, other, reinterpret_cast<y_t*>(&words), fault);
        UNROLL for (int i = 0; i < sizeof(y_t); ++i) results.rows[half].lane[quad * sizeof(y_t) + i] =
            words.lane[i];
      }
    }
    return results;
  }
};

#undef HAS_scales
#undef HAS_bias
#undef HAS_output_scales
#undef HAS_output_zero
#undef HAS_residual
