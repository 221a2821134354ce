#pragma once

#include "net.h"

// Nets that become FusedLoops and FusedGemms. The passes' tests check what they become, and the case table
// runs the layers that come of them.

namespace ridgeline::test {

V rms_norm(V x);
/// A rotary embedding of B,H,S,D as transformers spells it, with tables of S,D.
V rotate_half(V x, V cos, V sin);

/// Each takes the batch and the length, and adds its inputs and outputs to the net.
using FusionNet = void (*)(Net& net, const Size& batch, const Size& length);

/// A residual and a norm, then Q, K and V with rotary embeddings of the first two.
void rotated_projections(Net& net, const Size& batch, const Size& length);
/// One projection that is split. Its rotary embedding is a concatenation of two halves.
void split_projection(Net& net, const Size& batch, const Size& length);
/// A norm of each head before its rotary embedding.
void normalised_heads(Net& net, const Size& batch, const Size& length);
/// The same with pairs of neighbours, in only a part of each head.
void interleaved_rotation(Net& net, const Size& batch, const Size& length);
/// A norm, and SwiGLU as two matmuls.
void swiglu(Net& net, const Size& batch, const Size& length);
/// GeGLU as one matmul that is split.
void geglu(Net& net, const Size& batch, const Size& length);
/// A matmul with a gate for each item, a scale for each row and a whole tensor.
void gated_matmul(Net& net, const Size& batch, const Size& length);
/// A gated residual, a norm and its modulation.
void modulated_norm(Net& net, const Size& batch, const Size& length);
/// Two embeddings, positions and a norm.
void embeddings(Net& net, const Size& batch, const Size& length);
/// Lookups in several tables, some summed over a bag, and their concatenation.
void embedding_bags(Net& net, const Size& batch, const Size& length);
/// A masked softmax and an expectation under it, and a division by each row's length.
void row_reductions(Net& net, const Size& batch, const Size& length);
/// A cyclic shift and a cut into windows, and work on reversed and gathered elements.
void shuffles(Net& net, const Size& batch, const Size& length);
/// Two convolutions of one image with different activations, one with a shortcut after that.
void sibling_convolutions(Net& net, const Size& batch, const Size& length);
/// A convolution with a residual that is read both as it is and activated, and a gated one.
void gated_convolution(Net& net, const Size& batch, const Size& length);

// These take the batch, and the height of images whose width is three more.

/// A 7x7 convolution with strides, and a max pool.
void pooled_stem(Net& net, const Size& batch, const Size& height);
/// Bytes with their channels last, which are scaled for each channel and padded before a 3x3 convolution.
void stem_of_bytes(Net& net, const Size& batch, const Size& height);
/// A grey image, with no strides in its convolution.
void grey_stem(Net& net, const Size& batch, const Size& height);
/// Two bottlenecks of that many channels. The first has strides and a projection for its shortcut.
void bottlenecks(Net& net, const Size& batch, const Size& height, int64_t channels);
inline void narrow_bottlenecks(Net& net, const Size& batch, const Size& height) {
  bottlenecks(net, batch, height, 64);
}
inline void wide_bottlenecks(Net& net, const Size& batch, const Size& height) {
  bottlenecks(net, batch, height, 128);
}
/// Two matmuls with a GELU between them, and a residual.
void feed_forward(Net& net, const Size& batch, const Size& length);

}  // namespace ridgeline::test
