#include "ridgeline/operators.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "tensors.h"

namespace ridgeline::api::python {
namespace {

/// Reads the fields of one of the dataclasses of ridgeline.ops.
class Fields {
 public:
  explicit Fields(nb::handle object) : object_(object) {}

  template <class T>
  Fields& operator()(const char* name, T& value) {
    const nb::object given = object_.attr(name);
    if (!nb::try_cast(given, value)) refuse(name, given);
    return *this;
  }

  template <class Enum>
  Fields& operator()(const char* name, Enum& value, const std::vector<std::string>& names) {
    std::string given;
    (*this)(name, given);
    const auto found = std::ranges::find(names, given);
    if (found == names.end()) refuse(name, object_.attr(name));
    value = static_cast<Enum>(found - names.begin());
    return *this;
  }

 private:
  [[noreturn]] static void refuse(const std::string& name, nb::handle given) {
    throw InputError("'" + name + "' cannot be " + nb::repr(given).c_str());
  }

  nb::handle object_;
};

Convolution convolution_of(nb::handle object) {
  Convolution p;
  Fields fields(object);
  fields("input", p.input)("weights", p.weights)("strides", p.strides)("dilations", p.dilations);
  fields("pads", p.pads)("groups", p.groups)("bias", p.bias)("channels_last", p.channels_last);
  return p;
}

Problem problem_of(nb::handle object) {
  const auto kind = nb::cast<std::string>(object.type().attr("__name__"));
  Fields fields(object);
  if (kind == "Convolution") return convolution_of(object);
  if (kind == "ConvolutionDataGradient")
    return ConvolutionDataGradient{convolution_of(object.attr("forward"))};
  if (kind == "ConvolutionWeightGradient")
    return ConvolutionWeightGradient{convolution_of(object.attr("forward"))};
  if (MatMul p; kind == "MatMul") {
    fields("a", p.a)("b", p.b)("transpose_a", p.transpose_a)("transpose_b", p.transpose_b)("bias", p.bias);
    return p;
  }
  if (Attention p; kind == "Attention") {
    fields("q", p.q)("k", p.k)("v", p.v)("mask", p.mask)("causal", p.causal)("scale", p.scale);
    return p;
  }
  if (Normalisation p; kind == "Normalisation") {
    fields("input", p.input)("axis", p.axis)("epsilon", p.epsilon)("rms", p.rms)("bias", p.bias);
    return p;
  }
  if (Pooling p; kind == "Pooling") {
    fields("input", p.input)("kernel", p.kernel)("strides", p.strides)("dilations", p.dilations);
    fields("pads", p.pads)("average", p.average)("channels_last", p.channels_last);
    return p;
  }
  if (Recurrent p; kind == "Recurrent") {
    fields("input", p.input)("hidden_size", p.hidden_size)("cell", p.cell, {"rnn", "gru", "lstm"});
    fields("direction", p.direction, {"forward", "reverse", "bidirectional"});
    fields("bias", p.bias)("lengths", p.lengths)("state", p.state);
    return p;
  }
  throw InputError("a " + kind + " is not one of the problems of ridgeline.ops");
}

/// Calls `function` without the interpreter's lock.
template <auto function>
auto posed(nb::handle problem, nb::handle options, const nb::dict& constants) {
  OperatorOptions o;
  std::string type;
  Fields fields(options);
  fields("device", o.device)("threads", o.threads)("type", type)("algorithm", o.algorithm);
  fields("tf32", o.tf32)("deterministic", o.deterministic)("workspace", o.workspace);
  o.type = type_named(type);
  std::vector<Held> held;
  Constants views;
  for (const auto& [key, tensor] : constants) {
    const auto name = nb::cast<std::string>(key);
    views[name] = view_of(tensor, "constant", name, held);
  }
  const Problem whole = problem_of(problem);
  const nb::gil_scoped_release released;
  return function(whole, o, views);
}

nb::list algorithms_of(const std::vector<Algorithm>& algorithms) {
  nb::list result;
  for (const auto& [id, description, deterministic, predicted_ms, measured_ms] : algorithms)
    result.append(nb::make_tuple(id, description, deterministic, predicted_ms, measured_ms));
  return result;
}

template <auto function>
nb::list listed(nb::handle problem, nb::handle options, const nb::dict& constants) {
  return algorithms_of(posed<function>(problem, options, constants));
}

}  // namespace

void bind_operators(nb::module_& module) {
  module.def("rank", listed<api::rank>).def("find", listed<api::find>).def("compile", posed<api::compile>);
  module.def("describe", [](nb::handle tensor) {
    std::vector<Held> held;
    const TensorView view = view_of(tensor, "input", "0", held);
    return nb::make_tuple(std::string(type_name(view.type)), view.gpu);
  });
}

}  // namespace ridgeline::api::python
