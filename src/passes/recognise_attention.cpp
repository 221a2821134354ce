#include "passes/recognise_attention.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/strides.h"
#include "passes/match.h"
#include "passes/pattern.h"

namespace ridgeline::passes {
namespace {

/// More nodes than lie between any model's first matmul and its softmax.
constexpr int most_steps = 11;

/// One thing that is done to the scores: `mask` is added or, with a fill, says where they are replaced.
struct Masking {
  ValueId mask;
  std::optional<double> fill;
  /// Whether the fill goes where the mask is true.
  bool inverted = false;
  /// The product of the scales that come after it.
  double scale = 1;
  /// The scores' shape at that point.
  Sizes frame;
};

bool is_plain_matmul(const Node& node) {
  const auto* matmul = std::get_if<MatMul>(&node.op);
  return matmul && *matmul == MatMul{} && node.input(MatMul::bias) == no_value &&
         node.input(MatMul::residual) == no_value;
}

class AttentionMatcher {
 public:
  AttentionMatcher(Rewriter& graph, const Node& node) : graph_(graph), node_(node) {}

  ValueId run(const Target& target) {
    const Node* softmax = softmax_behind(node_.inputs[MatMul::a]);
    if (!softmax || !scores_behind(softmax->inputs[0], 1, most_steps)) return no_value;
    // Two linear layers around a softmax are not attention: their weights serve every batch, and are wide.
    for (const Node* matmul : {product_, &node_}) {
      const ValueId b = matmul->inputs[MatMul::b];
      if (graph_.is_constant(b) && graph_.rank(b) == 2) return no_value;
    }
    // A head is as wide as an image where the channels attend to each other.
    const int64_t width = std::max(graph_.shape(product_->inputs[MatMul::a]).back().typical(),
                                   graph_.shape(node_.outputs[0]).back().typical());
    if (target.can.widest_head != 0 && width > target.can.widest_head) return no_value;
    Sources sources = softmax->sources;
    for (const Node* node : std::views::reverse(matched_)) add_sources(sources, node->sources);
    add_sources(sources, node_.sources);
    const double hiding = target.hiding_mask(sources, graph_.type(product_->outputs[0]));
    if (!target.route.on(knobs::fuse_attention, sources) || !masks_can_be_fused(hiding)) return no_value;
    return emit(sources);
  }

 private:
  /// Whether `node` leaves the matrices as they are: a float cast, or a reshape of the batch dimensions.
  bool is_transparent(const Node& node) const {
    const auto call = call_of(node);
    if (!std::holds_alternative<Reshape>(node.op)) {
      return call && call->fn == Fn::cast && computes_in_f32(graph_.type(node.inputs[0]));
    }
    const Sizes from = graph_.shape(node.inputs[0]);
    const Sizes to = graph_.shape(node.outputs[0]);
    return from.size() >= 2 && to.size() >= 2 && std::equal(from.end() - 2, from.end(), to.end() - 2);
  }

  const Node* private_producer(ValueId id) const {
    return graph_.users(id) == 1 ? graph_.producer(id) : nullptr;
  }

  const Node* softmax_behind(ValueId id) {
    const Node* node = private_producer(id);
    for (; node && is_transparent(*node); node = private_producer(node->inputs[0])) matched_.push_back(node);
    if (const auto guard = node ? call_of(*node) : std::nullopt; guard && guard->fn == Fn::select) {
      using namespace pattern;
      ValueId weights = no_value;
      Match match{graph_};
      if (!matches(match, *node, Fn::select,
                   {sole(call(Fn::is_nan, {any(weights)})), equals(0), same(weights)}) ||
          graph_.users(weights) != 2) {
        return nullptr;
      }
      attention_.zero_masked_rows = true;
      matched_.insert(matched_.end(), {node, graph_.producer(guard->operands[0])});
      node = graph_.producer(weights);
    }
    const auto* softmax = node ? std::get_if<Softmax>(&node->op) : nullptr;
    if (!softmax || softmax->log || softmax->axis != graph_.rank(node->outputs[0]) - 1) return nullptr;
    return node;
  }

