// Convolutions by Winograd's minimal filtering.
//
// The inputs of each tile of outputs are spread over as many planes. Each plane is one matmul, with a row for
// each tile, and the planes' results are gathered into the outputs.

#include <fmt/format.h>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/products/winograd_tiling.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "knobs/cpu_knobs.h"

namespace ridgeline::cpu {
namespace {

constexpr int64_t most_planes = int64_t{largest_tile + 2} * (largest_tile + 2);

class WinogradKernel final : public HostKernel {
 public:
  WinogradKernel(const Tiling& tiling, const Pointwise& epilogue, int64_t batch, bool shared, int threads)
      : tiling_(tiling),
        epilogue_(epilogue),
        planes_(tiling.planes()),
        tiles_(tiling.tiles()),
        batch_(std::min(batch, tiles_)),
        shared_(shared && threads > 1),
        threads_(threads),
        panels_(tiling.depth(), tiling.outputs),
        row_floats_(round_up(tiling.depth(), lanes)),
        zeros_(tiling.inputs),
        corners_(tiling.corners()),
        transforms_(tiling.routines()) {}

  int64_t workspace_bytes() const override {
    return planes_ * (threads_ * product_plane() + (shared_ ? 1 : threads_) * input_plane()) *
           int64_t{sizeof(float)};
  }

  std::string packing(size_t input) const override {
    if (input != Conv::w) return "";
    return fmt::format("winograd {} of {}x{}x{} taps by {}x{}x{}, {}", tiling_.across.tile,
                       tiling_.front.taps, tiling_.down.taps, tiling_.across.taps, tiling_.front.stride,
                       tiling_.down.stride, tiling_.across.stride, panels_.name());
  }
  Tensor pack(size_t /*input*/, const Tensor& constant) const override {
    Tensor packed = zero_floats(planes_ * panels_.floats());
    tiling_.pack(packed.elements<float>().data(), constant.elements<float>().data(), panels_);
    return packed;
  }

  void run(const Arguments& arguments) const override {
    auto* products = static_cast<float*>(arguments.workspace);
    float* inputs = products + threads_ * planes_ * product_plane();
    const auto products_of = [&](int thread) { return products + thread * planes_ * product_plane(); };
    if (shared_) {
      return in_batches(0, tiles_, [&](int64_t first, int64_t count) {
        parallel_ranges(threads_, count, [&](int64_t begin, int64_t end, int /*thread*/) {
          spread(arguments, first + begin, end - begin, inputs + begin * row_floats_);
        });
        // With more threads than panels, several share a panel by its tiles.
        const int64_t parts = std::min(ceil_div(threads_, panels_.count()), count);
        parallel_ranges(threads_, panels_.count() * parts, [&](int64_t begin, int64_t end, int thread) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t from = count * (task % parts) / parts, to = count * (task % parts + 1) / parts;
            finish(arguments, first + from, to - from, task / parts, inputs + from * row_floats_,
                   products_of(thread));
          }
        });
      });
    }
    parallel_ranges(threads_, tiles_, [&](int64_t begin, int64_t end, int thread) {
      float* own = inputs + thread * planes_ * input_plane();
      in_batches(begin, end, [&](int64_t first, int64_t count) {
        spread(arguments, first, count, own);
        for (int64_t panel = 0; panel < panels_.count(); ++panel) {
          finish(arguments, first, count, panel, own, products_of(thread));
        }
      });
    });
  }

 private:
  struct Place {
    /// `slice` counts through the items and the front dimension.
    int64_t slice, top, left;
    /// Among the tiles that a dilation interleaves.
    int64_t phase;
  };

  // The extra line keeps the planes out of each other's cache sets.
  int64_t input_plane() const { return round_up(batch_ * row_floats_, 2 * lanes) + lanes; }
  int64_t product_plane() const { return round_up(batch_ * panels_.width(), 2 * lanes) + lanes; }

  void in_batches(int64_t begin, int64_t end, const auto& body) const {
    for (int64_t count = 0; begin < end; begin += count) {
      count = ceil_div(end - begin, ceil_div(end - begin, batch_));
      body(begin, count);
    }
  }

  Place place_of(int64_t index) const {
    const int64_t row = index / tiling_.across.tiles(), left = index % tiling_.across.tiles();
    return {row / tiling_.down.tiles(), tiling_.down.start(row % tiling_.down.tiles()),
            tiling_.across.start(left), left % tiling_.across.dilation};
  }

