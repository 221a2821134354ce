// 3x3 convolutions with stride 1, by Winograd's minimal filtering.
//
// The inputs of each tile of outputs are spread over (tile + 2)^2 planes. Each plane is one matmul, with a
// row for each tile, and the planes' results are gathered into the outputs. Under a dilation, a tile's pixels
// lie that far apart.

#include <cmath>
#include <numeric>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/products/panels.h"
#include "backends/cpu/settings.h"
#include "backends/cpu/simd/cook_toom.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "knobs/cpu_knobs.h"

namespace ridgeline::cpu {
namespace {

constexpr int64_t most_planes = int64_t{largest_tile + 2} * (largest_tile + 2);

struct Axis {
  int64_t input, output, pad, dilation;

  int64_t tiles(int64_t tile) const {
    return output / (tile * dilation) * dilation + std::min(output % (tile * dilation), dilation);
  }
  /// The first output of tile `index`.
  int64_t start(int64_t index, int64_t tile) const {
    return dilation == 1 ? index * tile : index / dilation * tile * dilation + index % dilation;
  }
  /// The taps that a direct convolution finds inside the input, over all outputs.
  int64_t taps() const {
    int64_t count = 0;
    for (int64_t shift = -pad, tap = 0; tap < 3; ++tap, shift += dilation) {
      count += std::max<int64_t>(std::min(output, input - shift) - std::max<int64_t>(-shift, 0), 0);
    }
    return count;
  }
};

struct WinogradGeometry {
  int64_t items, inputs, outputs;
  Axis down, across;
  EpilogueProgram epilogue;

  int64_t tiles(int64_t tile) const {
    return items * down.tiles(tile) * across.tiles(tile);
  }
};

WinogradGeometry winograd_geometry(const Problem& problem) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  if (conv == nullptr || conv->groups != 1 || conv->strides != Shape{1, 1} ||
      problem.input(Conv::w)->shape[2] != 3 || problem.input(Conv::w)->shape[3] != 3) {
    throw UserError("it takes only ungrouped 3x3 convolutions with stride 1");
  }
  require_plain_floats(problem);
  require_channels_last(problem, {Conv::x, Conv::residual});
  const Shape& x = problem.input(Conv::x)->shape;
  const Shape& y = problem.outputs[0].shape;
  if (x[1] < lanes) throw UserError("it needs at least {} input channels", lanes);
  const auto axis = [&](size_t i) {
    return Axis{x[i + 2], y[i + 2], conv->pads_begin[i], conv->dilations[i]};
  };
  return {x[0], x[1], y[1], axis(0), axis(1), EpilogueProgram(conv->epilogue)};
}

/// Filters K,C,3,3 as one packed matrix for each plane. A panel's planes lie together.
template <size_t tile>
void pack_filters(float* to, const float* filters, const Panels& panels) {
  static constexpr CookToom<tile> matrices;
  constexpr size_t span = tile + 2;
  const auto apply = [](size_t row, const auto* taps) {
    return std::inner_product(taps, taps + 3, matrices.filter[row].begin(), 0.0);
  };
  const int64_t depth = panels.depth();
  for (int64_t panel = 0; panel < panels.count(); ++panel) {
    const int64_t width = panels.padded_columns_of(panel);
    float* planes = to + panels.first_column(panel) * depth * span * span;
    for (int64_t c = 0; c < depth; ++c) {
      for (int64_t k = 0; k < panels.columns_of(panel); ++k) {
        const float* filter = filters + ((panels.first_column(panel) + k) * depth + c) * 9;
        for (size_t column = 0; column < span; ++column) {
          const double taps[]{apply(column, filter), apply(column, filter + 3), apply(column, filter + 6)};
          for (size_t row = 0; row < span; ++row) {
            planes[((column * span + row) * depth + c) * width + k] = static_cast<float>(apply(row, taps));
          }
        }
      }
    }
  }
}

class WinogradKernel final : public HostKernel {
 public:
  WinogradKernel(const WinogradGeometry& geometry, int64_t tile, int64_t batch, bool shared, int threads)
      : geometry_(geometry),
        tile_(tile),
        planes_((tile + 2) * (tile + 2)),
        tiles_down_(geometry.down.tiles(tile)),
        tiles_across_(geometry.across.tiles(tile)),
        tiles_(geometry.tiles(tile)),
        batch_(std::min(batch, tiles_)),
        shared_(shared && threads > 1),
        threads_(threads),
        panels_(geometry.inputs, geometry.outputs),
        row_floats_(round_up(geometry.inputs, lanes)),
        zeros_(geometry.inputs),
        transforms_(tile_routines(tile)) {}

