#include "measure/range_ends.h"

#include <algorithm>
#include <set>

#include "ops/evaluate.h"

namespace ridgeline {
namespace {

/// An end may always write this many bytes of tensors, or that many times those of the largest sample. The
/// user has asked for an end with a bound, so it is worth more.
struct Allowance {
  double bytes, samples;
};
constexpr Allowance with_bound{2e9, 32}, without_bound{2e8, 4};
constexpr int64_t furthest_unbounded = 1 << 16;
/// Below an end's size, so many are tried one by one, for a model that takes only multiples.
constexpr int64_t longest_search = 512;
constexpr size_t most_ends = 6;

class EndFinder {
 public:
  explicit EndFinder(const Graph& graph) : graph_(graph) {
    const auto note = [&](const Symbol& symbol) {
      typical_.resize(std::max<size_t>(typical_.size(), symbol.id + 1));
      typical_[symbol.id] = symbol.typical;
    };
    for (const Value& value : graph.values) {
      if (!value.constant) total_.push_back(value.bytes());
      for (const Size& size : value.shape) size.for_each_symbol(note);
    }
    for (const Condition& condition : graph.conditions) condition.holds.for_each_symbol(note);
    graph.input_shapes([&](const Symbol& symbol) { return (inputs_[symbol.id] = symbol).typical; });
  }

  std::vector<InputShapes> ends(const InputShapes& smallest, const InputShapes& largest) const {
    const Shape small = point_of(smallest);
    Shape least = small;
    for (const auto& [id, symbol] : inputs_) {
      for (least[id] = std::max<int64_t>(symbol.least, 1); least[id] < small[id] && !holds(least);)
        ++least[id];
    }
    std::vector<InputShapes> found{shapes_at(least)};
    const double usual = cost_at(point_of(largest));
    for (const auto& [id, symbol] : inputs_) {
      const bool is_bounded = symbol.most != ShapeRange::unbounded;
      const Allowance allowance = is_bounded ? with_bound : without_bound;
      Shape point = small;
      for (int64_t size = is_bounded ? symbol.most : furthest_unbounded;
           size > small[id] && found.size() < most_ends; size /= 2) {
        point[id] = size;
        if (cost_at(point) > std::max(allowance.bytes, allowance.samples * usual)) continue;
        while (!holds(point) && point[id] > std::max(small[id], size - longest_search)) --point[id];
        if (!holds(point)) continue;
        found.push_back(shapes_at(point));
        break;
      }
    }
    return found;
  }

 private:
  Shape point_of(const InputShapes& shapes) const {
    Shape point = typical_;
    for (const Port& port : graph_.inputs) {
      const Sizes& shape = graph_[port.value].shape;
      for (size_t i = 0; i < shape.size(); ++i) {
        if (shape[i].symbol() != nullptr) point[shape[i].symbol()->id] = shapes.at(port.name)[i];
      }
    }
    return point;
  }
  InputShapes shapes_at(const Shape& point) const {
    return graph_.input_shapes([&](const Symbol& symbol) { return point[symbol.id]; });
  }
  bool holds(const Shape& point) const {
    const auto is_taken = [&](const auto& entry) {
      return graph_.range->contains(entry.first, entry.second);
    };
    return std::ranges::all_of(
               graph_.conditions,
               [&](const Condition& one) { return one.segment > 0 || one.holds.at(point) != 0; }) &&
           std::ranges::all_of(shapes_at(point), is_taken);
  }
  double cost_at(const Shape& point) const {
    double bytes = 0;
    for (const Size& size : total_) bytes += static_cast<double>(size.at(point));
    return bytes;
  }

  const Graph& graph_;
  std::map<int64_t, Symbol> inputs_;
  Shape typical_;
  Sizes total_;
};

Tensor cut_or_repeated(const Tensor& tensor, const Shape& shape) {
  const size_t rank = shape.size();
  Pad more{tensor.count() > 0 ? Pad::Mode::wrap : Pad::Mode::constant, Shape(rank), Shape(rank)};
  for (size_t i = 0; i < rank; ++i) more.end[i] = std::max<int64_t>(shape[i] - tensor.shape()[i], 0);
  return evaluate(Slice{Shape(rank), Shape(rank, 1), shape}, {evaluate(more, {tensor})[0]})[0];
}

}  // namespace

std::vector<std::vector<Tensor>> inputs_at_range_ends(const Graph& graph, const Samples& samples) {
  if (!graph.range) return {};
  const std::vector<size_t> order = samples.by_size();
  std::set<InputShapes> seen;
  for (const size_t index : order) seen.insert(samples.shapes(index));
  const std::vector<Tensor> source = samples.load(order.back()).inputs;
  std::vector<std::vector<Tensor>> all;
  for (const InputShapes& shapes :
       EndFinder(graph).ends(samples.shapes(order.front()), samples.shapes(order.back()))) {
    if (!seen.insert(shapes).second) continue;
    std::vector<Tensor>& inputs = all.emplace_back();
    for (size_t i = 0; i < source.size(); ++i)
      inputs.push_back(cut_or_repeated(source[i], shapes.at(graph.inputs[i].name)));
  }
  return all;
}

}  // namespace ridgeline
