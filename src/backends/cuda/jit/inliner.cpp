#include "backends/cuda/jit/inliner.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/jit/settings.h"
#include "base/strides.h"

namespace ridgeline::cuda {
namespace {

/// The most registers for operands that are read before they are needed: for constants, and for the others.
constexpr int64_t most_early = 48, most_hoisted = 64;

}  // namespace

Types step_types_of(const Problem& problem) {
  return std::get<Composite>(problem.op)
      .step_types(OptionalTypes(problem.inputs.begin(), problem.inputs.end()));
}

Inliner::Inliner(Source& source, const Problem& problem, Types step_types)
    : source_(source),
      problem_(problem),
      op_(std::get<Composite>(problem.op)),
      types_(std::move(step_types)),
      scopes_(1) {
  source.append(kernel_file("inlined"));
  for (const std::optional<Operand>& input : problem.inputs)
    input_sizes_.push_back(input ? sizes_of(*input) : Extents());
  const bool open = is_open(problem);
  for (size_t step = 0; step < types_.size(); ++step) {
    Extents& sizes = step_sizes_.emplace_back();
    for (const int64_t size : types_[step].shape)
      sizes.emplace_back(size, open && (op_.body[step].open >> sizes.size() & 1) != 0);
  }
}

const Extents& Inliner::sizes(int64_t source) const {
  return source >= 0 ? input_sizes_[source] : step_sizes_[Composite::result_of(source)];
}

DType Inliner::type(int64_t source) const {
  return source >= 0 ? problem_.inputs[source]->type : types_[Composite::result_of(source)].type;
}

std::string Inliner::number(const std::string& key, Extent extent) {
  if (!source_.passes(extent)) return text(extent.value);
  std::string& name = parameters_[key];
  if (name.empty()) name = source_.size_text(extent);
  return name;
}

std::string Inliner::size_text(int64_t source, size_t axis) {
  return number(text("size ", source, " ", axis), sizes(source)[axis].at_least_one());
}

void Inliner::spread(std::string index, int64_t source, const Shape& axes, Position& position) {
  const Extents& all = sizes(source);
  position.coordinates.resize(all.size(), "0");
  auto left = std::ranges::count_if(axes, [&](int64_t axis) { return !all[axis].is(1); });
  for (auto axis = axes.rbegin(); left > 0; ++axis) {
    if (all[*axis].is(1)) continue;
    if (--left == 0) {
      position.coordinates[*axis] = index;
      return;
    }
    const std::string size = size_text(source, *axis);
    position.coordinates[*axis] = text("(", index, " % ", size, ")");
    index = text("(", index, " / ", size, ")");
  }
}

std::vector<Inliner::Piece> Inliner::pieces(int64_t source, size_t first_axis, const Position& row) {
  const Extents& all = sizes(source);
  Shape axes = identity_order(all.size());
  std::erase_if(axes, [&](int64_t axis) { return std::cmp_less(axis, first_axis) || all[axis].is(1); });
  const int64_t width = count_of(picked(all, axes)).value;
  Position position{row.coordinates};
  position.coordinates.resize(first_axis);
  if (!axes.empty())
    position.axis = axes.back(), position.lanes = vector_within(vector_, all[axes.back()].value);
  const int64_t vectors = width / position.lanes;
  std::vector<Piece> found;
  for (int64_t first = 0; first < vectors; first += threads_) {
    const bool whole = first + threads_ <= vectors;
    const std::string place = whole ? "place" : text("min(place, uidx(", vectors - first - 1, "))");
    spread(text("((", place, " + ", first, ") * ", position.lanes, ")"), source, axes, position);
    found.push_back({position, whole ? "true" : text("place < ", vectors - first)});
  }
  return found;
}

Inliner::Values Inliner::declare(int64_t source, int64_t lanes) {
  Values values{fresh(), lanes == 1};
  emit(wide_name(type(source)), " ", values.name, "[", lanes, "];\n");
  return values;
}

void Inliner::emit_block(std::string_view head, const std::function<std::string()>& compute) {
  scopes_.emplace_back();
  const std::string last = compute();
  const std::string code = std::move(scopes_.back().code);
  scopes_.pop_back();
  emit(head, " {\n", code, last, "}\n");
}

std::string Inliner::access(std::string_view call, const std::string& pointer, Slot slot,
                            const Operand& operand, const Position& position, std::string_view values) {
  if (parameters_.try_emplace(pointer).second) source_.bind(pointer, slot, operand.type);
  const Extents strides = strides_of(operand);
  std::string offset = "(0";
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis].is(0) || position.coordinates[axis] == "0") continue;
    append_text(offset, " + idx(", position.coordinates[axis], ") * ",
                number(text(pointer, " ", axis), strides[axis]));
  }
  offset += ")";
  return source_.access(call, {pointer, operand, strides, offset}, position.axis, position.lanes, values) +=
         ";\n";
}