  /// Looks for the first matmul. `scale` is the product of the scales between `id` and the softmax.
  /// Before a cap, only scales may be applied.
  bool scores_behind(ValueId id, double scale, int steps, bool capped = false) {
    const Node* node = private_producer(id);
    if (!node || steps == 0) return false;
    const auto descend = [&](ValueId next, double factor, std::optional<Masking> masking = std::nullopt) {
      if (graph_.count(next) != graph_.count(id) || !scores_behind(next, scale * factor, steps - 1, capped))
        return false;
      if (masking) maskings_.push_back(*masking);
      return true;
    };
    const auto call = call_of(*node);
    const Sizes frame = graph_.shape(id);
    bool found = false;
    if (is_plain_matmul(*node)) {
      product_ = node;
      attention_.scale = scale;
      found = true;
    } else if (is_transparent(*node)) {
      found = descend(node->inputs[0], 1);
    } else if (const auto factor = scaled(graph_, call)) {
      found = is_scale(factor->scalar) && descend(factor->operand, factor->scalar);
    } else if (capped) {
      return false;
    } else if (call && call->fn == Fn::tanh) {
      found = scores_behind(call->operands[0], scale, steps - 1, true);
      if (found) attention_.cap = scale;
    } else if (call && call->fn == Fn::add) {
      for (size_t side = 0; side < 2 && !found; ++side) {
        found = descend(call->operands[side], 1,
                        Masking{call->operands[1 - side], std::nullopt, false, scale, frame});
      }
    } else if (call && call->fn == Fn::select) {
      for (size_t side = 1; side < 3 && !found; ++side) {
        const auto fill = scalar_of(graph_, call->operands[3 - side]);
        found = fill &&
                descend(call->operands[side], 1, Masking{call->operands[0], fill, side == 2, scale, frame});
      }
    }
    if (found) matched_.insert(matched_.begin(), node);
    return found;
  }

  static bool is_scale(double factor) { return factor > 0 && std::isfinite(factor); }

  /// The fused mask can carry a fill that is low enough to replace scores. One up to `hiding` can be swapped
  /// for one that is, provided that no other mask competes with it in a row that is all masked.
  bool masks_can_be_fused(double hiding) const {
    return std::ranges::all_of(maskings_, [&](const Masking& masking) {
      const double limit = maskings_.size() == 1 ? hiding : -1e30;
      return !masking.fill || *masking.fill * masking.scale <= limit;
    });
  }

  /// A mask of `from` as one of `to`, which has the same matrices under other batch dimensions. It is
  /// expanded only if its own cannot be told apart there.
  ValueId reframed(ValueId mask, const Sizes& from, const Sizes& to, const Sources& sources) {
    if (from == to) return mask;
    const Sizes own = with_rank(graph_.shape(mask), from.size());
    Sizes shape = to;
    std::copy(own.end() - 2, own.end(), shape.end() - 2);
    Sizes whole = from;
    std::copy(own.end() - 2, own.end(), whole.end() - 2);
    const auto strides =
        reshaped_strides(whole, broadcast_strides(own, row_major_strides(own), whole), shape);
    if (!strides) return graph_.reshape(graph_.expand(mask, whole, sources), shape, sources);
    for (size_t i = 0; i + 2 < shape.size(); ++i) shape[i] = (*strides)[i] == 0 ? Size(1) : shape[i];
    return graph_.reshape(mask, shape, sources);
  }

  /// The frame that tells the most batch dimensions apart.
  Sizes common_frame() const {
    return std::ranges::max(maskings_, {}, [](const Masking& masking) { return masking.frame.size(); }).frame;
  }

  ValueId combined_mask(const Sources& sources) {
    const auto scalar = [&](double value) { return graph_.add_scalar(value, DType::f32); };
    ValueId sum = no_value;
    for (Masking masking : maskings_) {
      masking.mask = reframed(masking.mask, masking.frame, common_frame(), sources);
      if (masking.fill) {
        attention_.selects = true;
        const ValueId fill = scalar(std::min(*masking.fill * masking.scale, double{Attention::replacing}));
        const ValueId rest = sum == no_value ? scalar(0) : sum;
        sum = graph_.emit(Fn::select,
                          {masking.mask, masking.inverted ? fill : rest, masking.inverted ? rest : fill},
                          sources);
        continue;
      }
      ValueId term = graph_.convert(masking.mask, DType::f32, sources);
      if (masking.scale != 1) term = graph_.emit(Fn::mul, {term, scalar(masking.scale)}, sources);
      sum = sum == no_value ? term : graph_.emit(Fn::add, {sum, term}, sources);
    }
    return sum;
  }

