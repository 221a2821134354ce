// What the Inliner writes for each kind of step.

#include <algorithm>
#include <utility>

#include "backends/cuda/jit/inliner.h"
#include "base/error.h"
#include "base/strides.h"
#include "ops/fusions/fused_loop.h"

namespace ridgeline::cuda {
namespace {

std::string each_lane(int64_t lanes) { return text("UNROLL for (int i = 0; i < ", lanes, "; ++i) "); }

std::string copy_of(const Inliner::Values& to, const Inliner::Values& from, int64_t lanes) {
  return text(each_lane(lanes), to.at("i"), " = ", from.at("i"), ";\n");
}

/// The function that a reduction applies, and the value that it starts from.
std::string_view combination_of(const Reduce& op) {
  switch (op.kind) {
    case Reduce::Kind::sum:
    case Reduce::Kind::mean: return "fn_add";
    case Reduce::Kind::max: return "fn_max";
    case Reduce::Kind::min: return "fn_min";
    default: throw UserError("a fused loop cannot take the {}", name_of(op.kind));
  }
}

std::string_view start_of(std::string_view combine) {
  return combine == "fn_add" ? "0" : combine == "fn_min" ? "infinity()" : "-infinity()";
}

std::string share_of(int64_t count) {
  return text("f32(", real_literal(1.0 / static_cast<double>(count)), ")");
}

Shape axes_above_one(const Extents& sizes) {
  Shape axes = identity_order(sizes.size());
  std::erase_if(axes, [&](int64_t axis) { return sizes[axis].is(1); });
  return axes;
}

/// Takes from the ends of two shapes' axes the fewest that hold the same elements. Open sizes that are equal
/// now may differ in another call, so they are taken apart only if the shapes agree in all the rest.
std::pair<Shape, Shape> last_group(const Extents& from, Shape& from_axes, const Extents& to, Shape& to_axes) {
  const bool alike = std::ranges::equal(from_axes, to_axes, [&](int64_t a, int64_t b) {
    return from[a].value == to[b].value && from[a].open == to[b].open;
  });
  std::pair<Shape, Shape> group;
  Extent from_count = 1, to_count = 1;
  const auto take = [](Shape& axes, Shape& taken, const Extents& sizes, Extent& count) {
    taken.insert(taken.begin(), axes.back());
    count = count * sizes[axes.back()];
    axes.pop_back();
  };
  take(from_axes, group.first, from, from_count);
  take(to_axes, group.second, to, to_count);
  while (!alike && (!from_axes.empty() || !to_axes.empty()) &&
         (from_count.open || to_count.open || from_count.value != to_count.value)) {
    const bool takes_from = to_axes.empty() || (!from_axes.empty() && from_count.value <= to_count.value);
    takes_from ? take(from_axes, group.first, from, from_count) : take(to_axes, group.second, to, to_count);
  }
  return group;
}

}  // namespace

Inliner::Values Inliner::compute(int64_t source, const Position& position) {
  const Composite::Step& step = op_.body[Composite::result_of(source)];
  const Call call{source, step.inputs, position};
  return std::visit(
      [&](const auto& op) -> Values {
        if constexpr (requires { this->compute(op, call); }) return this->compute(op, call);
        throw UserError("a fused loop cannot hold a {}", op.name);
      },
      step.op);
}

Inliner::Values Inliner::compute(const Pointwise& op, const Call& call) {
  std::vector<std::string> operands;
  int64_t lanes = 1;
  for (const int64_t input : call.inputs) {
    const Values operand = broadcast(input, call.source, call.position);
    operands.push_back(operand.at("i"));
    if (!operand.uniform) lanes = call.position.lanes;
  }
  const Values values = declare(call.source, lanes);
  emit(each_lane(lanes), "{\n", program_text(op, operands));
  for (const int64_t rounded : op.quantised_floats()) emit("report_nan<1>(fault, &t", rounded, ");\n");
  emit(values.at("i"), " = t", op.results[0], ";\n}\n");
  return values;
}

Inliner::Values Inliner::compute(const Transpose& op, const Call& call) {
  Position there = call.position;
  for (size_t axis = 0; axis < op.order.size(); ++axis)
    there.coordinates[op.order[axis]] = call.position.coordinates[axis];
  if (there.lanes > 1) there.axis = op.order[there.axis];
  return value(call.inputs[0], there);
}

Inliner::Values Inliner::compute(const Slice& op, const Call& call) {
  Position there = call.position;
  if (there.lanes > 1 && (op.steps[there.axis] != 1 || op.starts[there.axis] % there.lanes != 0))
    return lane_by_lane(call.source, there);
  for (size_t axis = 0; axis < op.steps.size(); ++axis) {
    const int64_t start = op.starts[axis];
    std::string& coordinate = there.coordinates[axis];
    if (coordinate == "0") {
      coordinate = text(start);
    } else if (start != 0 || op.steps[axis] != 1) {
      coordinate = text("(", coordinate, " * uidx(", op.steps[axis], ") + ", start, ")");
    }
  }
  return value(call.inputs[0], there);
}

Inliner::Values Inliner::compute(const Expand& /*op*/, const Call& call) {
  return broadcast(call.inputs[0], call.source, call.position);
}

Inliner::Values Inliner::compute(const Reshape& /*op*/, const Call& call) {
  const Position& position = call.position;
  const Extents &from = sizes(call.inputs[0]), &to = sizes(call.source);
  Position there{std::vector<std::string>(from.size(), "0"), 0, position.lanes};
  for (Shape from_axes = axes_above_one(from), to_axes = axes_above_one(to);
       !from_axes.empty() && !to_axes.empty();) {
    const auto [old_axes, new_axes] = last_group(from, from_axes, to, to_axes);
    if (position.lanes > 1 && std::ranges::count(new_axes, position.axis) > 0) {
      there.axis = old_axes.back();
      const bool stays = std::cmp_equal(new_axes.back(), position.axis) &&
                         (new_axes.size() == 1 || to[position.axis].unit % position.lanes == 0) &&
                         (old_axes.size() == 1 || from[there.axis].unit % position.lanes == 0);
      if (!stays) return lane_by_lane(call.source, position);
    }
    std::string index = position.coordinates[new_axes[0]];
    for (const int64_t axis : std::span(new_axes).subspan(1))
      index = text("(", index, " * ", size_text(call.source, axis), " + ", position.coordinates[axis], ")");
    spread(index, call.inputs[0], old_axes, there);
  }
  return value(call.inputs[0], there);
}

Inliner::Values Inliner::compute(const Concat& op, const Call& call) {
  const Position& position = call.position;
  const auto splits_lanes = [&](int64_t part) { return sizes(part)[op.axis].unit % position.lanes != 0; };
  if (std::cmp_equal(position.axis, op.axis) && std::ranges::any_of(call.inputs, splits_lanes))
    return lane_by_lane(call.source, position);
  const Values values = declare(call.source, position.lanes);
  const std::string& coordinate = position.coordinates[op.axis];
  Position there = position;
  Extent end = 0;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    end = end + sizes(call.inputs[i])[op.axis];
    const std::string bound =
        i + 1 < call.inputs.size() ? number(text("end ", call.source, " ", i), end) : "";
    emit_block(text(i > 0 ? "else " : "", bound.empty() ? "" : text("if (", coordinate, " < ", bound, ")")),
               [&] { return copy_of(values, value(call.inputs[i], there), position.lanes); });
    there.coordinates[op.axis] = text("(", coordinate, " - ", bound, ")");
  }
  return values;
}

