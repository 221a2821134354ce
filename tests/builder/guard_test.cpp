// The range guard's steps on a GPU, on a device that only says that it is one.

#include <gtest/gtest.h>

#include "builder/fitter.h"
#include "fake_device.h"
#include "ir/emit.h"
#include "knobs/route_text.h"

namespace ridgeline::testing {
namespace {

class PretendedGpu : public FakeDevice {
 public:
  PretendedGpu() : FakeDevice({}, {DeviceKind::cuda, "fake", "", 1, {Precision::fp32, Precision::int8}}) {}
  int gpu() const override { return 0; }
};

Tensor times(double factor, const Tensor& tensor) {
  std::vector<double> values = tensor.reals();
  for (double& value : values) value *= factor;
  return Tensor::of_reals(tensor.type(), tensor.shape(), values);
}

TEST(Guard, AGpuAnswersByTheWidePathWhereverTheTensorsLie) {
  const Shape shape{2, 8, 6, 6};
  Graph graph;
  const ValueId x = graph.add_input("x", {DType::f32, shape});
  const ValueId weights = graph.add_constant(Constant(random_tensor({8, 8, 1, 1}, 0)));
  graph.outputs.push_back({"y", emit(graph, plain_1x1({}), {x, weights}, {"conv"})});
  Builder builder(std::make_shared<PretendedGpu>(), graph, {});
  Fitter fitter(builder, {8, [&](size_t index) { return std::vector{random_tensor(shape, 1 + index)}; }});
  const Route route = parse_route("-precision=int8");
  const std::shared_ptr<Engine> engine = builder.engine(builder.plan(route, {}, fitter.fit(route)));

  Context context(engine);
  for (const int place : {0, api::host}) {
    for (const bool overwrites : {false, true}) {
      for (const double factor : {10.0, 1.0, 0.1}) {
        const Tensor input = times(factor, random_tensor(shape, 1));
        const std::vector<Tensor> wanted = evaluate_graph(graph, {input});
        const Tensor output = overwrites ? input : Tensor(DType::f32, shape);
        Views inputs{view_of(input)}, outputs{view_of(output)};
        inputs[0].gpu = outputs[0].gpu = place;
        context.run(inputs, &outputs, nullptr);
        context.wait();
        EXPECT_LT(relative_error({output}, wanted), 0.02) << place << ' ' << overwrites << ' ' << factor;
      }
    }
  }
  EXPECT_EQ(engine->tally()->calls, 12);
  EXPECT_EQ(engine->tally()->wide_calls, 8);
}

}  // namespace
}  // namespace ridgeline::testing
