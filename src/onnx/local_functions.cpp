// ONNX's inliner ignores the defaults of attributes, skips a function of another opset and knows no limits.
// So each call is first given all its attributes, and a copy of the function that needs no others.

#include "onnx/local_functions.h"

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "onnx/graph_reader.h"
#include "onnx/limits.h"

namespace ridgeline::importer {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using NameSet = std::set<std::string>;

/// Null if it imports no such domain.
const onnx::OperatorSetIdProto* opset_of(const auto& owner, const std::string& domain) {
  for (const onnx::OperatorSetIdProto& opset : owner.opset_import()) {
    if (is_default_domain(domain) ? is_default_domain(opset.domain()) : opset.domain() == domain)
      return &opset;
  }
  return nullptr;
}

/// How many nodes the inliner will visit: under "" those that are known, and under the name of a graph
/// attribute how many times that graph comes on top.
using Counts = std::map<std::string, size_t>;

void add_counts(Counts& sum, const Counts& more, size_t times = 1) {
  for (const auto& [name, count] : more) {
    sum[name] += count * times;
    if (sum[name] > most_nodes)
      throw UserError("with its functions inlined it has over {} nodes, which is the limit", most_nodes);
  }
}

class Calls {
 public:
  explicit Calls(onnx::ModelProto& model) : model_(model) {
    originals_.Swap(model.mutable_functions());
    for (const onnx::FunctionProto& function : originals_) {
      by_id_[{function.domain(), function.name(), function.overload()}] = &function;
    }
  }

  /// Completes the calls among `nodes`, which lie in `owner` if that is not null, and were given the
  /// attributes `given`.
  Counts complete(Nodes& nodes, const onnx::FunctionProto* owner, const NameSet& given, int depth) {
    if (depth > deepest_calls)
      throw UserError("its functions call themselves, or nest over {} deep, which is the limit",
                      deepest_calls);
    Counts counts{{"", nodes.size()}};
    for (onnx::NodeProto& node : nodes) {
      auto& attributes = *node.mutable_attribute();
      const auto is_absent = [&](const onnx::AttributeProto& attribute) {
        return !attribute.ref_attr_name().empty() && !given.contains(attribute.ref_attr_name());
      };
      attributes.erase(std::remove_if(attributes.begin(), attributes.end(), is_absent), attributes.end());
      Counts uses;
      if (const auto callee = by_id_.find({node.domain(), node.op_type(), node.overload()});
          callee != by_id_.end()) {
        uses = complete_call(node, *callee->second, depth + 1);
        add_counts(counts, {{"", uses[""]}});
      } else if (owner != nullptr) {
        reconcile_opsets(node, *owner);
      }
      for (onnx::AttributeProto& attribute : attributes) {
        const size_t times = std::max<size_t>(uses[attribute.name()], 1);
        if (attribute.has_g()) {
          add_counts(counts, complete(*attribute.mutable_g()->mutable_node(), owner, given, depth + 1),
                     times);
        } else if (attribute.type() == onnx::AttributeProto::GRAPH) {
          add_counts(counts, {{attribute.ref_attr_name(), 1}}, times);
        }
      }
    }
    return counts;
  }

 private:
  struct Copy {
    std::string overload;
    Counts counts;
  };

  Counts complete_call(onnx::NodeProto& call, const onnx::FunctionProto& function, int depth) {
    NameSet given;
    for (const onnx::AttributeProto& attribute : call.attribute()) given.insert(attribute.name());
    for (const onnx::AttributeProto& fallback : function.attribute_proto()) {
      if (given.insert(fallback.name()).second) *call.add_attribute() = fallback;
    }
    auto found = copies_.find({&function, given});
    if (found == copies_.end()) {
      onnx::FunctionProto copy = function;
      const Counts counts = complete(*copy.mutable_node(), &function, given, depth);
      copy.clear_opset_import();
      copy.set_overload(std::to_string(copies_.size()));
      found = copies_.try_emplace({&function, given}, copy.overload(), counts).first;
      *model_.add_functions() = std::move(copy);
    }
    call.set_overload(found->second.overload);
    return found->second.counts;
  }

  /// As ONNX requires, an operator must be the same in the function's opset and in the model's.
  void reconcile_opsets(const onnx::NodeProto& node, const onnx::FunctionProto& owner) {
    const auto *own = opset_of(owner, node.domain()), *outer = opset_of(model_, node.domain());
    if (own == nullptr) return;
    if (outer == nullptr) outer = &(*model_.add_opset_import() = *own);
    const auto schema_in = [&](const onnx::OperatorSetIdProto& opset) {
      return onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(opset.version()),
                                            is_default_domain(node.domain()) ? "" : node.domain());
    };
    if (own->version() == outer->version() || schema_in(*own) == schema_in(*outer)) return;
    throw UserError(
        "its function '{}' uses {} of opset {}, which differs in the model's opset {}. Export both with one "
        "opset",
        owner.name(), node.op_type(), own->version(), outer->version());
  }

  onnx::ModelProto& model_;
  google::protobuf::RepeatedPtrField<onnx::FunctionProto> originals_;
  std::map<std::tuple<std::string, std::string, std::string>, const onnx::FunctionProto*> by_id_;
  std::map<std::pair<const onnx::FunctionProto*, NameSet>, Copy> copies_;
};

}  // namespace

void inline_local_functions(onnx::ModelProto& model) {
  if (model.functions_size() == 0) return;
  Calls(model).complete(*model.mutable_graph()->mutable_node(), nullptr, {}, 0);
  try {
    onnx::inliner::InlineLocalFunctions(model);
  } catch (const std::exception& error) {
    throw UserError("the model's functions cannot be inlined: {}. Export it without functions", error.what());
  }
}

}  // namespace ridgeline::importer