Inliner::Values Inliner::compute(const Pad& op, const Call& call) {
  if (op.mode != Pad::Mode::constant) throw UserError("a fused layer can pad only with a constant");
  if (call.position.lanes > 1) return lane_by_lane(call.source, call.position);
  Position there = call.position;
  std::string inside = "true";
  for (size_t axis = 0; axis < there.coordinates.size(); ++axis) {
    if (op.begin[axis] == 0 && op.end[axis] == 0) continue;
    // The padding reads the last element in vain, so that no read needs a branch.
    const std::string moved = text("uidx(", there.coordinates[axis], " - ", int64_t{op.begin[axis]}, ")");
    const std::string size = size_text(call.inputs[0], axis);
    append_text(inside, " && ", moved, " < ", size);
    there.coordinates[axis] = text("min(", moved, ", uidx(", size, " - 1))");
  }
  const std::string element = value(call.inputs[0], there).at("0");
  const Values values = declare(call.source, 1);
  emit(values.at("0"), " = ", inside, " ? ", element, " : ", wide_name(type(call.source)), "(",
       real_literal(op.value), ");\n");
  return values;
}

Inliner::Values Inliner::compute(const Gather& op, const Call& call) {
  const Position& position = call.position;
  const int64_t data = call.inputs[0], indices = call.inputs[1];
  // The result's axes from `first` up to `last` are those of the indices.
  const size_t first = op.elements ? 0 : op.axis, last = first + sizes(indices).size();
  if (position.lanes > 1 && position.axis >= first && position.axis < last)
    return lane_by_lane(call.source, position);
  const auto begin = position.coordinates.begin();
  const std::string given = value(indices, {{begin + first, begin + last}}).at("0"), index = fresh();
  const std::string entries = number(text("entries ", data, " ", op.axis), sizes(data)[op.axis]);
  emit("const i64 ", index, " = ", given, " < 0 ? i64(", given, ") + ", entries, " : ", given, ";\n");

  Position there = position;
  if (!op.elements) {
    there.coordinates.erase(there.coordinates.begin() + first, there.coordinates.begin() + last);
    there.coordinates.insert(there.coordinates.begin() + first, "");
    if (there.axis >= last) there.axis = there.axis + first + 1 - last;
  }
  there.coordinates[op.axis] = index;
  const Values values = declare(call.source, position.lanes);
  emit_block(text("if (u64(", index, ") < ", entries, ")"),
             [&] { return copy_of(values, value(data, there), position.lanes); });
  const auto lookup =
      std::count_if(op_.body.begin(), op_.body.begin() + Composite::result_of(call.source) + 1,
                    [](const Composite::Step& step) { return indexed_axis(step.op); });
  emit("else {\nif (fault != nullptr) *fault = ", lookup, ";\n", each_lane(position.lanes), values.at("i"),
       " = ", is_float(type(data)) ? "not_a_number()" : "0", ";\n}\n");
  return values;
}