Inliner::Values Inliner::load(const std::string& pointer, Slot slot, const Operand& operand,
                              Position position) {
  const Extent stride = position.lanes > 1 ? stride_at(operand, position.axis) : 0;
  if (stride.is(0)) position.lanes = 1;
  const Values values{fresh(), position.lanes == 1};
  const std::string declaration =
      text(wide_name(operand.type), " ", values.name, "[", position.lanes, "];\n");
  // Within a block, the coordinates may be valid only there.
  const bool can_move = scopes_.size() == 1;
  if (holds_ && can_move && computes_in_f32(operand.type) && !source_.passes(stride)) {
    const std::string words = text("held + ", code_.words);
    code_.held += access("hold", pointer, slot, operand, position, words);
    code_.words += ceil_div(position.lanes * static_cast<int64_t>(size_of(operand.type)), 4);
    emit(declaration, "unpack<", position.lanes, ", ", pointer, "_t>(", words, ", ", values.name, ");\n");
    return values;
  }
  const bool moves = can_move && !holds_ &&
                     (operand.constant ? (early_ += position.lanes) <= most_early
                                       : (hoisted_ += position.lanes) <= most_hoisted);
  std::string& code = !moves ? scopes_.back().code : operand.constant ? code_.early : loads_;
  append_text(code, declaration, access("load", pointer, slot, operand, position, values.name));
  return values;
}

Inliner::Values Inliner::value(int64_t source, Position position) {
  const int64_t step = Composite::result_of(source);
  if (const auto found = in_registers_.find(step); found != in_registers_.end()) return found->second;
  std::string key = text(source, position.lanes > 1 ? text(" ", position.axis, " ", position.lanes) : "");
  for (size_t axis = 0; axis < position.coordinates.size(); ++axis) {
    if (sizes(source)[axis].is(1)) position.coordinates[axis] = "0";
    append_text(key, ",", position.coordinates[axis]);
  }
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.known.find(key); found != scope.known.end()) return found->second;
  }
  Values values;
  if (source >= 0) {
    values = load(text("in", source), Slot::input(source), *problem_.inputs[source], position);
  } else if (const auto stored = in_memory_.find(step); stored != in_memory_.end()) {
    values = load(text("step", step), stored->second.slot, stored->second.operand, position);
  } else {
    values = compute(source, position);
  }
  return scopes_.back().known[key] = values;
}

std::string Inliner::array(int64_t source, const Position& position) {
  const Values values = value(source, position);
  if (!values.uniform || position.lanes == 1) return values.name;
  const Values each = declare(source, position.lanes);
  emit("UNROLL for (int i = 0; i < ", position.lanes, "; ++i) ", each.at("i"), " = ", values.at("i"), ";\n");
  return each.name;
}

void Inliner::store(const Stored& to, const Position& position, std::string_view values,
                    std::string_view condition) {
  emit("if (", condition, ") { ",
       access("store", text("step", to.step), to.slot, to.operand, position, values), "}\n");
}

Inliner::Values Inliner::broadcast(int64_t operand, int64_t source, const Position& position) {
  const Extents &from = sizes(operand), &to = sizes(source);
  const size_t added = to.size() - from.size();
  Position there;
  for (size_t axis = added; axis < to.size(); ++axis) {
    const Extent size = from[axis - added];
    const bool repeats = size.is(1) || size.value != to[axis].value;
    there.coordinates.push_back(repeats ? "0" : position.coordinates[axis]);
    if (!repeats && axis == position.axis) there.axis = axis - added, there.lanes = position.lanes;
  }
  return value(operand, there);
}

Inliner::Values Inliner::lane_by_lane(int64_t source, const Position& position) {
  const Values values = declare(source, position.lanes);
  const std::string lane = fresh();
  Position one{position.coordinates};
  one.coordinates[position.axis] = text("(", position.coordinates[position.axis], " + ", lane, ")");
  emit_block(text("UNROLL for (uidx ", lane, " = 0; ", lane, " < ", position.lanes, "; ++", lane, ")"),
             [&] { return text(values.at(lane), " = ", value(source, one).at("0"), ";\n"); });
  return values;
}

Inliner::Code Inliner::take() {
  code_.main = std::exchange(loads_, "") + scopes_[0].code;
  scopes_ = {Scope()};
  in_registers_.clear();
  hoisted_ = early_ = 0;
  return std::exchange(code_, {});
}

std::string on_one_line(std::string code) {
  std::ranges::replace(code, '\n', ' ');
  return code;
}

}  // namespace ridgeline::cuda
