#include "passes/gemm_readers.h"

#include <algorithm>
#include <ranges>

#include "base/strides.h"
#include "passes/fuse_programs.h"
#include "passes/gemm_layers.h"

namespace ridgeline::passes {
namespace {

bool joins_halves(const Graph& graph, const Node& node) {
  const auto* concat = std::get_if<Concat>(&node.op);
  return concat != nullptr && !concat->in_place && node.inputs.size() == 2 &&
         graph[node.inputs[0]].shape == graph[node.inputs[1]].shape &&
         graph[node.inputs[0]].shape[concat->axis].is_fixed();
}

bool is_elementwise(const Node& node) { return std::holds_alternative<Pointwise>(node.op); }

/// The one layer that reads its one result.
std::optional<Merger::Id> sole_reader(const Merger& nodes, Merger::Id id) {
  const std::vector<ValueId>& outputs = nodes[id].outputs;
  if (outputs.size() != 1 || nodes.is_port(outputs[0]) || nodes.readers(outputs[0]).size() != 1)
    return std::nullopt;
  return *nodes.readers(outputs[0]).begin();
}

/// Fills in a reader whose layers, outputs, axis and shape are known.
class ReaderAnalysis {
 public:
  ReaderAnalysis(const Merger& nodes, const SumsViews& views, GemmReader& reader, int64_t parts)
      : nodes_(nodes), graph_(nodes.graph()), views_(views), reader_(reader), parts_(parts) {}

  bool run() {
    for (const ValueId output : reader_.outputs) {
      std::vector<Term>& terms = reader_.parts.emplace_back();
      for (part_ = 0; part_ < parts_; ++part_) {
        sums_seen_ = 0;
        terms.push_back(term_of(output, parts_ > 1));
        fits_ &= sums_seen_ > 0 && computes_in_f32(graph_[output].type);
      }
    }
    std::ranges::sort(reader_.views);
    const Shape columns = fits_ && reader_.views.size() <= 2 ? reader_.columns() : Shape();
    return !columns.empty() && std::set(columns.begin(), columns.end()).size() == columns.size();
  }

 private:
  /// `whole` says whether `value` is broadcast to all parts together, and not to the one in hand.
  Term term_of(ValueId value, bool whole) {
    const Sizes& shape = graph_[value].shape;
    const int64_t axis = reader_.axis + std::ssize(shape) - std::ssize(reader_.shape);
    Term term{.value = value, .is_sliced = whole && axis >= 0 && shape[axis] != 1};
    const std::optional<Merger::Id> writer = nodes_.writer(value);
    if (views_.contains(value)) {
      ++sums_seen_;
      term.columns = columns_of_view(term, axis);
    } else if (writer && reader_.layers.contains(*writer)) {
      const Node& node = nodes_[*writer];
      if (!is_elementwise(node)) return term_of(node.inputs[part_], false);
      for (const ValueId input : node.inputs) fits_ &= computes_in_f32(graph_[input].type);
      for (const ValueId output : node.outputs) fits_ &= computes_in_f32(graph_[output].type);
      fits_ &= !node.inputs.empty() && std::get<Pointwise>(node.op).quantised_floats().empty();
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const int before = sums_seen_;
        term.operands.push_back(term_of(node.inputs[i], whole));
        fits_ =
            fits_ && (sums_seen_ == before || is_gentle(std::get<Pointwise>(node.op), node.inputs.size(), i));
      }
    } else {
      fits_ &= !views_.contains(nodes_.base(value));
    }
    return term;
  }

  Shape columns_of_view(const Term& term, int64_t sliced_axis) {
    SumsView view = views_.at(term.value);
    Sizes shape = graph_[term.value].shape;
    if (term.is_sliced) {
      shape[sliced_axis] = reader_.shape[reader_.axis];
      view.offset += part_ * shape[sliced_axis] * view.strides[sliced_axis];
    }
    const size_t added = reader_.shape.size() - shape.size();
    shape.insert(shape.begin(), added, Size(1));
    view.strides.insert(view.strides.begin(), added, Size(0));
    if (!fits_ || shape != reader_.shape || !view.offset.is_fixed() || !sort_axes(view)) {
      fits_ = false;
      return {};
    }
    Shape columns{int64_t{view.offset}};
    for (const int64_t axis : reader_.column_axes) {
      Shape finer;
      const int64_t size = shape[axis], stride = view.strides[axis];
      for (const int64_t first : columns) {
        for (int64_t i = 0; i < size; ++i) finer.push_back(first + i * stride);
      }
      columns = std::move(finer);
    }
    for (int64_t& column : columns) {
      fits_ &= column >= 0 && column < view.columns;
      column += view.first_column;
    }
    if (std::ranges::count(reader_.views, columns) == 0) reader_.views.push_back(columns);
    return columns;
  }

