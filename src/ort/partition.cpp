#include "ort/partition.h"

#include <algorithm>

#include "base/text.h"

namespace ridgeline::ort {
namespace {

/// A part of a model is worth its calls and copies only if one of its operators has such a name.
constexpr std::string_view heavy_words[] = {"Conv",      "MatMul", "Gemm", "Einsum",
                                            "Attention", "LSTM",   "GRU",  "RNN"};

bool is_heavy(Ort::ConstNode node) {
  const std::string type = node.GetOperatorType();
  return std::ranges::any_of(heavy_words,
                             [&](std::string_view word) { return type.find(word) != type.npos; }) ||
         std::ranges::any_of(node.GetSubgraphs(), [](const Ort::AttrNameSubgraph& body) {
           return std::ranges::any_of(body.sub_graph.GetNodes(), is_heavy);
         });
}

/// Without those that a node leaves out.
Values present(Values values, const Values& more = {}) {
  values.insert(values.end(), more.begin(), more.end());
  std::erase_if(values, [](const OrtValueInfo* value) { return value == nullptr; });
  return values;
}

/// Null if it is no tensor, or nothing is known of it.
Ort::ConstTensorTypeAndShapeInfo tensor_info(Ort::ConstValueInfo value) {
  const OrtTypeInfo* type = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &type)).IsOK() || type == nullptr ||
      Ort::ConstTypeInfo(type).GetONNXType() != ONNX_TYPE_TENSOR)
    return Ort::ConstTensorTypeAndShapeInfo(nullptr);
  return Ort::ConstTypeInfo(type).GetTensorTypeAndShapeInfo();
}

bool holds_text(Ort::ConstValueInfo value) {
  const auto info = tensor_info(value);
  return info != nullptr && info.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
}

bool has_rank(Ort::ConstValueInfo value) {
  const auto info = tensor_info(value);
  return info != nullptr && info.HasShape();
}

int64_t open_sizes_of(Ort::ConstValueInfo value) {
  return has_rank(value) ? std::ranges::count(tensor_info(value).GetShape(), -1) : 0;
}

/// ONNX Runtime infers no shape for the first four.
bool keeps_shape(Ort::ConstNode node) {
  static const std::set<std::string> operators{"ai.onnx.ml.Binarizer", "ai.onnx.ml.Imputer",
                                               "ai.onnx.ml.Normalizer", "ai.onnx.ml.Scaler", ".Cast"};
  return operators.contains(node.GetDomain() + '.' + node.GetOperatorType());
}

}  // namespace

Partition::Partition(Ort::ConstGraph graph, const Ort::Logger& logger, Rules rules)
    : graph_(graph), logger_(logger), rules_(rules) {
  for (const auto& [domain, version] : graph.GetOperatorSets()) opsets_[domain] = version;
  for (const Ort::ConstValueInfo& value : graph.GetInputs())
    most_open_ = std::max(most_open_, open_sizes_of(value));
  std::set<std::string> names{""};
  std::map<std::string, size_t> writers;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    Step step{node, node.GetName(), node.GetOperatorType(),
              present(node.GetInputs(), node.GetImplicitInputs()), present(node.GetOutputs())};
    while (!names.insert(step.name).second)
      step.name = fmt::format("{}_{}", step.name.empty() ? step.type : step.name, steps_.size());
    for (const Ort::ConstValueInfo& value : step.reads) {
      if (const auto found = writers.find(value.GetName()); found != writers.end())
        step.sources.push_back(found->second);
    }
    for (const Ort::ConstValueInfo& value : step.writes) writers[value.GetName()] = steps_.size();
    guess_shapes(step);
    // An earlier provider has it, or it holds an engine.
    step.is_ours = node.GetEpName().empty() && step.type != "EPContext";
    if (const std::string reason = step.is_ours ? objection(node) : ""; !reason.empty()) leave(step, reason);
    steps_.push_back(std::move(step));
  }
}

std::string Partition::objection(Ort::ConstNode node) const {
  const std::string domain = node.GetDomain(), type = node.GetOperatorType();
  const int64_t opset = opsets_.contains(domain) ? opsets_.at(domain) : 1;
  if (rl_operator_is_supported(domain.c_str(), type.c_str(), opset) == 0)
    return fmt::format("{}{}{} of opset {} is not supported", domain, domain.empty() ? "" : ".", type, opset);
  if (std::ranges::any_of(present(node.GetInputs(), node.GetOutputs()), holds_text))
    return "strings are not supported";
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (attribute.GetName() == "seed" && type != "Dropout")
      return "its seed asks for ONNX Runtime's own numbers";
  }
  for (const Ort::AttrNameSubgraph& body : node.GetSubgraphs()) {
    if (!rules_.takes_bodies)
      return "before release 1.28, ONNX Runtime does not give a plugin what a body reads";
    for (const Ort::ConstNode& inner : body.sub_graph.GetNodes()) {
      if (std::string reason = objection(inner); !reason.empty()) return reason;
    }
  }
  return "";
}