  int64_t workspace_bytes() const override {
    return planes_ * (threads_ * product_plane() + (shared_ ? 1 : threads_) * input_plane()) *
           int64_t{sizeof(float)};
  }

  std::string packing(size_t input) const override {
    return input == Conv::w ? "winograd " + std::to_string(tile_) + ", " + panels_.name() : "";
  }
  Tensor pack(size_t /*input*/, const Tensor& constant) const override {
    Tensor packed = zero_floats(planes_ * panels_.floats());
    constexpr std::array packers{pack_filters<2>, pack_filters<3>, pack_filters<4>};
    packers[tile_ - smallest_tile](packed.elements<float>().data(), constant.elements<float>().data(),
                                   panels_);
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
    int64_t item, top, left;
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
    const int64_t row = index / tiles_across_;
    return {row / tiles_down_, geometry_.down.start(row % tiles_down_, tile_), geometry_.across.start(index % tiles_across_, tile_)};
  }

  void spread(const Arguments& arguments, int64_t first, int64_t count, float* planes) const {
    const auto& [items, inputs, outputs, down, across, epilogue] = geometry_;
    const float* image = floats_of(arguments, Conv::x);
    for (int64_t t = 0; t < count; ++t) {
      const auto [item, top, left] = place_of(first + t);
      const float* pixels[most_planes];
      const float** next = pixels;
      for (int64_t i = 0, y = top - down.pad; i < tile_ + 2; ++i, y += down.dilation) {
        for (int64_t j = 0, x = left - across.pad; j < tile_ + 2; ++j, x += across.dilation) {
          const bool inside = y >= 0 && y < down.input && x >= 0 && x < across.input;
          *next++ = inside ? image + ((item * down.input + y) * across.input + x) * inputs : zeros_.data();
        }
      }
      transforms_.spread(planes + t * row_floats_, input_plane(), pixels, inputs);
    }
  }

  /// One panel of the outputs of `count` tiles, whose inputs are spread.
  void finish(const Arguments& arguments, int64_t first, int64_t count, int64_t panel,
              const float* spread_inputs, float* products) const {
    const auto& [items, inputs, outputs, down, across, epilogue] = geometry_;
    const int64_t column = panels_.first_column(panel), width = panels_.padded_columns_of(panel);
    const float* weights = floats_of(arguments, Conv::w) + column * inputs * planes_;
    for (int64_t plane = 0; plane < planes_; ++plane, weights += inputs * width) {
      routines_.multiply({.c = products + plane * product_plane(),
                          .a = spread_inputs + plane * input_plane(),
                          .panel = weights,
                          .rows = count,
                          .columns = width,
                          .depth = inputs,
                          .c_stride = width,
                          .a_stride = row_floats_,
                          .ahead = weights + inputs * width,
                          .ahead_floats = inputs * width});
    }
    int64_t offsets[most_planes];
    const TileOutput output{static_cast<float*>(arguments.outputs[0]) + column,
                            shifted(floats_of(arguments, Conv::residual), column),
                            shifted(floats_of(arguments, Conv::bias), column),
                            offsets,
                            panels_.columns_of(panel),
                            epilogue.finish()};
    for (int64_t t = 0; t < count; ++t) {
      const auto [item, top, left] = place_of(first + t);
      int64_t* next = offsets;
      for (int64_t i = 0, y = top; i < tile_; ++i, y += down.dilation) {
        for (int64_t j = 0, x = left; j < tile_; ++j, x += across.dilation) {
          *next++ = y < down.output && x < across.output
                        ? ((item * down.output + y) * across.output + x) * outputs
                        : -1;
        }
      }
      transforms_.gather(products + t * width, product_plane(), output);
    }
  }

