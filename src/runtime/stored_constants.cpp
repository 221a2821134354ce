#include "runtime/stored_constants.h"

#include "base/size_limits.h"
#include "base/stored_json.h"
#include "ir/emit.h"
#include "ops/infer.h"
#include "ops/op_json.h"

namespace ridgeline {
namespace {

constexpr int64_t least_computed_bytes = 256 << 10;
/// Packed weights grow less than this, and would take too long to unpack at each start.
constexpr int64_t least_growth = 32;
/// The same two for what is derived from the file's other constants. A step's text takes about that much.
constexpr int64_t least_derived_bytes = 1 << 10, least_derived_growth = 2;
constexpr int most_stored_steps = 64;

}  // namespace

ConstantWriter::Cost ConstantWriter::cost_of(const Constant& constant, int depth) {
  if (derives_ && sections_.contains(constant.id())) return {};
  const Cost whole{TensorType{constant.type(), constant.shape()}.bytes()};
  const Origin* origin = constant.origin();
  if (origin == nullptr || whole.bytes < (derives_ ? least_derived_bytes : least_computed_bytes) ||
      is_matrix_op(origin->op))
    return whole;
  if (const auto found = costs_.find(constant.id()); found != costs_.end()) return found->second;
  Cost steps{0, 1};
  for (const std::optional<Constant>& input : origin->inputs) {
    const Cost part = !input ? Cost() : depth < most_stored_steps ? cost_of(*input, depth + 1) : whole;
    steps.bytes += part.bytes, steps.steps += part.steps;
  }
  return costs_[constant.id()] =
             steps.bytes * (derives_ ? least_derived_growth : least_growth) <= whole.bytes &&
                     steps.steps <= most_stored_steps
                 ? steps
                 : whole;
}

nlohmann::json ConstantWriter::add(const Constant& constant) {
  if (cost_of(constant).steps == 0) {
    const auto [entry, fresh] =
        sections_.try_emplace(constant.id(), fmt::format("constant/{}", sections_.size()));
    if (fresh) writer_.add(entry->second, constant.load().bytes());
    return entry->second;
  }
  nlohmann::json inputs = nlohmann::json::array();
  for (const std::optional<Constant>& input : constant.origin()->inputs) {
    inputs.push_back(input ? nlohmann::json{{"type", name_of(input->type())},
                                            {"shape", input->shape()},
                                            {"constant", add(*input)}}
                           : nlohmann::json());
  }
  return {
      {"op", op_to_json(constant.origin()->op)}, {"inputs", inputs}, {"output", constant.origin()->output}};
}

Constant stored_constant(const nlohmann::json& entry, const TensorType& type, const Sections& sections,
                         int depth) {
  check_size(type.shape, "a constant");
  if (entry.is_string()) {
    const auto found = sections.find(entry);
    if (found == sections.end() || static_cast<int64_t>(found->second.size) != type.bytes())
      throw InternalError("section {} is missing, or has the wrong size", entry.dump());
    const Section& section = found->second;
    const Hash id =
        combine(section.checksum, hash_of(std::string(name_of(type.type)) + shape_text(type.shape)));
    return {type.type, type.shape, id,
            [section, type] { return Tensor(type.type, type.shape, section.read()); }};
  }
  if (depth > most_stored_steps) throw InternalError("a constant takes too many steps");
  Origin origin{op_from_json(entry.at("op")), {}, stored::integer_of<uint32_t>(entry.at("output"))};
  OptionalTypes types;
  for (const nlohmann::json& input : entry.at("inputs")) {
    types.emplace_back();
    origin.inputs.emplace_back();
    if (input.is_null()) continue;
    types.back() = {stored::enum_of<DType>(input.at("type")), stored::integers_of(input.at("shape"))};
    origin.inputs.back() = stored_constant(input.at("constant"), *types.back(), sections, depth + 1);
  }
  if (is_control(origin.op) || infer_outputs(origin.op, types).at(origin.output) != type)
    throw InternalError("a constant's steps give another type");
  return recipe_of(std::move(origin), type);
}

}  // namespace ridgeline
