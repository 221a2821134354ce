// Reading a model's files. The tests that need protobuf are all here, as it is slow to compile.

#include <onnx/onnx_pb.h>

#include <random>

#include "base/files.h"
#include "models/models.h"
#include "onnx/tensor_file.h"
#include "support/refusal.h"
#include "support/run_graph.h"
#include "support/scratch_folder.h"

namespace ridgeline::testing {
namespace {

namespace fs = std::filesystem;

onnx::ModelProto parse(const std::string& text) {
  onnx::ModelProto model;
  EXPECT_TRUE(model.ParseFromString(model_bytes(text)));
  return model;
}

const std::string with_weights = "g (float[2] x) => (float[2] y) <float[2] w = {1.5, -2}> { y = Add(x, w) }";

std::string float_bytes(const std::vector<float>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

std::vector<double> weights_of(const OnnxModel& model) {
  const Graph graph = model.import({});
  return graph[graph.nodes.at(0).inputs.at(1)].constant->load().reals();
}

class ExternalWeights : public ::testing::Test {
 protected:
  ExternalWeights() {
    fs::create_directories(folder / "model/sub");
    for (const char* name : {"model/w.bin", "model/sub/w.bin", "outside.bin"}) {
      write_file(folder / name, "abc" + float_bytes({1.5, -2}));
    }
  }

  OnnxModel open(const std::string& location, const std::string& offset = "3",
                 const std::string& length = "8", const std::string& text = with_weights) const {
    onnx::ModelProto model = parse(text);
    onnx::TensorProto& tensor = *model.mutable_graph()->mutable_initializer(0);
    tensor.clear_float_data();
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] :
         {std::pair("location", location), {"offset", offset}, {"length", length}}) {
      if (value.empty()) continue;
      onnx::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    write_file(folder / "model/model.onnx", model.SerializeAsString());
    return OnnxModel(folder / "model/model.onnx");
  }

  ScratchFolder folder;
};

TEST_F(ExternalWeights, AreReadRelativeToTheModel) {
  EXPECT_EQ(weights_of(open("w.bin")), (std::vector{1.5, -2.0}));
  EXPECT_EQ(weights_of(open("./sub/w.bin", "3", "")), (std::vector{1.5, -2.0}));
}

TEST_F(ExternalWeights, MayBeLinksOnlyAsInADownloadCache) {
  fs::create_symlink("sub/w.bin", folder / "model/near.bin");
  fs::create_symlink("../outside.bin", folder / "model/link.bin");
  fs::create_directory_symlink("..", folder / "model/up");
  EXPECT_EQ(weights_of(open("near.bin")), (std::vector{1.5, -2.0}));
  for (const char* location : {"up/outside.bin", "link.bin"}) {
    EXPECT_TRUE(refuses([&] { open(location); }, {location, "inside the model's folder"}));
  }
  fs::rename(folder / "model/model.onnx", folder / "blob");
  fs::create_symlink("../blob", folder / "model/model.onnx");
  EXPECT_EQ(weights_of(OnnxModel(folder / "model/model.onnx")), (std::vector{1.5, -2.0}));
}

TEST_F(ExternalWeights, CannotLeaveTheFolder) {
  for (const std::string& location :
       {std::string("../outside.bin"), std::string("sub/../../outside.bin"),
        (folder / "outside.bin").string(), std::string("w.bin\0x", 7), std::string()}) {
    EXPECT_TRUE(refuses([&] { open(location); }, {"'w'", "inside the model's folder"})) << location;
  }
}

TEST_F(ExternalWeights, AreCheckedAgainstTheFile) {
  EXPECT_TRUE(refuses([&] { open("gone.bin"); }, {"gone.bin", "'w'"}));
  EXPECT_TRUE(refuses([&] { open("sub"); }, {"sub", "cannot read"}));
  EXPECT_TRUE(refuses([&] { open("w.bin", "4"); }, {"w.bin", "too short"}));
  EXPECT_TRUE(refuses([&] { open("w.bin", "18446744073709551615"); }, {"w.bin", "too short"}));
  EXPECT_TRUE(refuses([&] { open("w.bin", "-1"); }, {"'-1'", "offset"}));
  EXPECT_TRUE(refuses([&] { open("w.bin", "3", "4"); }, {"w.bin", "needs 8 bytes"}));
  const std::string huge = "g () => (float[2] w) <float[60000000000] w = {0}> {}";
  EXPECT_TRUE(refuses([&] { open("w.bin", "0", "", huge); }, {"too short"}));
}

TEST_F(ExternalWeights, AreNotReadBeforeOperatorsAreChecked) {
  const std::string text = "g (float[2] x) => (float[2] y) <float[2] w = {0, 0}> { y = Wobble(x, w) }";
  EXPECT_TRUE(refuses([&] { open("gone.bin", "0", "8", text); }, {"Wobble"}));
}

TEST_F(ExternalWeights, CountInTheHashWhereverTheyLie) {
  const Hash inside = open_text(with_weights).hash();
  EXPECT_EQ(open("w.bin").hash(), inside);
  EXPECT_NE(open("w.bin", "2").hash(), inside);
}

TEST(ModelHash, IsTheSameInEveryRelease) {
  EXPECT_EQ(open_text(with_weights).hash().hex(), "f177bc12f7efb414f1785fa7da06bc17");
}

TEST(ModelHash, SeesOperatorsAttributesAndOpset) {
  const auto hash = [](const std::string& node, int64_t opset) {
    return open_text("g (float[2,2] x) => (float[2,2] y) { y = " + node + "(x) }", opset).hash();
  };
  const Hash plain = hash("Softmax<axis=0>", 13);
  EXPECT_NE(hash("LogSoftmax<axis=0>", 13), plain);
  EXPECT_NE(hash("Softmax<axis=1>", 13), plain);
  EXPECT_NE(hash("Softmax<axis=0>", 12), plain);
}

TEST(ModelFile, MustBeAnOnnxFile) {
  const ScratchFolder folder;
  EXPECT_TRUE(refuses([&] { OnnxModel(folder / "gone.onnx").hash(); }, {"gone.onnx", "No such file"}));
  EXPECT_TRUE(refuses([&] { OnnxModel(folder.path()).hash(); }, {"directory"}));
  for (const char* bytes : {"", "<!DOCTYPE html>\n", "PK\3\4"}) {
    EXPECT_TRUE(refuses([&] { open_bytes(bytes); }, {"model.onnx", "not an ONNX model"})) << bytes;
  }
}

TEST(ModelFile, CutShortAnywhereIsRefused) {
  onnx::ModelProto model = parse(with_weights);
  model.mutable_opset_import()->RemoveLast();
  const std::string bytes = model.SerializeAsString();
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(refuses([&] { open_bytes(bytes.substr(0, size)); }, {"model.onnx"})) << size;
  }
}

TEST(ModelFile, WithDamagedBytesImportsOrIsRefused) {
  const std::string bytes = model_bytes(R"(g (float[1,2,4,4] x) => (float[N] y)
      <float[2,2,1,1] w = {1,2,3,4}, int64[2] s = {2,-1}, int64[1] i = {1}, int64[4] p = {0,1,0,-1}> {
    a = Conv<strides=[1,1], pads=[1,0,1,0]>(x, w)
    b = ConvTranspose<strides=[2,1]>(a, w)
    c = MaxPool<kernel_shape=[2,2]>(b)
    d = Transpose<perm=[0,1,3,2]>(c)
    e = Reshape(d, s)
    f = Pad(e, p)
    y = Gather<axis=1>(f, i)
  })");
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 400; ++trial) {
    std::string damaged = bytes;
    damaged[random() % damaged.size()] = static_cast<char>(trial % 2 == 0 ? random() : random() % 6);
    refused += refuses([&] { open_bytes(damaged).import({}); }, {"model.onnx"}) ? 1 : 0;
  }
  EXPECT_GT(refused, 200);
}