/// Most operators give the shape of their first input.
void Partition::guess_shapes(const Step& step) {
  Guess guess{{-1, -1}};
  if (!step.reads.empty()) {
    const Ort::ConstValueInfo first = step.reads.front();
    guess = has_rank(first) ? Guess{tensor_info(first).GetShape(), true}
                            : guesses_.try_emplace(first.GetName(), guess).first->second;
  }
  guess.is_sure = guess.is_sure && keeps_shape(step.node);
  for (const Ort::ConstValueInfo& value : present(step.reads, step.writes)) {
    if (!has_rank(value)) guesses_.try_emplace(value.GetName(), Guess{guess.shape});
  }
  if (guess.is_sure && !has_rank(step.writes.front())) guesses_[step.writes.front().GetName()] = guess;
}

/// Nothing if its declared shape can be trusted.
std::optional<Partition::Guess> Partition::guess_for(Ort::ConstValueInfo value) const {
  const auto found = guesses_.find(value.GetName());
  std::optional<Guess> known = found != guesses_.end() ? std::optional(found->second) : std::nullopt;
  const bool is_inner = !value.IsRequiredGraphInput() && !value.IsOptionalGraphInput();
  if (!rules_.takes_guesses || !is_inner || (!known && !has_rank(value))) return known;
  // A model whose inputs were opened by an edit still declares the sizes that its inner tensors had.
  const std::vector<int64_t> shape = known ? known->shape : tensor_info(value).GetShape();
  return std::ranges::count(shape, -1) < most_open_ ? Guess{shape} : known;
}

/// Why an engine cannot have it as a port, or "".
std::string Partition::port_fault(Ort::ConstValueInfo value, bool is_input) const {
  const auto info = tensor_info(value);
  if (info == nullptr || !port_type(info.GetElementType()))
    return fmt::format("'{}' is not a tensor of a type that an engine takes or gives", value.GetName());
  if (!is_input || info.HasShape() || rules_.takes_guesses || guesses_.at(value.GetName()).is_sure) return "";
  return fmt::format("a stored engine needs the rank of '{}', which the model does not declare",
                     value.GetName());
}

void Partition::leave(Step& step, const std::string& reason) {
  if (!std::exchange(step.is_ours, false)) return;
  say(logger_, ORT_LOGGING_LEVEL_INFO,
      fmt::format("Node '{}' ({}) is left to ONNX Runtime: {}", step.name, step.type, reason));
}

/// A step's level is the most times that a path to it leaves our steps. Ours of one level form a group.
std::vector<Partition::Group> Partition::groups() const {
  const auto leaves = [&](size_t from, size_t to) {
    return steps_[from].is_ours && !steps_[to].is_ours ? 1 : 0;
  };
  std::vector<int> levels(steps_.size());
  std::vector<bool> is_constant(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    for (const size_t source : step.sources)
      levels[i] = std::max(levels[i], levels[source] + leaves(source, i));
    const auto constants =
        std::ranges::count_if(step.reads, &Ort::ConstValueInfo::IsConstantInitializer) +
        std::ranges::count_if(step.sources, [&](size_t at) -> bool { return is_constant[at]; });
    is_constant[i] = step.is_ours && constants == std::ssize(step.reads);
  }
  // What only prepares weights goes with its first reader, whose engine then has them as constants.
  std::vector<std::optional<int>> latest(steps_.size());
  for (size_t i = steps_.size(); i-- > 0;) {
    if (is_constant[i] && latest[i]) levels[i] = *latest[i];
    for (const size_t source : steps_[i].sources) {
      const int level = levels[i] - leaves(source, i);
      latest[source] = std::min(latest[source].value_or(level), level);
    }
  }
  std::map<int, Group> by_level;
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (steps_[i].is_ours) by_level[levels[i]].push_back(i);
  }
  std::vector<Group> result;
  for (auto& [level, group] : by_level) result.push_back(std::move(group));
  return result;
}

