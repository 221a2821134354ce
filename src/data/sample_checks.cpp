#include "data/sample_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"

namespace ridgeline {
namespace {

bool holds_nan(const Tensor& tensor) {
  return is_float(tensor.type()) && with_type(tensor.type(), [&]<class T>(T) {
           return std::ranges::any_of(tensor.elements<T>(),
                                      [](T element) { return std::isnan(static_cast<double>(element)); });
         });
}

bool varies(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  const size_t size = size_of(tensor.type());
  return tensor.count() > 1 && !std::ranges::equal(bytes.subspan(size), bytes.first(bytes.size() - size));
}

/// Whether it has IsNaN or x == x, as a model does that takes NaN for a missing value.
bool tests_for_nan(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    const auto* pointwise = std::get_if<Pointwise>(&node.op);
    return pointwise && std::ranges::any_of(pointwise->program, [&](const Instruction& step) {
             return step.fn == Fn::is_nan ||
                    (step.fn == Fn::equal && node.inputs.front() == node.inputs.back());
           });
  });
}

/// One warning for all the samples that have a flaw.
class Flaw {
 public:
  void add(std::string message) {
    if (count_++ == 0) first_ = std::move(message);
  }
  void warn() const {
    if (count_ == 0) return;
    log::warning(count_ == 1 ? first_ : fmt::format("{} ({} more like it)", first_, count_ - 1));
  }

 private:
  std::string first_;
  size_t count_ = 0;
};

}  // namespace

void check_fit_to_judge(const Samples& samples, const Graph& graph) {
  if (graph.inputs.empty()) return;
  const bool takes_nan = tests_for_nan(graph);
  Flaw constant;
  Flaw nan;
  for (size_t index = 0; index < samples.size(); ++index) {
    const Sample sample = samples.load(index);
    const auto input = [&](size_t i) {
      return fmt::format("input '{}' in '{}'", graph.inputs[i].name, sample.input_files[i]);
    };
    for (size_t i = 0; i < sample.inputs.size(); ++i) {
      if (!holds_nan(sample.inputs[i])) continue;
      const std::string message = input(i) + " holds NaN, which hides the loss of all that it reaches";
      if (!takes_nan) throw UserError("{}. Mend that sample or leave it out", message);
      nan.add(message);
    }
    for (size_t i = 0; i < sample.outputs.size(); ++i) {
      if (!sample.outputs[i] || !holds_nan(*sample.outputs[i])) continue;
      nan.add(
          fmt::format("output '{}' in '{}' holds NaN, so only an engine that gives NaN there can match it",
                      graph.outputs[i].name, sample.output_files[i]));
    }
    const size_t largest =
        std::ranges::max_element(sample.inputs, {}, &Tensor::count) - sample.inputs.begin();
    const Tensor& tensor = sample.inputs[largest];
    if (tensor.count() == 0) {
      throw UserError("{} is empty, with shape {}, so no loss can be measured on it. Give real inputs",
                      input(largest), shape_text(tensor.shape()));
    }
    if (tensor.count() > 1 && std::ranges::none_of(sample.inputs, varies)) {
      constant.add(fmt::format(
          "{} is constant, {} throughout, so it says little about the loss on real inputs. Give real ones",
          input(largest), tensor.real_at(0)));
    }
  }
  nan.warn();
  constant.warn();
}

}  // namespace ridgeline
