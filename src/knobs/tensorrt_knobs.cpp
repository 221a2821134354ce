#include "knobs/tensorrt_knobs.h"

#include "base/error.h"
#include "base/text.h"
#include "knobs/builder_knobs.h"
#include "knobs/cuda_knobs.h"
#include "knobs/graph_knobs.h"

namespace ridgeline {
namespace {

/// The first pattern that matches decides. TensorRT groups its knobs with colons, which none of ours has.
const std::pair<std::string_view, const Knob*> nearest_knobs[] = {
    {"*_mha", &knobs::fuse_attention},
    {"slice_fusion", &knobs::views},
    {"reshape_ppg", &knobs::fuse_through_views},
    {"*_ppg", &knobs::fuse_pointwise},
    {"conv_lowering", &knobs::conv_1x1},
    {"conv_use_long_w", &knobs::conv_layout},
    {"kgen:tiling", &knobs::tma_tile},
    {"kgen:codegen:cuda_tile", &knobs::tma},
    {"kgen:*", &knobs::block_size},
    {"peep:*", &knobs::simplify},
    {"*:*", &knobs::select},
};

}  // namespace

void refuse_tensorrt_knob(std::string_view name) {
  for (const auto& [pattern, knob] : nearest_knobs) {
    if (!glob_matches(pattern, name)) continue;
    throw UserError(
        "only TensorRT has the knob '{}'. Our nearest is -{}=[{}], and 'ridgeline knobs' lists them all",
        name, knob->name, knob->value_list);
  }
}

}  // namespace ridgeline
