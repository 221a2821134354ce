#include "ops/plugin_calls.h"

#include "ops/checks.h"
#include "ops/plugins.h"

struct rl_size_expression {
  ridgeline::Size size;
};

namespace ridgeline {
namespace {

static_assert(static_cast<int>(DType::boolean) == RL_BOOL);

rl_type shown_type(DType type) {
  ops::require(type <= DType::boolean, "a plugin takes no {}", name_of(type));
  return static_cast<rl_type>(type);
}

/// What lies behind the rl_shaping that a plugin is given.
class Shaping : rl_shaping {
 public:
  Shaping(const PluginAttributes& given, const OptionalValueTypes& types, size_t count)
      : rl_shaping{}, attributes_(given), outputs_(count) {
    for (const std::optional<ValueType>& input : types) {
      std::vector<rl_size>& shape = shapes_.emplace_back();
      for (const Size& size : input ? input->shape : Sizes()) shape.push_back(kept(size));
      values_.push_back(
          {input ? 1 : 0, input ? shown_type(input->type) : RL_F32, shape.data(), shape.size()});
    }
    static_cast<rl_shaping&>(*this) = {attributes_.data(), values_.data(), attributes_.size(),
                                       values_.size(),     count,          of_number,
                                       combined,           are_equal,      keep_output};
  }

  ValueTypes ask(const rl_operator& op) {
    if (const char* reason = op.shapes(this)) throw UserError("its plugin refuses it: {}", reason);
    ValueTypes all;
    for (const std::optional<ValueType>& output : outputs_) {
      if (!output) throw UserError("its plugin gives output {} no type and shape", all.size());
      for (const Size& size : all.emplace_back(*output).shape)
        ops::require(assume_at_most(0, size), "its plugin gives an output the shape {}",
                     shape_text(output->shape));
    }
    return all;
  }

 private:
  static Shaping& of(rl_shaping* node) { return static_cast<Shaping&>(*node); }
  rl_size kept(Size size) { return &sizes_.emplace_back(std::move(size)); }

  static rl_size of_number(rl_shaping* node, int64_t value) { return of(node).kept(value); }
  static rl_size combined(rl_shaping* node, rl_size a, rl_arithmetic how, rl_size b) {
    switch (how) {
      case RL_ADD: return of(node).kept(a->size + b->size);
      case RL_SUBTRACT: return of(node).kept(a->size - b->size);
      case RL_MULTIPLY: return of(node).kept(a->size * b->size);
      case RL_DIVIDE: return of(node).kept(a->size / b->size);
      case RL_LEAST: return of(node).kept(min_of(a->size, b->size));
      case RL_MOST: break;
    }
    return of(node).kept(max_of(a->size, b->size));
  }
  static int are_equal(rl_shaping* /*node*/, rl_size a, rl_size b) {
    return assume_equal(a->size, b->size) ? 1 : 0;
  }
  static void keep_output(rl_shaping* node, size_t index, rl_type type, const rl_size* shape, size_t rank) {
    if (index >= of(node).outputs_.size() || type > RL_BOOL) return;
    ValueType& output = of(node).outputs_[index].emplace(static_cast<DType>(type));
    for (const rl_size_expression* size : std::span(shape, rank)) output.shape.push_back(size->size);
  }

  ShownAttributes attributes_;
  std::deque<rl_size_expression> sizes_;
  std::deque<std::vector<rl_size>> shapes_;
  std::vector<rl_value> values_;
  OptionalValueTypes outputs_;
};

Types outputs_of_plugin(const PluginOp& op) {
  const ValueTypes outputs = op.infer({});
  return {outputs.begin(), outputs.end()};
}

const rl_kernel& checked_kernel(const PluginOp& op, bool on_gpu, const OptionalTypes& inputs) {
  const auto [plugin, definition] = find_plugin_operator(op.type);
  if (definition == nullptr || plugin->name != op.plugin)
    throw UserError("no plugin '{}' that defines {} is loaded", op.plugin, op.type);
  const rl_kernel& kernel = on_gpu ? definition->cuda : definition->cpu;
  ops::require(kernel.run != nullptr, "plugin '{}' has no {} kernel for {}", op.plugin,
               on_gpu ? "GPU" : "CPU", op.type);
  // Another version's kernel might write past the outputs.
  ops::require(plugin_shapes(*definition, op.attributes, {inputs.begin(), inputs.end()}, op.types.size()) ==
                   op.infer({}),
               "version {} of plugin '{}' gives {} other outputs. Build the engine again", plugin->version,
               op.plugin, op.type);
  return kernel;
}

}  // namespace

std::vector<std::string_view> listed_names(const char* const* list) {
  std::vector<std::string_view> names;
  for (; list != nullptr && *list != nullptr; ++list) names.emplace_back(*list);
  return names;
}

ShownAttributes::ShownAttributes(PluginAttributes attributes) : attributes_(std::move(attributes)) {
  for (PluginAttribute& one : attributes_) {
    rl_attribute& shown =
        shown_.emplace_back(one.name.c_str(), nullptr, nullptr, nullptr, one.integers.size());
    // An empty list is not null.
    one.integers.reserve(1), one.reals.reserve(1);
    switch (one.kind) {
      case PluginAttribute::Kind::integers: shown.integers = one.integers.data(); break;
      case PluginAttribute::Kind::reals:
        shown.reals = one.reals.data(), shown.count = one.reals.size();
        break;
      case PluginAttribute::Kind::text:
        shown.text = texts_.emplace_back(one.integers.begin(), one.integers.end()).c_str();
    }
  }
}

ValueTypes plugin_shapes(const rl_operator& op, const PluginAttributes& attributes,
                         const OptionalValueTypes& inputs, size_t output_count) {
  return Shaping(attributes, inputs, output_count).ask(op);
}

PluginKernel::PluginKernel(std::string what, const rl_kernel& kernel, PluginAttributes attributes,
                           OptionalTypes inputs, Types outputs)
    : what_(std::move(what)),
      kernel_(kernel),
      attributes_(std::move(attributes)),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)) {
  const auto shown = [](const TensorType& one) {
    return rl_operand{1, shown_type(one.type), one.shape.data(), one.shape.size()};
  };
  for (const std::optional<TensorType>& input : inputs_)
    operands_.push_back(input ? shown(*input) : rl_operand{});
  for (const TensorType& output : outputs_) operands_.push_back(shown(output));
  layer_ = {attributes_.data(), operands_.data(), operands_.data() + inputs_.size(),
            attributes_.size(), inputs_.size(),   outputs_.size()};
  size_t bytes = 0;
  if (const char* reason = kernel_.accept != nullptr ? kernel_.accept(&layer_, &bytes) : nullptr)
    throw UserError("{} declines it: {}", what_, reason);
  workspace_bytes_ = static_cast<int64_t>(std::min<size_t>(bytes, ops::max_elements));
}

PluginKernel::PluginKernel(const PluginOp& op, bool on_gpu, const OptionalTypes& inputs)
    : PluginKernel(fmt::format("{} of plugin '{}'", op.type, op.plugin), checked_kernel(op, on_gpu, inputs),
                   op.attributes, inputs, outputs_of_plugin(op)) {}

void PluginKernel::run(const rl_launch& launch) const {
  if (const char* reason = kernel_.run(&layer_, &launch)) throw UserError("{} failed: {}", what_, reason);
}

void on_one_thread(int /*threads*/, int64_t count, rl_part_function part, void* user) {
  if (count > 0) part(user, 0, count);
}

}  // namespace ridgeline
