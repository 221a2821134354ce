// tests/cli/test_data.py covers the files that NumPy and ONNX themselves write.

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "data/npy.h"
#include "data/samples.h"
#include "ir/emit.h"
#include "support/refusal.h"
#include "support/scratch_folder.h"

namespace ridgeline::testing {
namespace {

std::string npy(const std::string& descr, const std::string& shape, const std::string& elements,
                const std::string& fortran = "False") {
  const std::string header =
      "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header + elements;
}

TEST(Npy, RoundTripsEveryTypeAndRank) {
  const ScratchFolder folder;
  for (size_t i = 0; i < names_of(DType()).size(); ++i) {
    for (const Shape& shape : {Shape{}, Shape{3}, Shape{2, 0}, Shape{2, 1, 3}}) {
      std::vector<double> values(element_count(shape));
      for (size_t j = 0; j < values.size(); ++j) values[j] = static_cast<double>(5 - j);
      const Tensor tensor = Tensor::of_reals(static_cast<DType>(i), shape, values);
      write_npy(folder / "t.npy", tensor);
      const Tensor read = parse_npy(read_file(folder / "t.npy"), "t.npy");
      EXPECT_EQ(read.type(),
                tensor.type() == DType::bf16 || tensor.type() == DType::f8 ? DType::f32 : tensor.type());
      EXPECT_EQ(read.shape(), shape);
      EXPECT_EQ(read.reals(), tensor.reals());
    }
  }
}

TEST(Npy, ReadsFortranOrderAndBigEndian) {
  EXPECT_EQ(parse_npy(npy("'|u1'", "(2, 3)", "\1\2\3\4\5\6", "True"), "t").integers(),
            (Shape{1, 3, 5, 2, 4, 6}));
  EXPECT_EQ(parse_npy(npy("'>i2'", "(2,)", "\1\2\xff\xfe"), "t").integers(), (Shape{258, -2}));
}

TEST(Npy, RefusesWhatIsNotAnArrayOfNumbers) {
  const std::pair<std::string, std::string_view> rows[] = {
      {npy("'|O'", "(1,)", "12345678"), "pickled"},
      {npy("'<c8'", "(1,)", "12345678"), "'<c8'"},
      {npy("[('a', '<f4')]", "(1,)", "1234"), "structured"},
      {npy("'<f4'", "(2,)", "1234"), "holds 4"},
      {npy("'<f4'", "(-1,)", ""), "negative"},
      {npy("'<f4'", "(4611686018427387904, 4)", ""), "limit"},
      {npy("'<f4'", "(1, x)", "1234"), "damaged"},
  };
  for (const auto& [bytes, phrase] : rows)
    EXPECT_TRUE(refuses([&] { parse_npy(bytes, "t.npy"); }, {"t.npy", phrase}));
  const std::string whole = npy("'<f4'", "(1,)", "1234");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(refuses([&] { parse_npy(whole.substr(0, size), "t.npy"); }, {"t.npy"})) << size;
  }
}

class Folder : public ::testing::Test {
 protected:
  void save(const std::string& name, DType type, const std::vector<double>& values) const {
    write_npy(folder / name, Tensor::of_reals(type, {std::ssize(values)}, values));
  }
  Samples open(DType type = DType::f32, int64_t size = -1) const {
    return {folder.path(), {{"x", type, {size}, {""}}}, {{"y", DType::f32, {-1}, {""}}}};
  }