Inliner::Values Inliner::of_row(const Call& call, size_t first_axis,
                                const std::function<Values(const Position&)>& find) {
  Position row{call.position.coordinates};
  row.coordinates.resize(first_axis);
  const std::string key = fmt::format("row {} {}", call.source, fmt::join(row.coordinates, ","));
  if (const auto found = scopes_[0].known.find(key); found != scopes_[0].known.end()) return found->second;
  if (key.find("place") != std::string::npos || (call.position.lanes > 1 && call.position.axis < first_axis))
    throw UserError("a fused loop mixes the rows of a step that reduces them");
  std::vector<Scope> inner(std::make_move_iterator(scopes_.begin() + 1),
                           std::make_move_iterator(scopes_.end()));
  scopes_.resize(1);
  const Values values = find(row);
  scopes_[0].known[key] = values;
  std::ranges::move(inner, std::back_inserter(scopes_));
  return values;
}

void Inliner::combine_row(int64_t source, size_t first_axis, const Position& row, std::string_view total,
                          std::string_view combine, std::string_view term) {
  emit(total, " = ", start_of(combine), ";\n");
  for (const auto& [position, inside] : pieces(source, first_axis, row)) {
    const Values x = value(source, position);
    emit("if (", inside, ") { ", each_lane(position.lanes), "{ const f32 x = ", x.at("i"), "; ", total, " = ",
         combine, "(", total, ", ", term, "); } }\n");
  }
  emit(total, " = across_threads<", threads_, ", BLOCK>(", total, ", [](f32 a, f32 b) { return ", combine,
       "(a, b); });\n");
}