  /// The place of tile `index`, given that of the one before. Only a new row takes any division.
  Place next_place(Place place, int64_t index) const {
    const TiledAxis& across = tiling_.across;
    ++place.left;
    if (++place.phase == across.dilation) {
      place.phase = 0;
      place.left += (across.tile - 1) * across.dilation;
    }
    return place.left < across.output ? place : place_of(index);
  }

  void spread(const Arguments& arguments, int64_t first, int64_t count, float* planes) const {
    const auto [items, inputs, outputs, front, down, across] = tiling_;
    const float* image = floats_of(arguments, Conv::x);
    const int64_t y_step = down.dilation * down.stride, x_step = across.dilation * across.stride;
    Place at = place_of(first);
    for (int64_t t = 0; t < count; at = next_place(at, first + ++t)) {
      const int64_t item = front.output == 1 ? at.slice : at.slice / front.output;
      const int64_t left = across.origin(at.left);
      float* to = planes + t * row_floats_;
      for (const auto [ahead, below, beside] : corners_) {
        const int64_t z = (at.slice - item * front.output) * front.stride + ahead;
        const float* pixels[most_planes];
        const float** next = pixels;
        for (int64_t i = 0, y = at.top * down.stride + below; i < down.span(); ++i, y += y_step) {
          const bool has_row = z >= 0 && z < front.input && y >= 0 && y < down.input;
          const int64_t row = ((item * front.input + z) * down.input + y) * across.input;
          for (int64_t j = 0, x = left + beside; j < across.span(); ++j, x += x_step)
            *next++ = has_row && x >= 0 && x < across.input ? image + (row + x) * inputs : zeros_.data();
        }
        transforms_.spread(to, input_plane(), pixels, inputs);
        to += inputs;
      }
    }
  }

  /// Where small weights meet a long line, what is worth prefetching is the next batch's input, residual and
  /// output. This gives `product` share `turn` of them. There is one for each plane and panel.
  void prefetch_images(PanelProduct& product, const Arguments& arguments, const Place& at,
                       int64_t turn) const {
    const TiledAxis& line = tiling_.across;
    const int64_t streams = floats_of(arguments, Conv::residual) != nullptr ? 3 : 2;
    const int64_t shares = planes_ * panels_.count() / streams, share = turn / streams,
                  stream = turn % streams;
    const int64_t pixels = product.rows * line.tile,
                  channels = stream == 0 ? tiling_.inputs : tiling_.outputs;
    const int64_t pixel = at.left + at.phase * (line.tile - 1) + pixels + line.tile * (line.dilation - 1) +
                          (stream == 0 ? at.slice * line.input + (line.taps - 1) * line.dilation - line.pad
                                       : at.slice * line.output);
    const float* image = stream == 1 ? static_cast<const float*>(arguments.outputs[0])
                                     : floats_of(arguments, stream == 0 ? Conv::x : Conv::residual);
    product.ahead_floats = share < shares ? ceil_div(pixels * channels, shares) : 0;
    product.ahead = image + pixel * channels + share * product.ahead_floats;
  }

  /// One panel of the outputs of `count` tiles, whose inputs are spread.
  void finish(const Arguments& arguments, int64_t first, int64_t count, int64_t panel,
              const float* spread_inputs, float* products) const {
    const auto [items, inputs, outputs, front, down, across] = tiling_;
    const int64_t column = panels_.first_column(panel), width = panels_.padded_columns_of(panel);
    const int64_t depth = panels_.depth();
    const float* weights = floats_of(arguments, Conv::w) + column * depth * planes_;
    const bool streams = tiling_.is_line() && across.stride == 1 && across.dilation <= count && !shared_ &&
                         planes_ * panels_.floats() <= second_cache_floats;
    Place at = place_of(first);
    for (int64_t plane = 0; plane < planes_; ++plane, weights += depth * width) {
      PanelProduct product{.c = products + plane * product_plane(),
                           .a = spread_inputs + plane * input_plane(),
                           .panel = weights,
                           .rows = count,
                           .columns = width,
                           .depth = depth,
                           .c_stride = width,
                           .a_stride = row_floats_,
                           .ahead = weights + depth * width,
                           .ahead_floats = depth * width};
      if (streams) prefetch_images(product, arguments, at, panel * planes_ + plane);
      routines_.multiply(product);
    }
    int64_t offsets[most_planes];
    const TileOutput output{static_cast<float*>(arguments.outputs[0]) + column,
                            shifted(floats_of(arguments, Conv::residual), column),
                            shifted(floats_of(arguments, Conv::bias), column),
                            offsets,
                            panels_.columns_of(panel),
                            epilogue_.finish()};
    for (int64_t t = 0; t < count; at = next_place(at, first + ++t)) {
      int64_t* next = offsets;
      for (int64_t i = 0, y = at.top; i < down.tile; ++i, y += down.dilation) {
        for (int64_t j = 0, x = at.left; j < across.tile; ++j, x += across.dilation) {
          *next++ = y < down.output && x < across.output
                        ? ((at.slice * down.output + y) * across.output + x) * outputs
                        : -1;
        }
      }
      transforms_.gather(products + t * width, product_plane(), output);
    }
  }