Part Partition::part_of(const Group& group) const {
  Part part{.is_whole_model = group.size() == steps_.size()};
  std::set<std::string> seen, wanted;
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (std::ranges::binary_search(group, i)) continue;
    for (const Ort::ConstValueInfo& value : steps_[i].reads) wanted.insert(value.GetName());
  }
  for (const size_t index : group) {
    const Step& step = steps_[index];
    part.nodes.push_back(step.node);
    part.names.push_back(step.name);
    for (const Ort::ConstValueInfo& value : step.reads) {
      if (seen.insert(value.GetName()).second)
        (value.IsConstantInitializer() ? part.constants : part.inputs).push_back(value);
    }
    for (const Ort::ConstValueInfo& value : step.writes) {
      seen.insert(value.GetName());
      if (value.IsGraphOutput() || wanted.contains(value.GetName())) part.outputs.push_back(value);
    }
  }
  for (const Ort::ConstValueInfo& value : part.inputs) {
    if (const std::optional<Guess> guess = guess_for(value)) {
      part.guesses[value.GetName()] = guess->shape;
      part.is_unsure |= !guess->is_sure;
    }
  }
  // Samples may give their tensors by place, so the model's ports keep their order.
  const auto order_as = [](Values& ports, const Values& declared) {
    std::map<std::string, size_t> places;
    for (const Ort::ConstValueInfo& value : declared) places.emplace(value.GetName(), places.size() + 1);
    std::ranges::stable_sort(ports, {}, [&](Ort::ConstValueInfo value) { return places[value.GetName()]; });
  };
  order_as(part.inputs, graph_.GetInputs());
  order_as(part.outputs, graph_.GetOutputs());
  for (const Ort::ConstValueInfo& value : graph_.GetInputs()) {
    if (!seen.contains(value.GetName())) part.absent_inputs.insert(value.GetName());
  }
  return part;
}

bool Partition::leave_bad_ports(const Group& group, const Part& part) {
  // A step that is left makes ports of its outputs, so one pass takes a whole run of unknown ranks.
  std::set<std::string> inputs, outputs;
  for (const Ort::ConstValueInfo& value : part.inputs) inputs.insert(value.GetName());
  for (const Ort::ConstValueInfo& value : part.outputs) outputs.insert(value.GetName());
  bool found = false;
  for (const size_t index : group) {
    Step& step = steps_[index];
    const auto look = [&](const Values& values, const std::set<std::string>& ports, bool are_inputs) {
      for (const Ort::ConstValueInfo& value : values) {
        const std::string fault = ports.contains(value.GetName()) ? port_fault(value, are_inputs) : "";
        if (!fault.empty()) leave(step, fault);
      }
    };
    look(step.reads, inputs, true);
    look(step.writes, outputs, false);
    if (step.is_ours) continue;
    found = true;
    for (const Ort::ConstValueInfo& value : step.writes) inputs.insert(value.GetName());
  }
  return found;
}

bool Partition::leave_sliver(const Group& group) {
  if (group.size() == steps_.size() ||
      std::ranges::any_of(group, [&](size_t index) { return is_heavy(steps_[index].node); }))
    return false;
  for (const size_t index : group) leave(steps_[index], "its part has too little work");
  return true;
}

std::vector<Part> Partition::parts() {
  for (;;) {
    const std::vector<Group> all = groups();
    bool changed = false;
    for (const Group& group : all) changed |= leave_sliver(group);
    if (changed) continue;
    std::vector<Part> result;
    for (const Group& group : all) changed |= leave_bad_ports(group, result.emplace_back(part_of(group)));
    if (!changed) return result;
  }
}

void Partition::hand_back(const Part& part, const std::string& message) {
  const std::set<std::string> names(part.names.begin(), part.names.end());
  // A message names the outermost node first. One about weights names only their tensor.
  const Step* culprit = nullptr;
  size_t first = message.npos;
  for (const Step& step : steps_) {
    if (!names.contains(step.name)) continue;
    size_t place = message.find(fmt::format("node '{}'", printable(step.name)));
    for (const Ort::ConstValueInfo& value : step.reads) {
      if (value.IsConstantInitializer())
        place = std::min(place, message.find(fmt::format("tensor '{}'", printable(value.GetName()))));
    }
    if (place < first) first = place, culprit = &step;
  }
  // Each refusal costs a build, so an operator's second takes all its nodes along.
  const bool takes_all_alike = culprit != nullptr && !refused_.insert(culprit->type).second;
  say(logger_, ORT_LOGGING_LEVEL_WARNING,
      fmt::format("{} handed back to ONNX Runtime: {}",
                  culprit == nullptr ? fmt::format("A part of {} nodes is", names.size())
                  : takes_all_alike  ? fmt::format("All {} nodes are", culprit->type)
                                     : fmt::format("Node '{}' is", culprit->name),
                  message));
  for (Step& step : steps_) {
    if (culprit == nullptr ? names.contains(step.name)
                           : &step == culprit || (takes_all_alike && step.type == culprit->type))
      step.is_ours = false;
  }
}

}  // namespace ridgeline::ort
