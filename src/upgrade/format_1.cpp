#include "upgrade/format_1.h"

#include "base/record_json.h"
#include "ops/activation.h"
#include "ops/fusions/depthwise_block.h"
#include "ops/fusions/fused_norm.h"
#include "ops/fusions/gated_conv.h"
#include "ops/op_json.h"

namespace ridgeline::upgrade {
namespace {

using nlohmann::json;

bool take_flag(json& op, const char* key) {
  const bool flag = op.value(key, false);
  op.erase(key);
  return flag;
}

Pointwise take_epilogue(json& op, const char* key) {
  const json fields = op.value(key, json::object());
  op.erase(key);
  return Activation{stored::enum_of<Activation::Kind>(fields.value("kind", json("none"))),
                    stored::real_of(fields.value("alpha", json(0))),
                    stored::real_of(fields.value("beta", json(0)))}
      .epilogue();
}

Op with_epilogue(json fields, std::string_view name) {
  const Pointwise epilogue = take_epilogue(fields, "activation");
  fields["op"] = name;
  Op op = op_from_json(fields);
  *epilogue_of(op) = epilogue;
  return op;
}

}  // namespace

void device_from_format_1(json& device) {
  const std::string kind = device.at("kind"), architecture = device.at("architecture");
  json abilities = json::object();
  if (kind == "cpu") {
    abilities = json::parse(R"({"blocks": ["expansion", "means", "gate"], "quantisers": ["norm"]})");
    if (architecture == "avx512") abilities["rates"] = {{"wide", 50}, {"narrow", 100}};
  } else if (kind == "cuda") {
    abilities = json::parse(R"({
      "on_host": false, "blocks": ["means"], "narrow_blocks": true, "residuals_in_norms": true,
      "quantisers": ["norm", "attention", "conv", "matmul"], "tensor_core_8_bits": true,
      "pads_with_zero_bits": true, "narrows_8_bit_results": true, "packs_filters": true, "widens_stems": true,
      "channel_multiple": 8, "gaps": true, "rates": {"wide": 190, "narrow": 3000, "bytes": 20, "start_ns": 2000}})");
    abilities["convolution_gaps"] = architecture == "sm_90";
    if (architecture.starts_with("sm_8"))
      abilities["rates"] = {{"wide", 90}, {"narrow", 1000}, {"bytes", 13}, {"start_ns", 2500}};
  }
  device["abilities"] = abilities;
}

void plan_from_format_1(json& plan) {
  device_from_format_1(plan.at("device"));
  for (const char* knob : {"fuse_programs", "fuse_attention_inputs", "multiply_experts",
                           "reorder_projections", "merge_branches"})
    plan.at("route")[knob] = "off";
  if (plan.contains("scales")) plan["route"]["input_scales"] = "static";
}

void op_from_format_1(json& op, const json& inputs, DType result) {
  const std::string name = op.at("op");
  if (name == Conv::name || name == MatMul::name) {
    op = op_to_json(with_epilogue(op, name));
  } else if (name == GatedConv::name) {
    op = op_to_json(GatedConv{take_epilogue(op, "activation")}.op());
  } else if (name == DepthwiseBlock::name) {
    DepthwiseBlock block{.conv = std::get<Conv>(with_epilogue(op.at("conv"), Conv::name)),
                         .keep_means = take_flag(op, "keep_means")};
    constexpr size_t weights = DepthwiseBlock::expansion_w;
    if (inputs.size() > weights && !inputs.at(weights).is_null() && inputs.at(weights) != -1)
      block.expansion = take_epilogue(op, "expansion");
    op = op_to_json(block.op());
  } else if (name == Norm::name) {
    const bool keep_sum = take_flag(op, "keep_sum"), keep_floats = take_flag(op, "keep_floats");
    op = op_to_json(
        FusedNorm{std::get<Norm>(op_from_json(op)), keep_sum, keep_floats, result == DType::f64}.op());
  }
}

}  // namespace ridgeline::upgrade