TEST(Initializers, MustHoldWhatTheirShapeSays) {
  const auto open_edited = [](const std::function<void(onnx::TensorProto&)>& edit) {
    return [=] {
      onnx::ModelProto model = parse(with_weights);
      edit(*model.mutable_graph()->mutable_initializer(0));
      open_bytes(model.SerializeAsString());
    };
  };
  using Proto = onnx::TensorProto;
  EXPECT_TRUE(refuses(open_edited([](Proto& t) { t.add_float_data(3); }), {"'w'", "3 values"}));
  EXPECT_TRUE(refuses(open_edited([](Proto& t) { t.set_raw_data("1234567"); }), {"'w'", "holds 7"}));
  EXPECT_TRUE(refuses(open_edited([](Proto& t) { t.set_dims(0, -2); }), {"'w'", "negative"}));
  EXPECT_TRUE(refuses(open_edited([](Proto& t) { t.add_dims(int64_t{1} << 62); }), {"'w'", "limit"}));
  EXPECT_TRUE(refuses(open_edited([](Proto& t) { t.set_data_type(Proto::STRING); }), {"'w'", "STRING"}));
}

TEST(Initializers, AreAlignedSharedAndOutliveTheModel) {
  onnx::ModelProto proto = parse(with_weights);
  proto.mutable_graph()->mutable_initializer(0)->set_raw_data(float_bytes({3, 4}));
  const auto weights = [](const Graph& graph) { return graph[graph.nodes[0].inputs[1]].constant->load(); };
  Graph first, second;
  {
    const OnnxModel model = open_bytes(proto.SerializeAsString());
    first = model.import({});
    second = model.import({});
  }
  EXPECT_EQ(weights(first).reals(), (std::vector{3.0, 4.0}));
  EXPECT_EQ(weights(first).bytes().data(), weights(second).bytes().data());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(weights(first).bytes().data()) % 64, 0);
}

TEST(Initializers, OfNarrowTypesAreUnpackedFromTheirFields) {
  const Graph graph = open_text(R"(g () => (int8[2] a, float16[1] b, uint32[1] c, bool[2] d)
      <int8[2] a = {-128, 5}, float16[1] b = {49152}, uint32[1] c = {4000000000}, bool[2] d = {0, 1}> {})")
                          .import({});
  const std::vector<Tensor> outputs = run_graph(graph, {});
  EXPECT_EQ(outputs[0].integers(), (Shape{-128, 5}));
  EXPECT_EQ(outputs[1].reals(), std::vector{-2.0});
  EXPECT_EQ(outputs[2].integers(), Shape{4000000000});
  EXPECT_EQ(outputs[3].integers(), (Shape{0, 1}));
}

TEST(TensorFile, GivesItsNameAndElements) {
  const ScratchFolder folder;
  const std::string bytes = parse(with_weights).graph().initializer(0).SerializeAsString();
  write_file(folder / "t.pb", bytes);
  const NamedTensor read = read_tensor_file(folder / "t.pb");
  EXPECT_EQ(read.name, "w");
  EXPECT_EQ(read.tensor.reals(), (std::vector{1.5, -2.0}));
  write_file(folder / "t.pb", bytes.substr(0, 8));
  EXPECT_TRUE(refuses([&] { read_tensor_file(folder / "t.pb"); }, {"t.pb", "damaged"}));
}

}  // namespace
}  // namespace ridgeline::testing