  /// Moves a scalar factor of q or k, which may lie behind views, into the attention's scale.
  ValueId unscaled(ValueId id, Sources& sources) {
    const auto chain = ViewChain::ending_in(graph_, id);
    const auto call = chain ? call_of(graph_, chain->source) : std::nullopt;
    const auto factor = scaled(graph_, call);
    if (!factor || !is_scale(factor->scalar) ||
        graph_.shape(factor->operand) != graph_.shape(chain->source) ||
        graph_.type(factor->operand) != graph_.type(id)) {
      return id;
    }
    attention_.scale *= factor->scalar;
    add_sources(sources, call->node->sources);
    return chain->replay(graph_, factor->operand);
  }

  ValueId emit(Sources sources) {
    const Sizes scores = graph_.shape(product_->outputs[0]);
    const Sizes weights = graph_.shape(node_.inputs[MatMul::a]);
    const Sizes output = graph_.shape(node_.outputs[0]);
    const DType type = graph_.type(node_.outputs[0]);
    const auto batch_of = [](const Sizes& shape) { return Sizes(shape.begin(), shape.end() - 2); };
    if (graph_.type(product_->outputs[0]) != type ||
        element_count(batch_of(weights)) != element_count(batch_of(output))) {
      return no_value;
    }
    // Attention has two batch dimensions. A mask decides which, since it broadcasts over them.
    const Sizes frame = with_rank(batch_of(maskings_.empty() ? scores : common_frame()), 2);
    const Sizes batch{element_count(frame) / frame.back(), frame.back()};
    const auto operand = [&](ValueId id, const Sizes& own_batch) {
      const Sizes shape = graph_.shape(id);
      Sizes full = own_batch;
      full.insert(full.end(), shape.end() - 2, shape.end());
      id = graph_.expand(id, full, sources);
      return graph_.reshape(id, {batch[0], batch[1], shape[shape.size() - 2], shape.back()}, sources);
    };
    const ValueId q = operand(unscaled(product_->inputs[MatMul::a], sources), batch_of(scores));
    const ValueId keys = operand(unscaled(product_->inputs[MatMul::b], sources), batch_of(scores));
    const ValueId k = graph_.transpose(keys, {0, 1, 3, 2}, sources);
    const ValueId v = operand(node_.inputs[MatMul::b], batch_of(output));

    ValueId mask = combined_mask(sources);
    if (mask != no_value) {
      Sizes shape = with_rank(graph_.shape(mask), frame.size() + 2);
      const Size outer = element_count(Sizes{shape.begin(), shape.end() - 3});
      // One for each window of an image serves all the images.
      const auto first_own =
          std::find_if(shape.begin(), shape.end() - 3, [](const Size& size) { return size != 1; });
      const bool repeats = outer.is_fixed() && std::equal(first_own, shape.end() - 3,
                                                          frame.begin() + (first_own - shape.begin()));
      if (!repeats && outer != batch[0]) {
        std::copy(frame.begin(), frame.end() - 1, shape.begin());
        mask = graph_.expand(mask, shape, sources);
      }
      shape.erase(shape.begin(), shape.end() - 3);
      shape.insert(shape.begin(), repeats ? outer : batch[0]);
      mask = graph_.reshape(mask, shape, sources);
    }
    return graph_.reshape(graph_.emit(attention_, {q, k, v, mask}, sources), output, sources);
  }

  Rewriter& graph_;
  const Node& node_;
  Attention attention_;
  const Node* product_ = nullptr;
  /// In the order in which the model applies them.
  std::vector<Masking> maskings_;
  std::vector<const Node*> matched_;
};

}  // namespace

void recognise_attention(Graph& graph, const Target& target) {
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    if (!is_plain_matmul(node) || !computes_in_f32(rewriter.type(node.outputs[0]))) return no_value;
    return AttentionMatcher(rewriter, node).run(target);
  });
}

}  // namespace ridgeline::passes
