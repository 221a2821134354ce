#include "compiler/compare.h"

#include <fmt/format.h>

#include <set>

#include "base/quantiles.h"
#include "base/stored_json.h"
#include "compiler/architecture.h"
#include "compiler/default_route.h"
#include "compiler/model_inputs.h"
#include "compiler/tensor_probe.h"
#include "measure/judge.h"
#include "runtime/devices.h"

namespace ridgeline::compiler {
namespace {

constexpr int usual_compared_samples = 4;
/// The order of FP32's rounding explains an error below this.
constexpr double rounding_error = 1e-4;
/// An error stands out if it is this many times the usual one of its precision, or this near the largest.
constexpr double above_usual = 10, near_largest = 0.5;

/// It keeps the model's tensors, and a fault in a fusion does not reach it.
Route unfused_route() {
  Route route;
  for (const Knob* knob : all_knobs()) {
    for (const std::string& value :
         knob->stage == Knob::Stage::fusion ? knob->values() : std::vector<std::string>()) {
      if (value == "off" || value == "none") route = route.with(*knob, value);
    }
  }
  return route;
}

void mark_outliers(std::vector<ErrorTrace::Row>& rows, std::optional<double> threshold) {
  std::map<std::pair<Precision, DType>, std::vector<double>> alike;
  double largest = 0;
  for (const ErrorTrace::Row& row : rows) {
    alike[{row.layer.precision, row.type}].push_back(row.own_error);
    largest = std::max(largest, row.own_error);
  }
  std::map<std::pair<Precision, DType>, double> limits;
  for (const auto& [kind, errors] : alike)
    limits[kind] = std::max(rounding_error, std::min(near_largest * largest, above_usual * median(errors)));
  for (ErrorTrace::Row& row : rows) {
    // Beside a reference that cancels to nothing, any own error is large, though it may never arise.
    const double limit = limits[{row.layer.precision, row.type}];
    row.stands_out =
        threshold ? row.own_error > *threshold : row.own_error >= limit && row.error >= rounding_error;
  }
}

class Comparer {
 public:
  Comparer(const Path& path, const Model& model, const CompareOptions& options)
      : options_(options),
        engine_(open_engine(path, options.device, options.threads)),
        onnx_(open_model(model)) {
    trace_.engine = path;
    trace_.reference = options.reference.empty() ? "reference" : options.reference;
  }

  ErrorTrace run() {
    if (const auto difference = port_difference(declared_inputs(*engine_), onnx_->inputs(), "input"))
      throw UserError("'{}' was not made from this model: {}. Give the engine's own model", trace_.engine,
                      *difference);
    trace_.same_weights = engine_->plans().front().model == onnx_->hash().hex();
    if (!trace_.same_weights)
      log::warning(fmt::format("'{}' was made from another model, or from other weights", trace_.engine));
    Judge judge(samples_for(*engine_, options_.data, options_.samples));
    trace_.samples =
        std::min<size_t>(judge.samples().size(), options_.count.value_or(usual_compared_samples));
    reference_ = engine_by_route(
        *engine_, onnx_, unfused_route(),
        std::make_shared<Runtime>(open_device(trace_.reference, options_.threads), options_.threads));
    find_repeated_names();

    Context context(engine_);
    std::map<size_t, LossMeter> outputs;
    for (size_t index = 0; index < trace_.samples; ++index) {
      activity_ = fmt::format("comparing sample {}/{}", index + 1, trace_.samples);
      checked_shapes(*engine_, judge.samples(), index);
      const Judged judged = judge.run(context, index);
      for (size_t i = 0; i < judged.outputs.size(); ++i) {
        if (const std::optional<Tensor>& wanted = judged.references[i])
          outputs.try_emplace(i, Metric::rel_l2).first->second.add(judged.outputs[i], *wanted);
      }
      compare_on(judge.inputs(index));
    }
    for (const auto& [i, meter] : outputs)
      trace_.outputs.emplace_back(engine_->outputs()[i].name, meter.loss());
    if (trace_.rows.empty() && !trace_.same_weights)
      throw UserError("'{}' has no tensor of this model's names. Give the engine's own model", trace_.engine);
    mark_outliers(trace_.rows, options_.threshold);
    return trace_;
  }

 private:
  /// An unrolled loop gives one name to several tensors, which cannot be told apart.
  void find_repeated_names() {
    if (is_staged(*engine_)) return;
    std::set<std::string> names;
    Graph graph = imported_for(*onnx_, engine_->plans().back());
    for (const Node& node : graph.nodes) {
      // The results of a plugin's kernel and of its body share their names, but only one of them runs.
      if (const auto* op = std::get_if<PluginOp>(&node.op); op != nullptr && op->has_body) {
        for (const ValueId id : node.outputs) graph[id].name.clear();
      }
    }
    for (const Value& value : graph.values) {
      if (!names.insert(value.name).second) repeated_.insert(value.name);
    }
  }

