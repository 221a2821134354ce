#pragma once

#include <string>

#include "ops/rules.h"

namespace ridgeline {

/// An attribute as a plugin is shown it.
struct PluginAttribute {
  enum class Kind : uint8_t { integers, reals, text };

  std::string name;
  Kind kind = Kind::integers;
  /// Text is held as its bytes, which may be any.
  std::vector<int64_t> integers;
  std::vector<double> reals;

  static PluginAttribute of_text(std::string name, std::string_view text);

  bool operator==(const PluginAttribute&) const = default;
  void fields(auto&& field) {
    field("name", name), field("kind", kind), field("integers", integers), field("reals", reals);
  }
};
std::span<const std::string_view> names_of(PluginAttribute::Kind);
using PluginAttributes = std::vector<PluginAttribute>;

/// An ONNX operator that a plugin defines. It holds its outputs' types, so that a graph can be read without
/// the plugin.
struct PluginOp {
  static constexpr std::string_view name = "plugin";

  std::string plugin;
  /// As in "com.example.Snake".
  std::string type;
  PluginAttributes attributes;
  std::vector<DType> types;
  std::vector<Sizes> shapes;
  /// Whether the plugin has a kernel there that is to be tried.
  bool on_cpu = false, on_cuda = false;
  /// Only until the first pass, which keeps either the body or the kernel: whether the last inputs are what
  /// the body gives for each output.
  bool has_body = false;

  ValueTypes infer(const OptionalValueTypes& inputs) const;
  /// By the plugin's kernel for the CPU.
  Tensors evaluate(const OptionalTensors& inputs, const Types& outputs) const;
  static Work work(const OptionalTypes& /*inputs*/, const Shape& /*output*/) { return {}; }
  static LayoutRule layout_rule() { return {.form = LayoutRule::Form::row_major}; }
  static PrecisionRule precision_rule() { return {.rescales = true, .keeps_types = true}; }

  bool operator==(const PluginOp&) const = default;
  void fields(auto&& field) {
    field("plugin", plugin), field("type", type), field("attributes", attributes), field("types", types),
        field("shapes", shapes), field("on_cpu", on_cpu), field("on_cuda", on_cuda),
        field("has_body", has_body);
  }
};

}  // namespace ridgeline
