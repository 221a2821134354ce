#pragma once

#include <deque>

#include "ops/operators/plugin_op.h"
#include "ridgeline/plugin.h"

// Calls into a plugin, in Ridgeline's terms. Whatever a plugin refuses is a UserError.

namespace ridgeline {

/// The names of a list that ends in null, and may be null itself.
std::vector<std::string_view> listed_names(const char* const* list);

/// Attributes in their C form.
class ShownAttributes {
 public:
  explicit ShownAttributes(PluginAttributes attributes);
  ShownAttributes(const ShownAttributes&) = delete;
  ShownAttributes& operator=(const ShownAttributes&) = delete;
  ~ShownAttributes() = default;

  const rl_attribute* data() const { return shown_.data(); }
  size_t size() const { return shown_.size(); }

 private:
  PluginAttributes attributes_;
  std::deque<std::string> texts_;
  std::vector<rl_attribute> shown_;
};

/// What the operator's `shapes` gives. What only a call can tell is assumed.
ValueTypes plugin_shapes(const rl_operator& op, const PluginAttributes& attributes,
                         const OptionalValueTypes& inputs, size_t output_count);

/// A plugin's kernel, with a layer that it has taken.
class PluginKernel {
 public:
  /// `what` names it in errors.
  PluginKernel(std::string what, const rl_kernel& kernel, PluginAttributes attributes, OptionalTypes inputs,
               Types outputs);
  /// The plugin must be loaded, and must still give the operator's shapes.
  PluginKernel(const PluginOp& op, bool on_gpu, const OptionalTypes& inputs);

  int64_t workspace_bytes() const { return workspace_bytes_; }
  bool is_deterministic() const { return kernel_.is_nondeterministic == 0; }
  void run(const rl_launch& launch) const;

 private:
  std::string what_;
  rl_kernel kernel_;
  ShownAttributes attributes_;
  OptionalTypes inputs_;
  Types outputs_;
  std::vector<rl_operand> operands_;
  rl_layer layer_{};
  int64_t workspace_bytes_ = 0;
};

using InParallel = decltype(rl_launch::in_parallel);
void on_one_thread(int threads, int64_t count, rl_part_function part, void* user);

}  // namespace ridgeline
