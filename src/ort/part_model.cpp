#include "ort/part_model.h"

#include <onnx/onnx_pb.h>

#include "base/files.h"

// ONNX Runtime's own OrtGraphToProto refuses a graph that has a sequence, a map or a value of no known type.

namespace ridgeline::ort {
namespace {

constexpr const char* weights_name = "weights";

void write_port(onnx::ValueInfoProto& proto, Ort::ConstValueInfo value) {
  proto.set_name(value.GetName());
  const auto info = value.TypeInfo().GetTensorTypeAndShapeInfo();
  auto& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(info.GetElementType());
  if (!info.HasShape()) return;
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  const std::vector<const char*> symbols = info.GetSymbolicDimensions();
  for (const int64_t size : info.GetShape()) {
    const char* const symbol = symbols.at(shape.dim_size());
    size >= 0 ? shape.add_dim()->set_dim_value(size) : shape.add_dim()->set_dim_param(symbol);
  }
}

template <class Value>
Value single_value(Ort::ConstOpAttr attribute) {
  Value value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <class Value>
void copy_values(Ort::ConstOpAttr attribute, auto& field) {
  std::vector<Value> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  field.Assign(values.begin(), values.end());
}

class GraphWriter {
 public:
  explicit GraphWriter(const std::filesystem::path& folder) : weights_(folder / weights_name) {}

  void add_constants(onnx::GraphProto& graph, const Values& constants) {
    for (const Ort::ConstValueInfo& constant : constants) {
      Ort::ConstValue value{nullptr};
      Ort::ThrowOnError(constant.GetInitializer(value));
      onnx::TensorProto& proto = *graph.add_initializer();
      proto.set_name(constant.GetName());
      write_tensor(proto, value);
    }
  }

  void add_node(onnx::GraphProto& graph, Ort::ConstNode node, const std::string& name) {
    onnx::NodeProto& proto = *graph.add_node();
    proto.set_name(name);
    proto.set_domain(node.GetDomain());
    proto.set_op_type(node.GetOperatorType());
    for (const Ort::ConstValueInfo& value : node.GetInputs()) proto.add_input(value ? value.GetName() : "");
    for (const Ort::ConstValueInfo& value : node.GetOutputs()) proto.add_output(value ? value.GetName() : "");
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
      if (attribute.GetType() != ORT_OP_ATTR_GRAPH) write_attribute(*proto.add_attribute(), attribute);
    }
    for (const auto& [key, body] : node.GetSubgraphs()) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(key);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      write_body(*attribute.mutable_g(), body);
    }
    // They come from a hash table, and a plan holds a hash of its model.
    std::sort(proto.mutable_attribute()->pointer_begin(), proto.mutable_attribute()->pointer_end(),
              [](const auto* a, const auto* b) { return a->name() < b->name(); });
  }

  void finish() { weights_.commit(Sync::skip); }

 private:
  void write_body(onnx::GraphProto& proto, Ort::ConstGraph body) {
    for (const Ort::ConstValueInfo& value : body.GetInputs()) proto.add_input()->set_name(value.GetName());
    for (const Ort::ConstValueInfo& value : body.GetOutputs()) proto.add_output()->set_name(value.GetName());
    add_constants(proto, body.GetInitializers());
    for (const Ort::ConstNode& node : body.GetNodes()) add_node(proto, node, node.GetName());
  }

  void write_attribute(onnx::AttributeProto& proto, Ort::ConstOpAttr attribute) {
    using Kind = onnx::AttributeProto;
    proto.set_name(attribute.GetName());
    switch (attribute.GetType()) {
      case ORT_OP_ATTR_INT: proto.set_type(Kind::INT); return proto.set_i(single_value<int64_t>(attribute));
      case ORT_OP_ATTR_FLOAT: proto.set_type(Kind::FLOAT); return proto.set_f(single_value<float>(attribute));
      case ORT_OP_ATTR_STRING:
        proto.set_type(Kind::STRING);
        return proto.set_s(single_value<std::string>(attribute));
      case ORT_OP_ATTR_INTS:
        proto.set_type(Kind::INTS);
        return copy_values<int64_t>(attribute, *proto.mutable_ints());
      case ORT_OP_ATTR_FLOATS:
        proto.set_type(Kind::FLOATS);
        return copy_values<float>(attribute, *proto.mutable_floats());
      case ORT_OP_ATTR_STRINGS:
        proto.set_type(Kind::STRINGS);
        return copy_values<std::string>(attribute, *proto.mutable_strings());
      case ORT_OP_ATTR_TENSOR: {
        Ort::Value value;
        Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
        proto.set_type(Kind::TENSOR);
        return write_tensor(*proto.mutable_t(), value.GetConst());
      }
      default: return;  // The importer refuses it by name.
    }
  }

  void write_tensor(onnx::TensorProto& proto, Ort::ConstValue value) {
    const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    proto.set_data_type(info.GetElementType());
    for (const int64_t size : info.GetShape()) proto.add_dims(size);
    proto.set_data_location(onnx::TensorProto::EXTERNAL);
    const size_t bytes = value.GetTensorSizeInBytes();
    for (const auto& [key, text] : std::map<std::string, std::string>{{"location", weights_name},
                                                                      {"offset", std::to_string(offset_)},
                                                                      {"length", std::to_string(bytes)}}) {
      onnx::StringStringEntryProto& entry = *proto.add_external_data();
      entry.set_key(key);
      entry.set_value(text);
    }
    weights_.write({static_cast<const std::byte*>(value.GetTensorRawData()), bytes});
    offset_ += bytes;
  }

  AtomicFile weights_;
  size_t offset_ = 0;
};

}  // namespace

void write_part(const Part& part, Ort::ConstGraph graph, const std::filesystem::path& path) {
  onnx::ModelProto model;
  model.set_ir_version(graph.GetOnnxIRVersion());
  // The importer gives some operators their exporter's meaning.
  model.set_producer_name(
      graph.GetModelMetadata().GetProducerNameAllocated(Ort::AllocatorWithDefaultOptions()).get());
  std::vector<Ort::OperatorSet> opsets = graph.GetOperatorSets();
  std::ranges::sort(opsets, {}, &Ort::OperatorSet::domain);
  for (const auto& [domain, version] : opsets) {
    onnx::OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  onnx::GraphProto& proto = *model.mutable_graph();
  for (const Ort::ConstValueInfo& value : part.inputs) write_port(*proto.add_input(), value);
  for (const Ort::ConstValueInfo& value : part.outputs) write_port(*proto.add_output(), value);
  GraphWriter writer(path.parent_path());
  writer.add_constants(proto, part.constants);
  for (size_t i = 0; i < part.nodes.size(); ++i) writer.add_node(proto, part.nodes[i], part.names[i]);
  writer.finish();
  write_file(path, model.SerializeAsString(), Sync::skip);
}

void declare_shapes(const std::filesystem::path& path, const Shapes& shapes) {
  onnx::ModelProto model;
  if (!model.ParseFromString(read_file(path))) throw InternalError("'{}' has been damaged", path.string());
  for (onnx::ValueInfoProto& input : *model.mutable_graph()->mutable_input()) {
    if (!shapes.contains(input.name())) continue;
    onnx::TensorShapeProto& shape = *input.mutable_type()->mutable_tensor_type()->mutable_shape();
    shape.Clear();
    for (const int64_t size : shapes.at(input.name())) shape.add_dim()->set_dim_value(size);
  }
  write_file(path, model.SerializeAsString(), Sync::skip);
}

}  // namespace ridgeline::ort
