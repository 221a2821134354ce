#include <fmt/format.h>

#include <algorithm>

#include "backends/cpu/onednn/nan_keeper.h"
#include "backends/cpu/onednn/recipe.h"
#include "backends/cpu/onednn/threading.h"

namespace ridgeline::cpu {
namespace {

using Primitive = std::shared_ptr<dnnl_primitive>;

const_dnnl_memory_desc_t desc_of(const PrimitiveDesc& desc, dnnl_query_t what) {
  return dnnl_primitive_desc_query_md(desc.get(), what, 0);
}

int64_t bytes_of(const_dnnl_memory_desc_t desc) {
  return static_cast<int64_t>(dnnl_memory_desc_get_size(desc));
}

Primitive compile(const PrimitiveDesc& desc) {
  return create(dnnl_primitive_destroy, dnnl_primitive_create, desc.get());
}

/// A primitive with its arguments.
class Call {
 public:
  explicit Call(Primitive primitive) : primitive_(std::move(primitive)), stream_(make_stream()) {}

  void add(int argument, const_dnnl_memory_desc_t desc, const void* first) {
    memories_.push_back(
        create(dnnl_memory_destroy, dnnl_memory_create, desc, engine(), const_cast<void*>(first)));
    arguments_.push_back({argument, memories_.back().get()});
  }

  /// On the CPU a primitive has finished when it returns.
  void run() const {
    check(dnnl_primitive_execute(primitive_.get(), stream_.get(), static_cast<int>(arguments_.size()),
                                 arguments_.data()),
          "run a primitive");
  }

 private:
  Primitive primitive_;
  std::shared_ptr<dnnl_stream> stream_;
  std::vector<std::shared_ptr<dnnl_memory>> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

/// Planned for the calling thread's ThreadScope.
Call reorder(const_dnnl_memory_desc_t to_desc, void* to, const_dnnl_memory_desc_t from_desc,
             const void* from) {
  Call call(compile(create(dnnl_primitive_desc_destroy, dnnl_reorder_primitive_desc_create, from_desc,
                           engine(), to_desc, engine(), nullptr)));
  call.add(DNNL_ARG_SRC, from_desc, from);
  call.add(DNNL_ARG_DST, to_desc, to);
  return call;
}

/// The weights, if the implementation wants them in another layout than they are given in; else null.
const Recipe::Input* reordered_weights(const Recipe& recipe) {
  const auto found = std::ranges::find(recipe.inputs, DNNL_ARG_WEIGHTS, &Recipe::Input::argument);
  if (found == recipe.inputs.end()) return nullptr;
  return dnnl_memory_desc_equal(found->desc.get(), desc_of(recipe.desc, dnnl_query_weights_md)) != 0
             ? nullptr
             : &*found;
}

int64_t scratchpad_bytes(const Recipe& recipe) {
  return round_up(bytes_of(desc_of(recipe.desc, dnnl_query_scratchpad_md)), 256);
}

class PrimitiveKernel final : public BindingKernel {
 public:
  PrimitiveKernel(Recipe recipe, int threads)
      : recipe_(std::move(recipe)),
        primitive_(compile(recipe_.desc)),
        weights_(reordered_weights(recipe_)),
        keeper_(recipe_, threads),
        threads_(threads) {}

  int64_t workspace_bytes() const override { return primitive_workspace(recipe_); }
  int launch_count() const override {
    const auto preloads = std::ranges::count(recipe_.inputs, DNNL_ARG_DST, &Recipe::Input::argument);
    return 1 + keeper_.launch_count() + static_cast<int>(preloads) +
           (weights_ != nullptr && !packs(weights_->index) ? 1 : 0);
  }

  std::string packing(size_t input) const override {
    if (!packs(input)) return "";
    return fmt::format("onednn {} from {}", describe(weights_desc()), describe(weights_->desc.get()));
  }

  Tensor pack(size_t input, const Tensor& constant) const override {
    if (!packs(input)) return constant;
    // Constants are packed side by side, each on one thread.
    const ThreadScope scope(1);
    const Tensor packed(DType::u8, {bytes_of(weights_desc())});
    std::ranges::fill(packed.bytes(), std::byte{0});
    reorder(weights_desc(), packed.bytes().data(), weights_->desc.get(), constant.bytes().data()).run();
    return packed;
  }

  std::function<void()> bind(const Arguments& arguments) const override {
    const ThreadScope scope(threads_);
    std::vector<Call> calls;
    Call call(primitive_);
    for (const Recipe::Input& input : recipe_.inputs) {
      const void* first = arguments.inputs[input.index];
      if (input.argument == DNNL_ARG_DST) {
        calls.push_back(reorder(input.desc.get(), arguments.outputs[0], input.desc.get(), first));
        continue;
      }
      if (&input == weights_ && !packs(input.index)) {
        void* reordered = static_cast<std::byte*>(arguments.workspace) + scratchpad_bytes(recipe_);
        calls.push_back(reorder(weights_desc(), reordered, input.desc.get(), first));
        first = reordered;
      }
      call.add(input.argument, &input == weights_ ? weights_desc() : input.desc.get(), first);
    }
    call.add(DNNL_ARG_DST, desc_of(recipe_.desc, dnnl_query_dst_md), arguments.outputs[0]);
    if (scratchpad_bytes(recipe_) != 0) {
      call.add(DNNL_ARG_SCRATCHPAD, desc_of(recipe_.desc, dnnl_query_scratchpad_md), arguments.workspace);
    }
    calls.push_back(std::move(call));
    return [this, arguments, calls = std::move(calls)] {
      const ThreadScope same(threads_);
      for (const Call& next : calls) next.run();
      keeper_.run(arguments);
    };
  }

 private:
  const_dnnl_memory_desc_t weights_desc() const { return desc_of(recipe_.desc, dnnl_query_weights_md); }
  bool packs(size_t input) const {
    return weights_ != nullptr && weights_->index == input && recipe_.wanted.input(input)->constant;
  }

  Recipe recipe_;
  Primitive primitive_;
  const Recipe::Input* weights_;
  NanKeeper keeper_;
  int threads_;
};

}  // namespace

int64_t primitive_workspace(const Recipe& recipe) {
  const Recipe::Input* weights = reordered_weights(recipe);
  const bool each_launch = weights != nullptr && !recipe.wanted.input(weights->index)->constant;
  return scratchpad_bytes(recipe) + (each_launch ? bytes_of(desc_of(recipe.desc, dnnl_query_weights_md)) : 0);
}

KernelPointer make_primitive(const Recipe& recipe, int threads) {
  return std::make_shared<PrimitiveKernel>(recipe, threads);
}

}  // namespace ridgeline::cpu