  /// Tells the axes that step through rows from those that step through columns. The rows' must reach each
  /// row once. The columns' go in the order in which the result lies in memory.
  bool sort_axes(const SumsView& view) {
    const Value& output = graph_[reader_.outputs[0]];
    const Sizes& shape = reader_.shape;
    Shape ones, rows, columns;
    Size width = 1;
    for (const int64_t axis : dimension_order(output.shape, output.layout)) {
      const Size& stride = view.strides[axis];
      if (shape[axis] == 1) {
        ones.push_back(axis);
      } else if (stride % view.columns == 0) {
        rows.push_back(axis);
      } else {
        columns.push_back(axis);
        width *= shape[axis];
        if (!stride.is_fixed() || !width.is_fixed() || width > view.columns) return false;
      }
    }
    std::ranges::stable_sort(rows, std::greater(),
                             [&](int64_t axis) { return view.strides[axis].generic(); });
    Size inner = 1;
    for (const int64_t axis : std::views::reverse(rows)) {
      if (view.strides[axis] != inner * view.columns) return false;
      inner *= shape[axis];
    }
    rows.insert(rows.begin(), ones.begin(), ones.end());
    if (reader_.views.empty()) reader_.row_axes = rows, reader_.column_axes = columns;
    return inner == view.rows && rows == reader_.row_axes && columns == reader_.column_axes;
  }

  const Merger& nodes_;
  const Graph& graph_;
  const SumsViews& views_;
  GemmReader& reader_;
  const int64_t parts_;
  int64_t part_ = 0;
  int sums_seen_ = 0;
  bool fits_ = true;
};

/// The reader that ends in `last`. `concat` is that layer, the one before it, or nothing.
std::optional<GemmReader> reader_ending_in(const Merger& nodes, const SumsViews& views, Merger::Id last,
                                           std::optional<Merger::Id> concat) {
  const Graph& graph = nodes.graph();
  GemmReader reader{
      .layers = {last}, .outputs = nodes[last].outputs, .shape = graph[nodes[last].outputs[0]].shape};
  if (concat) {
    const Node& joining = nodes[*concat];
    if (graph[joining.outputs[0]].shape != reader.shape) return std::nullopt;
    reader.layers.insert(*concat);
    reader.axis = std::get<Concat>(joining.op).axis;
    reader.shape = graph[joining.inputs[0]].shape;
    for (const ValueId part : joining.inputs) {
      const std::optional<Merger::Id> writer = nodes.writer(part);
      if (!writer || !is_elementwise(nodes[*writer])) continue;
      const auto is_only_joined = [&](ValueId id) {
        return !nodes.is_port(id) && nodes.readers(id) == Merger::Members{*concat};
      };
      if (std::ranges::all_of(nodes[*writer].outputs, is_only_joined)) reader.layers.insert(*writer);
    }
  }
  return ReaderAnalysis(nodes, views, reader, concat ? 2 : 1).run() ? std::optional(std::move(reader))
                                                                    : std::nullopt;
}

}  // namespace

SumsViews views_of_sums(const Merger& nodes, const std::vector<Merger::Id>& gemms) {
  const Graph& graph = nodes.graph();
  SumsViews views;
  int64_t first = 0;
  for (const Merger::Id id : gemms) {
    const Node& gemm = nodes[id];
    const Sizes& shape = graph[gemm.outputs[0]].shape;
    const auto dense = std::holds_alternative<Conv>(gemm.op) ? BasicLayout<Sizes>::channels_last(shape)
                                                             : BasicLayout<Sizes>::row_major(shape);
    views[gemm.outputs[0]] = {id, first, columns_of(graph, gemm), gemm_rows(graph, gemm), dense.strides, 0};
    first += columns_of(graph, gemm);
    for (std::vector<ValueId> pending = gemm.outputs; !pending.empty();) {
      const ValueId from = pending.back();
      pending.pop_back();
      for (const Merger::Id reader : nodes.readers(from)) {
        if (!is_plain_view(nodes[reader])) continue;
        SumsView seen = views.at(from);
        const std::optional<View> view = view_of(nodes[reader].op, graph[from].shape, seen.strides);
        if (!view) continue;
        seen.strides = view->strides, seen.offset += view->offset;
        views[pending.emplace_back(nodes[reader].outputs[0])] = std::move(seen);
      }
    }
  }
  return views;
}

Shape GemmReader::columns() const {
  Shape all;
  for (size_t i = 0; !views.empty() && i < views[0].size(); ++i) {
    for (const Shape& view : views) all.push_back(view[i]);
  }
  return all;
}

std::optional<GemmReader> find_reader(const Merger& nodes, const SumsViews& views, Merger::Id first) {
  const Graph& graph = nodes.graph();
  const auto is_concat = [&](std::optional<Merger::Id> id) { return id && joins_halves(graph, nodes[*id]); };
  std::optional<Merger::Id> concat = is_concat(first) ? first : sole_reader(nodes, first);
  if (is_elementwise(nodes[first])) {
    for (const ValueId input : nodes[first].inputs) {
      const std::optional<Merger::Id> writer = nodes.writer(input);
      if (is_concat(writer) && sole_reader(nodes, *writer) == first) concat = writer;
    }
  }
  if (is_concat(concat)) {
    const std::optional<Merger::Id> next = sole_reader(nodes, *concat);
    for (const Merger::Id last : {next && is_elementwise(nodes[*next]) ? *next : *concat, *concat}) {
      std::optional<GemmReader> reader = reader_ending_in(nodes, views, last, concat);
      if (reader && reader->layers.contains(first)) return reader;
    }
  }
  return is_elementwise(nodes[first]) ? reader_ending_in(nodes, views, first, std::nullopt) : std::nullopt;
}

std::optional<GemmReader> storing_reader(const Merger& nodes, const SumsViews& views, ValueId value) {
  GemmReader reader{.outputs = {value}, .shape = nodes.graph()[value].shape};
  return ReaderAnalysis(nodes, views, reader, 1).run() ? std::optional(std::move(reader)) : std::nullopt;
}

}  // namespace ridgeline::passes
