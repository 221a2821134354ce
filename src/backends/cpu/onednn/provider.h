#pragma once

#include "backends/cpu/open_sizes.h"
#include "tactics/provider.h"

namespace ridgeline::cpu {

/// The provider "onednn". Its settings are `impl`, a hash of the name of one of oneDNN's implementations,
/// `threaded`, `merged`, and those of Form.
std::unique_ptr<Provider> make_onednn_provider(Rivals own, int threads);

std::string onednn_version();
/// Whether the processor multiplies bf16 itself.
bool onednn_has_bf16();
/// Whether the processor sums 8-bit products straight into 32 bits.
bool onednn_has_vnni();
/// The channels in one of the processor's vectors, or 0 where oneDNN has no blocked convolutions.
int64_t onednn_channel_block();

}  // namespace ridgeline::cpu
