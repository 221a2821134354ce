#include "tactics/plugin_provider.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ops/checks.h"
#include "ops/op_json.h"
#include "ops/plugins.h"

namespace ridgeline {
namespace {

/// Nothing if it is a program or a record, which a plugin is not shown.
std::optional<PluginAttribute> shown_attribute(const std::string& name, const nlohmann::json& value) {
  if (value.is_string()) return PluginAttribute::of_text(name, value.get<std::string>());
  if (value.is_number_float())
    return PluginAttribute{name, PluginAttribute::Kind::reals, {}, {value.get<double>()}};
  PluginAttribute attribute{name};
  for (const nlohmann::json& item : value.is_array() ? value : nlohmann::json::array({value})) {
    if (!item.is_boolean() && !item.is_number_integer()) return std::nullopt;
    attribute.integers.push_back(item.is_boolean() ? static_cast<int64_t>(item.get<bool>())
                                                   : item.get<int64_t>());
  }
  return attribute;
}

/// Those that the tactic knows. Any other must have its default.
PluginAttributes attributes_for(const rl_tactic& tactic, const Op& op) {
  const std::vector<std::string_view> known = listed_names(tactic.attributes);
  const nlohmann::json all = all_attributes(op), unusual = op_to_json(op);
  PluginAttributes attributes;
  for (const auto& [name, value] : all.items()) {
    const std::optional<PluginAttribute> shown =
        std::ranges::count(known, name) > 0 ? shown_attribute(name, value) : std::nullopt;
    ops::require(shown || !unusual.contains(name), "{} does not know the attribute '{}'", tactic.name, name);
    if (shown) attributes.push_back(*shown);
  }
  return attributes;
}

TensorType dense_type(const Operand& operand) {
  ops::require(is_row_major(operand.shape, operand.layout), "it takes only dense, row-major operands");
  return operand;
}

class PluginProvider final : public Provider {
 public:
  PluginProvider(const rl_plugin& plugin, DeviceKind kind, WrapKernel wrap)
      : plugin_(plugin),
        name_(fmt::format("{}{}", plugin_prefix, plugin.name)),
        on_gpu_(kind == DeviceKind::cuda),
        tactics_(plugin.tactics, kind == DeviceKind::reference ? 0 : plugin.tactic_count),
        wrap_(std::move(wrap)) {}

  std::string_view name() const override { return name_; }

  Offer offer(const Problem& problem, const LayerKnobs& /*knobs*/, int64_t workspace_limit,
              Depth /*depth*/) const override {
    Offer made{.reason = "it has nothing for this operator", .yields = true};
    for (const Tactic& tactic : tactics_for(problem.op)) {
      try {
        const std::unique_ptr<const PluginKernel> kernel = kernel_for(problem, tactic);
        ops::require(kernel->workspace_bytes() <= workspace_limit, "it needs {} bytes of workspace",
                     kernel->workspace_bytes());
        made.candidates.push_back({.tactic = tactic,
                                   .algorithm = fmt::format("a kernel of version {}", plugin_.version),
                                   .deterministic = kernel->is_deterministic(),
                                   .unproven = !tactic.settings.empty()});
      } catch (const UserError& error) {
        made.reason = error.what();
      }
    }
    return made;
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    ops::require(std::ranges::count(tactics_for(problem.op), tactic) > 0,
                 "plugin '{}' has no tactic '{}' for {}", plugin_.name, tactic.id(), op_name(problem.op));
    return wrap_(kernel_for(problem, tactic));
  }

 private:
  const rl_kernel& kernel_of(const rl_tactic& tactic) const { return on_gpu_ ? tactic.cuda : tactic.cpu; }

  /// An operator's own kernel has no settings. A tactic has one, which is its name.
  std::vector<Tactic> tactics_for(const Op& op) const {
    if (const auto* own = std::get_if<PluginOp>(&op))
      return own->plugin == plugin_.name ? std::vector{Tactic{name_}} : std::vector<Tactic>();
    std::vector<Tactic> all;
    for (const rl_tactic& tactic : tactics_) {
      if (tactic.op == op_name(op) && kernel_of(tactic).run != nullptr)
        all.push_back({name_, {{tactic.name, 1}}});
    }
    return all;
  }

  std::unique_ptr<const PluginKernel> kernel_for(const Problem& problem, const Tactic& chosen) const {
    OptionalTypes inputs;
    for (const std::optional<Operand>& input : problem.inputs)
      inputs.push_back(input ? std::optional(dense_type(*input)) : std::nullopt);
    Types outputs;
    for (const Operand& output : problem.outputs) outputs.push_back(dense_type(output));
    if (const auto* own = std::get_if<PluginOp>(&problem.op))
      return std::make_unique<const PluginKernel>(*own, on_gpu_, inputs);

    const rl_tactic& tactic = *std::ranges::find(tactics_, chosen.settings.begin()->first, &rl_tactic::name);
    ops::require(inputs.size() <= tactic.most_inputs, "{} takes at most {} inputs", tactic.name,
                 tactic.most_inputs);
    ops::require(!problem.takes_indices() && !problem.hides_nan(),
                 "a plugin cannot report a bad index or a NaN");
    return std::make_unique<const PluginKernel>(fmt::format("{} of plugin '{}'", tactic.name, plugin_.name),
                                                kernel_of(tactic), attributes_for(tactic, problem.op), inputs,
                                                outputs);
  }

  const rl_plugin& plugin_;
  std::string name_;
  bool on_gpu_;
  std::span<const rl_tactic> tactics_;
  WrapKernel wrap_;
};

}  // namespace

void add_plugin_providers(std::vector<std::unique_ptr<Provider>>& providers, DeviceKind kind,
                          const WrapKernel& wrap) {
  for (const Plugin& plugin : loaded_plugins())
    providers.push_back(std::make_unique<PluginProvider>(*plugin.definition, kind, wrap));
}

}  // namespace ridgeline