  ScratchFolder folder;
};

TEST_F(Folder, IsInNaturalOrderWithoutStrays) {
  for (const char* name :
       {"s10.npy", "s9.npy", "s09.npy", "a.npy", "s9b.npy", "...npy", "._a.npy", "notes.txt"}) {
    save(name, DType::f32, {1});
  }
  std::filesystem::create_directory(folder / "out");
  const Samples samples = open();
  std::vector<std::string> names;
  for (size_t i = 0; i < samples.size(); ++i) names.push_back(samples.name(i));
  EXPECT_EQ(names, (std::vector<std::string>{"a", "s09", "s9", "s9b", "s10"}));
}

TEST_F(Folder, NeedsSamplesWithNamesOfTheirOwn) {
  EXPECT_TRUE(refuses([&] { open(); }, {"no samples"}));
  EXPECT_TRUE(refuses([&] { Samples(folder / "gone", {}, {}).size(); }, {"gone", "No such file"}));
  save("a.npy", DType::f32, {1});
  save("a.npz", DType::f32, {1});
  EXPECT_TRUE(refuses([&] { open(); }, {"a.npy", "a.npz"}));
}

TEST_F(Folder, GivesShapesAndChecksFixedOnes) {
  save("a.npy", DType::f32, {1, 2, 3});
  EXPECT_EQ(open().shapes(), (InputShapes{{"x", {3}}}));
  EXPECT_EQ(open().load(0).outputs.size(), 1);
  EXPECT_TRUE(refuses([&] { open(DType::f32, 4).load(0); }, {"input 'x'", "a.npy", "shape 3", "[4]"}));
}

TEST_F(Folder, ConvertsOnlyWhatFits) {
  save("a.npy", DType::i64, {1, -200});
  EXPECT_EQ(open(DType::i16).load(0).inputs[0].type(), DType::i16);
  EXPECT_EQ(open(DType::i16).load(0).inputs[0].integers(), (Shape{1, -200}));
  for (const DType type : {DType::i8, DType::u64, DType::boolean}) {
    EXPECT_TRUE(refuses([&] { open(type).load(0); }, {"a.npy", "-200", name_of(type)}));
  }
  EXPECT_TRUE(refuses([&] { open(DType::f32).load(0); }, {"a.npy", "i64", "f32"}));
  save("a.npy", DType::f64, {0.1, 1e6, INFINITY, NAN});
  EXPECT_EQ(open().load(0).inputs[0].real_at(0), 0.1F);
  EXPECT_TRUE(refuses([&] { open(DType::f16).load(0); }, {"1000000", "f16"}));
}

TEST_F(Folder, HashesEverySample) {
  save("a.npy", DType::f32, {1});
  save("b.npy", DType::f32, {2});
  const Hash before = open().hash();
  EXPECT_EQ(open().hash(), before);
  save("b.npy", DType::f32, {3});
  EXPECT_NE(open().hash(), before);
}

class Random : public ::testing::Test {
 protected:
  ValueId input(const std::string& name, DType type) { return graph.add_input(name, {type, {40, 50}}); }
  void look_up(ValueId indices, int64_t rows) {
    const ValueId table =
        graph.add_constant(Constant(Tensor::of_reals(DType::f32, {rows}, std::vector<double>(rows))));
    graph.outputs.push_back({"y", emit(graph, Gather{}, {table, indices}, {"gather"})});
  }
  Tensor drawn(size_t input) const { return Samples::random(graph, 1, 7).load(0).inputs[input]; }

  Graph graph;
};

TEST_F(Random, IndicesCoverTheSmallestTableAndStayInside) {
  const ValueId ids = input("ids", DType::i32), shifted = input("shifted", DType::i64);
  const ValueId flat = emit(graph, Reshape{{2000}}, {ids}, {"flat"});
  look_up(emit(graph, Pointwise::cast(DType::i32, DType::i64), {flat}, {"cast"}), 20);
  look_up(ids, 500);
  look_up(emit(graph, Fn::add, {shifted, add_scalar(graph, 2, DType::i64)}, {"add"}), 10);
  look_up(emit(graph, Pointwise::cast(DType::i8, DType::i64), {input("narrow", DType::i8)}, {"cast"}), 500);
  const int64_t largest[] = {19, 7, 127};
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_EQ(std::ranges::min(drawn(i).integers()), 0);
    EXPECT_EQ(std::ranges::max(drawn(i).integers()), largest[i]);
  }
}

TEST_F(Random, MasksAreOnesThenZeros) {
  input("attention_mask", DType::i64), input("keep", DType::boolean), input("PadMask", DType::f32);
  for (size_t i = 0; i < 3; ++i) {
    const Shape mask = drawn(i).integers();
    EXPECT_EQ(std::ranges::min(mask), 0);
    for (auto row = mask.begin(); row != mask.end(); row += 50) {
      EXPECT_TRUE(std::is_sorted(row, row + 50, std::greater<>()));
      EXPECT_GE(std::count(row, row + 50, 1), 25);
    }
  }
}

TEST_F(Random, FloatsAreNormalAndSeeded) {
  input("x", DType::f16);
  double sum = 0, squares = 0;
  for (const double value : drawn(0).reals()) sum += value, squares += value * value;
  EXPECT_NEAR(sum / 2000, 0, 0.1);
  EXPECT_NEAR(squares / 2000, 1, 0.1);
  const Samples samples = Samples::random(graph, 2, 7);
  EXPECT_EQ(samples.load(0).inputs[0].type(), DType::f16);
  EXPECT_NE(samples.load(0).inputs[0].reals(), samples.load(1).inputs[0].reals());
  EXPECT_EQ(samples.hash(), Samples::random(graph, 2, 7).hash());
  EXPECT_NE(samples.hash(), Samples::random(graph, 2, 8).hash());
}

}  // namespace
}  // namespace ridgeline::testing
