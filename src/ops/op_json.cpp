#include "ops/op_json.h"

#include "base/size_json.h"

namespace ridgeline {
namespace {

using nlohmann::json;

constexpr std::string_view composite_tag = "composite";

template <size_t index = 0>
Op default_op(std::string_view name) {
  if constexpr (index == std::variant_size_v<Op>) {
    throw UserError("unknown operator '{}'", name);
  } else if constexpr (std::is_same_v<std::variant_alternative_t<index, Op>, Composite>) {
    return name == composite_tag ? Op(Composite{}) : default_op<index + 1>(name);
  } else {
    using Candidate = std::variant_alternative_t<index, Op>;
    return name == Candidate::name ? Op(Candidate{}) : default_op<index + 1>(name);
  }
}

}  // namespace

template <>
struct stored::Coded<Op> {
  static json write(const Op& op) { return op_to_json(op); }
  static Op read(const json& object) {
    if (object.value("op", "") == composite_tag) throw UserError("a composite holds another");
    return op_from_json(object);
  }
};

json op_to_json(const Op& op) {
  json object = std::visit([](const auto& specific) { return stored::write(specific); }, op);
  object["op"] = std::holds_alternative<Composite>(op) ? composite_tag : op_name(op);
  return object;
}

json all_attributes(Op op) {
  json object = json::object();
  const auto add = [&](const char* name, const auto& field) { object[name] = stored::write(field); };
  std::visit([&](auto& specific) { specific.fields(add); }, op);
  return object;
}

Op op_from_json(const json& object) {
  json attributes = object;
  Op op = default_op(attributes.at("op").get<std::string>());
  attributes.erase("op");
  std::visit([&](auto& specific) { stored::read(attributes, specific); }, op);
  if (const auto* composite = std::get_if<Composite>(&op);
      composite != nullptr && (composite->main < 0 || composite->main >= std::ssize(composite->body)))
    throw UserError("a composite lacks its main step");
  return op;
}

std::string op_text(const Op& op) { return op_to_json(op).dump(); }

}  // namespace ridgeline