  /// Only the tensors that the engine has too.
  std::map<std::string, Tensor> reference_tensors(const std::vector<Tensor>& inputs) {
    std::set<std::string> wanted;
    engine_->visit_executions(inputs, [&](Execution& execution) {
      for (const Value& value : execution.executable().graph().values) {
        if (!repeated_.contains(value.name)) wanted.insert(value.name);
      }
    });
    std::map<std::string, Tensor> tensors;
    reference_->visit_executions(inputs, [&](Execution& execution) {
      TensorProbe probe(execution);
      probe.run([&](size_t /*layer*/, const std::vector<ValueId>& values) {
        call_.step(activity_);
        for (const ValueId id : values) {
          if (const std::string& name = probe.graph()[id].name; wanted.contains(name))
            tensors.try_emplace(name, probe.read(id));
        }
      });
    });
    return tensors;
  }

  void compare_on(const std::vector<Tensor>& inputs) {
    const std::map<std::string, Tensor> references = reference_tensors(inputs);
    for (const bool isolated : {false, true}) {
      std::set<std::string> seen;
      engine_->visit_executions(inputs, [&](Execution& execution) {
        TensorProbe probe(execution);
        probe.run([&](size_t layer, const std::vector<ValueId>& values) {
          call_.step(activity_);
          // They may share memory, so all are read before any is replaced.
          std::vector<std::pair<ValueId, Tensor>> replaced;
          for (const ValueId id : values) {
            const auto wanted = references.find(probe.graph()[id].name);
            if (wanted == references.end() || !seen.insert(wanted->first).second) continue;
            const Tensor got = probe.read(id);
            // The model's own quantised values stand for this tensor, and are compared under their own name.
            if (is_8_bit(got.type()) && got.type() != wanted->second.type()) continue;
            record(row_of(execution.executable(), layer, id), got, wanted->second, isolated);
            if (isolated && got.shape() == wanted->second.shape()) replaced.emplace_back(id, wanted->second);
          }
          for (const auto& [id, tensor] : replaced) probe.write(id, tensor);
        });
      });
    }
  }

  ErrorTrace::Row& row_of(const Executable& executable, size_t layer, ValueId id) {
    const Value& value = executable.graph()[id];
    const auto [place, fresh] = places_.try_emplace(value.name, trace_.rows.size());
    if (fresh) {
      trace_.rows.push_back({value.name, value.type, executable.plan().layers[layer],
                             executable.graph().nodes[executable.layers()[layer].node].sources});
    }
    return trace_.rows[place->second];
  }

  static void record(ErrorTrace::Row& row, const Tensor& got, const Tensor& wanted, bool isolated) {
    LossMeter meter(Metric::rel_l2);
    meter.add(got.converted(got.type() == wanted.type() ? got.type() : DType::f32),
              wanted.converted(got.type() == wanted.type() ? got.type() : DType::f32));
    if (isolated) {
      row.own_error = std::max(row.own_error, meter.loss());
    } else {
      row.error = std::max(row.error, meter.loss());
      row.largest_difference = std::max(row.largest_difference, meter.loss(Metric::linf));
    }
  }

  const CompareOptions& options_;
  Call call_{options_};
  std::shared_ptr<Engine> engine_, reference_;
  std::shared_ptr<const OnnxModel> onnx_;
  std::set<std::string> repeated_;
  std::string activity_;
  ErrorTrace trace_;
  /// Of each tensor among the rows.
  std::map<std::string, size_t> places_;
};

nlohmann::json row_json(const ErrorTrace::Row& row) {
  return {{"tensor", row.tensor},
          {"type", name_of(row.type)},
          {"layer", row.layer.name},
          {"op", row.layer.op},
          {"precision", name_of(row.layer.precision)},
          {"tactic", row.layer.tactic.id()},
          {"onnx_nodes", row.nodes},
          {"error", stored::real(row.error)},
          {"largest_difference", stored::real(row.largest_difference)},
          {"own_error", stored::real(row.own_error)},
          {"stands_out", row.stands_out}};
}

}  // namespace

const ErrorTrace::Row* ErrorTrace::first() const {
  const auto found = std::ranges::find(rows, true, &Row::stands_out);
  return found != rows.end() ? &*found : nullptr;
}

nlohmann::json ErrorTrace::json() const {
  nlohmann::json tensors = nlohmann::json::array(), ends = tensors;
  for (const Row& row : rows) tensors.push_back(row_json(row));
  for (const auto& [name, error] : outputs)
    ends.push_back({{"output", name}, {"error", stored::real(error)}});
  return {{"engine", engine},   {"reference", reference},
          {"samples", samples}, {"same_weights", same_weights},
          {"tensors", tensors}, {"first", first() != nullptr ? row_json(*first()) : nlohmann::json()},
          {"outputs", ends}};
}

ErrorTrace compare(const Path& engine, const Model& model, const CompareOptions& options) {
  return Comparer(engine, model, options).run();
}

}  // namespace ridgeline::compiler