Inliner::Values Inliner::compute(const Reduce& op, const Call& call) {
  const int64_t x = call.inputs[0], count = count_of(picked(sizes(x), op.axes)).value;
  const std::string_view combine = combination_of(op);
  const auto finish = [&](const Values& values, int64_t lanes) {
    if (op.kind == Reduce::Kind::mean) emit(each_lane(lanes), values.at("i"), " *= ", share_of(count), ";\n");
    return values;
  };
  if (const std::optional<size_t> axis = row_axis(op, sizes(x).size())) {
    return of_row(call, *axis, [&](const Position& row) {
      const Values total = declare(call.source, 1);
      combine_row(x, *axis, row, total.at("0"), combine, "x");
      return finish(total, 1);
    });
  }
  const int64_t lanes = call.position.lanes;
  const Values totals = declare(call.source, lanes);
  const std::string term = fresh();
  Position there = call.position;
  spread(term, x, op.axes, there);
  emit(each_lane(lanes), totals.at("i"), " = ", start_of(combine), ";\n");
  emit_block(text("_Pragma(\"unroll 4\") for (uidx ", term, " = 0; ", term, " < ", count, "; ++", term, ")"),
             [&] {
               return text(each_lane(lanes), totals.at("i"), " = ", combine, "(", totals.at("i"), ", ",
                           value(x, there).at("i"), ");\n");
             });
  return finish(totals, lanes);
}

Inliner::Values Inliner::compute(const Norm& op, const Call& call) {
  const int64_t x = call.inputs[Norm::x];
  const bool centred = op.kind == Norm::Kind::layer;
  // Deviations are taken from the first element, so a constant row has exactly none, whatever epsilon is.
  const auto deviation = [&](const Values& found, std::string_view element) {
    return centred ? text("(", element, " - ", found.at("1"), " - ", found.at("2"), ")") : text(element);
  };
  const Values found = of_row(call, op.axis, [&](Position row) {
    const Values made = declare(call.source, 3);
    const std::string share = share_of(count_of({sizes(x).begin() + op.axis, sizes(x).end()}).value);
    if (centred) {
      row.coordinates.resize(sizes(x).size(), "0");
      const std::string origin = value(x, row).at("0");
      emit(made.at("1"), " = ", origin, ";\n");
      combine_row(x, op.axis, row, made.at("2"), "fn_add", text("x - ", made.at("1")));
      emit(made.at("2"), " *= ", share, ";\n");
    }
    combine_row(x, op.axis, row, made.at("0"), "fn_add",
                text(deviation(made, "x"), " * ", deviation(made, "x")));
    emit(made.at("0"), " = rsqrt(", made.at("0"), " * ", share, " + f32(", real_literal(op.epsilon), "));\n");
    return made;
  });
  std::string result = text(deviation(found, value(x, call.position).at("i")), " * ", found.at("0"));
  for (const auto& [index, sign] : {std::pair(Norm::scale, " * "), {Norm::bias, " + "}}) {
    if (index < call.inputs.size() &&
        (call.inputs[index] < 0 || problem_.input(call.inputs[index]) != nullptr))
      append_text(result, sign, broadcast(call.inputs[index], call.source, call.position).at("i"));
  }
  const Values values = declare(call.source, call.position.lanes);
  emit(each_lane(call.position.lanes), values.at("i"), " = ", result, ";\n");
  return values;
}

Inliner::Values Inliner::compute(const Softmax& op, const Call& call) {
  const int64_t x = call.inputs[0];
  const Values found = of_row(call, op.axis, [&](const Position& row) {
    const Values made = declare(call.source, 2);
    combine_row(x, op.axis, row, made.at("0"), "fmax", "x");
    combine_row(x, op.axis, row, made.at("1"), "fn_add", text("fn_exp(x - ", made.at("0"), ")"));
    emit(made.at("1"), op.log ? " = log(" : " = 1 / (", made.at("1"), ");\n");
    return made;
  });
  const std::string shifted = text("(", value(x, call.position).at("i"), " - ", found.at("0"), ")");
  const Values values = declare(call.source, call.position.lanes);
  emit(each_lane(call.position.lanes), values.at("i"), op.log ? " = " : " = fn_exp", shifted,
       op.log ? " - " : " * ", found.at("1"), ";\n");
  return values;
}

}  // namespace ridgeline::cuda