  const PanelRoutines& routines_ = panel_routines();
  Tiling tiling_;
  EpilogueProgram epilogue_;
  int64_t planes_;
  /// How many tiles there are, and how many meet the weights together.
  int64_t tiles_, batch_;
  /// Whether the threads split each batch by its output channels, rather than each taking tiles of its own.
  bool shared_;
  int threads_;
  Panels panels_;
  int64_t row_floats_;
  std::vector<float> zeros_;
  std::vector<Tiling::Corner> corners_;
  const TileRoutines& transforms_;
};

/// The length of a line may be known only once a layer has run, so its typical one says little.
constexpr int64_t least_open_length = 256;

std::vector<Settings> winograd_settings(const Problem& problem, const LayerKnobs& knobs, Depth depth) {
  const bool open = is_open(problem), line = Tiling(problem, smallest_tile).is_line();
  const std::string_view asked = knobs.get(knobs::cpu_winograd);
  if (asked == "off") throw UserError("the route has -cpu_winograd=off");
  std::vector<Tiling> tilings;
  for (int64_t tile = smallest_tile; tile <= (line ? smallest_tile : largest_tile); ++tile) {
    if (!line && asked != "auto" && tile != *knobs.number(knobs::cpu_winograd)) continue;
    if (!Tiling(problem, tile).saves()) continue;
    TiledAxis& across = tilings.emplace_back(problem, tile).across;
    const int64_t added = line && open ? std::max<int64_t>(least_open_length - across.output, 0) : 0;
    across.input += added * across.stride;
    across.output += added;
  }
  if (tilings.empty()) throw UserError("it would save no multiplications on this filter, at these strides");
  std::ranges::sort(tilings, {}, &Tiling::cost);
  if ((line || asked == "auto") && depth == Depth::likely) {
    if (line && tilings[0].outputs < lanes) throw UserError("it has too few outputs to fill a vector");
    const double limit = std::min(tilings[0].direct_cost(), 1.03 * tilings[0].cost());
    std::erase_if(tilings, [&](const Tiling& tiling) { return tiling.cost() > limit; });
    if (tilings.empty()) throw UserError("it would save less than its larger weights cost to fetch");
  }
  std::vector<Settings> choices;
  for (const Tiling& tiling : tilings) {
    const int64_t count = tiling.tiles();
    const auto with = [&](int64_t batch, bool shared) {
      Settings settings{{"batch", open ? batch : std::min(batch, count)}, {"shared", shared}};
      if (!line) settings["tile"] = tiling.across.tile;
      return settings;
    };
    // Threads that take tiles of their own each fetch all the weights, which pays only while those are small.
    const bool shared = line ? tiling.planes() * tiling.depth() * tiling.outputs > 4 * second_cache_floats
                             : count < tiling.outputs;
    const int64_t batch = *knobs.number(knobs::cpu_winograd_batch) * (shared ? 6 : line ? 2 : 1);
    choices.insert(choices.end(), {with(batch, shared), with(shared ? 48 : 144, !shared),
                                   with(2 * batch, shared), with(batch / 2, shared)});
  }
  return distinct(choices[0], choices);
}

KernelPointer make_winograd(const Problem& problem, const Tactic& tactic, int threads) {
  const Tiling tiling(problem, checked_setting(tactic, "tile", largest_tile, smallest_tile, largest_tile));
  tiling.is_line() ? check_setting_names(tactic, {"threaded", "threshold", "batch", "shared"})
                   : check_setting_names(tactic, {"threaded", "threshold", "tile", "batch", "shared"});
  return std::make_shared<WinogradKernel>(tiling, std::get<Conv>(problem.op).epilogue,
                                          checked_setting(tactic, "batch", 24, 1, 4096),
                                          checked_flag(tactic, "shared"), threads);
}

}  // namespace

const Algorithm winograd_algorithm{"winograd", [](const Tactic&) { return "Winograd's minimal filtering"; },
                                   winograd_settings, make_winograd};

}  // namespace ridgeline::cpu