  const PanelRoutines& routines_ = panel_routines();
  WinogradGeometry geometry_;
  int64_t tile_, planes_, tiles_down_, tiles_across_;
  /// How many tiles there are, and how many meet the weights together.
  int64_t tiles_, batch_;
  /// Whether the threads split each batch by its output channels, rather than each taking tiles of its own.
  bool shared_;
  int threads_;
  Panels panels_;
  int64_t row_floats_;
  std::vector<float> zeros_;
  const TileRoutines& transforms_;
};

/// In multiplications for each pair of an input and an output channel. A tile of 0 is the direct algorithm.
/// In a whole model the weights come from memory, which timing the layer alone does not show.
double cost_of(const WinogradGeometry& geometry, int64_t tile) {
  constexpr double weight_fetch = 14, transform = 24;
  if (tile == 0) {
    const auto products = static_cast<double>(geometry.items * geometry.down.taps() * geometry.across.taps());
    return std::hypot(products, 9 * weight_fetch);
  }
  const auto planes = static_cast<double>((tile + 2) * (tile + 2));
  const auto tiles = static_cast<double>(geometry.tiles(tile));
  return planes * (std::hypot(tiles, weight_fetch) +
                   tiles * transform * (1.0 / geometry.inputs + 1.0 / geometry.outputs));
}

std::vector<Settings> winograd_settings(const Problem& problem, const LayerKnobs& knobs, Depth depth) {
  const WinogradGeometry geometry = winograd_geometry(problem);
  const std::string_view asked = knobs.get(knobs::cpu_winograd);
  if (asked == "off") throw UserError("the route has -cpu_winograd=off");
  Shape tiles{2, 3, 4};
  std::ranges::sort(tiles, {}, [&](int64_t tile) { return cost_of(geometry, tile); });
  if (asked != "auto") {
    tiles = {*knobs.number(knobs::cpu_winograd)};
  } else if (depth == Depth::likely) {
    const double limit = std::min(cost_of(geometry, 0), 1.03 * cost_of(geometry, tiles[0]));
    std::erase_if(tiles, [&](int64_t tile) { return cost_of(geometry, tile) > limit; });
    if (tiles.empty()) throw UserError("it would save less than its larger weights cost to fetch");
  }
  std::vector<Settings> choices;
  for (const int64_t tile : tiles) {
    const int64_t count = geometry.tiles(tile);
    const auto with = [&](int64_t batch, bool shared) {
      return Settings{{"tile", tile}, {"batch", has_open_sizes(problem) ? batch : std::min(batch, count)}, {"shared", shared}};
    };
    // Threads that take tiles of their own each fetch all the weights, which pays only while those are small.
    const bool shared = count < geometry.outputs;
    const int64_t batch = *knobs.number(knobs::cpu_winograd_batch) * (shared ? 6 : 1);
    choices.insert(choices.end(), {with(batch, shared), with(shared ? 48 : 144, !shared),
                                   with(2 * batch, shared), with(batch / 2, shared)});
  }
  return distinct(choices[0], choices);
}

KernelPointer make_winograd(const Problem& problem, const Tactic& tactic, int threads) {
  check_setting_names(tactic, {"threaded", "threshold", "tile", "batch", "shared"});
  return std::make_shared<WinogradKernel>(
      winograd_geometry(problem), checked_setting(tactic, "tile", largest_tile, smallest_tile, largest_tile),
      checked_setting(tactic, "batch", 24, 1, 4096), checked_flag(tactic, "shared"), threads);
}

}  // namespace

const Algorithm winograd_algorithm{"winograd", [](const Tactic&) { return "Winograd's minimal filtering"; },
                                   winograd_settings, make_winograd};

}  // namespace ridgeline::cpu
