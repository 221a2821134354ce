#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "fake_device.h"
#include "ir/emit.h"
#include "knobs/builder_knobs.h"
#include "knobs/route_text.h"
#include "measure/layer_times.h"

namespace ridgeline::testing {
namespace {

const Knob* const builder_knobs[] = {
#define RIDGELINE_KNOB(name, ...) &knobs::name,
#include "knobs/builder.def"
#undef RIDGELINE_KNOB
};

/// Emits a view of `source`, with the layout that the layout pass would give it.
ValueId add_view(Graph& graph, const Op& op, ValueId source, Sizes strides, int64_t offset) {
  const ValueId view = emit(graph, op, {source}, {"view"});
  graph[view].layout = {std::move(strides)};
  graph[view].storage = graph.storage_of(source);
  graph[view].offset = graph[source].offset + offset;
  return view;
}

/// A lowered graph of 8x8 tensors, with branches, views, larger temporaries and several outputs.
Graph random_graph(uint64_t seed) {
  std::mt19937_64 random(seed);
  Graph graph;
  std::vector<ValueId> pool{graph.add_input("a", {DType::f32, {8, 8}}),
                            graph.add_input("b", {DType::f32, {8, 8}})};
  const auto pick = [&] { return pool[pool.size() - 1 - random() % std::min<size_t>(pool.size(), 5)]; };
  for (int i = 0; i < 24; ++i) {
    const ValueId first = pick();
    const ValueId second = pick();
    const Shape strides = graph[first].layout.strides;
    const std::vector<std::string> name{fmt::format("n{}", i)};
    switch (random() % 7) {
      case 0:
        pool.push_back(emit(graph, Softmax{1}, {emit(graph, MatMul{}, {first, second}, name)}, name));
        break;
      case 1: pool.push_back(emit(graph, Fn::tanh, {first}, name)); break;
      case 2: pool.push_back(add_view(graph, Transpose{{1, 0}}, first, {strides[1], strides[0]}, 0)); break;
      case 3:
        pool.push_back(add_view(graph, Slice{{7, 0}, {-1, 1}, {8, 8}}, first, {-strides[0], strides[1]},
                                7 * strides[0]));
        break;
      case 4: {
        const auto start = static_cast<int64_t>(random() % 3 * 4);
        const ValueId joined = emit(graph, Concat{0}, {first, second}, name);
        pool.push_back(add_view(graph, Slice{{start, 0}, {1, 1}, {8, 8}}, joined, {8, 1}, start * 8));
        break;
      }
      default: pool.push_back(emit(graph, Fn::sub, {first, second}, name));
    }
  }
  for (size_t i = 0; i < pool.size(); ++i) {
    const bool wanted = i + 3 >= pool.size() || random() % 8 == 0;
    if (wanted && is_row_major(Sizes{8, 8}, graph[pool[i]].layout)) graph.outputs.push_back({"y", pool[i]});
  }
  return graph;
}

Route random_route(uint64_t seed) {
  std::mt19937_64 random(seed);
  Route route;
  for (const Knob* knob : builder_knobs) {
    if (knob->stage == Knob::Stage::schedule)
      route = route.with(*knob, knob->values()[random() % knob->values().size()]);
  }
  return route;
}

Schedule schedule_of(const Graph& graph, const Route& route, DeviceKind device = DeviceKind::cuda) {
  std::vector<int64_t> workspaces;
  for (const size_t node : layer_nodes(graph)) {
    workspaces.push_back(std::holds_alternative<MatMul>(graph.nodes[node].op) ? 300 : 0);
  }
  return make_schedule(graph, workspaces, route, device);
}

/// For each step, all those that have surely finished when it starts.
std::vector<std::set<size_t>> predecessors(const Schedule& schedule) {
  std::vector<std::set<size_t>> before(schedule.steps.size());
  for (size_t later = 0; later < before.size(); ++later) {
    const Schedule::Step& step = schedule.steps[later];
    for (size_t earlier = 0; earlier < later; ++earlier) {
      if (schedule.steps[earlier].stream != step.stream && std::ranges::count(step.after, earlier) == 0)
        continue;
      before[later].insert(earlier);
      before[later].insert(before[earlier].begin(), before[earlier].end());
    }
  }
  return before;
}

struct Access {
  size_t step;
  int64_t begin;
  int64_t end;
  bool writes;
};

std::vector<Access> accesses_of(const Graph& graph, const Schedule& schedule) {
  const std::vector<size_t> nodes = layer_nodes(graph);
  std::vector<Access> accesses;
  for (size_t step = 0; step < schedule.steps.size(); ++step) {
    const Node& node = graph.nodes[nodes[schedule.steps[step].layer]];
    const auto add = [&](ValueId id, bool writes) {
      const int64_t begin = schedule.offsets[graph.storage_of(id)];
      accesses.push_back({step, begin, begin + graph[graph.storage_of(id)].bytes(), writes});
    };
    for (const ValueId id : node.inputs) add(id, false);
    for (const ValueId id : node.outputs) add(id, true);
    const int64_t workspace = schedule.steps[step].workspace;
    if (std::holds_alternative<MatMul>(node.op)) accesses.push_back({step, workspace, workspace + 300, true});
  }
  return accesses;
}

TEST(Schedule, EveryHazardInTheArenaIsOrdered) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = random_graph(seed);
    const Schedule schedule = schedule_of(graph, random_route(seed));
    const std::vector<std::set<size_t>> before = predecessors(schedule);
    const std::vector<Access> accesses = accesses_of(graph, schedule);
    for (const Access& a : accesses) {
      ASSERT_TRUE(a.begin >= 0 && a.begin % schedule.alignment == 0 && a.end <= schedule.arena_bytes);
      for (const Access& b : accesses) {
        if (&a >= &b || a.end <= b.begin || b.end <= a.begin || !(a.writes || b.writes)) continue;
        if (a.step != b.step) {
          ASSERT_TRUE(before[b.step].contains(a.step));
          continue;
        }
        const Node& node = graph.nodes[layer_nodes(graph)[schedule.steps[a.step].layer]];
        ASSERT_TRUE(std::holds_alternative<Pointwise>(node.op) && a.begin == b.begin && a.end == b.end);
        for (const ValueId id : node.inputs) {
          if (schedule.offsets[graph.storage_of(id)] == b.begin) {
            ASSERT_TRUE(is_row_major(Sizes{8, 8}, graph[id].layout));
          }
        }
      }
    }
  }
}

TEST(Schedule, AnyOrderThatTheStreamsAllowGivesTheRightOutputsRunAfterRun) {
  const auto runtime = std::make_shared<Runtime>(std::make_shared<FakeDevice>());
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = random_graph(seed);
    Plan plan{.route = random_route(seed)};
    plan.layers.resize(layer_nodes(graph).size());
    Execution context(std::make_shared<Executable>(runtime, graph, plan));
    const std::vector<Tensor> inputs{random_tensor({8, 8}, 1), random_tensor({8, 8}, 2)};
    const std::vector<Tensor> expected = evaluate_graph(graph, inputs);
    context.set_inputs(inputs);
    for (int run = 0; run < 3; ++run) {
      // Profiling repeats each layer, and must leave what one run does.
      run == 1 && seed % 10 == 0 ? void(layer_times(context)) : void(context.run());
      const std::vector<Tensor> outputs = context.outputs();
      for (size_t i = 0; i < outputs.size(); ++i) ASSERT_EQ(outputs[i].reals(), expected[i].reals());
    }
  }
}

/// Two branches of three softmaxes from one input, listed abreast or one after the other, then their
/// difference.
Graph two_branches(bool abreast) {
  Graph graph;
  const ValueId input = graph.add_input("x", {DType::f32, {8, 8}});
  ValueId ends[] = {input, input};
  for (int i = 0; i < 6; ++i) {
    const int branch = abreast ? i % 2 : i / 3;
    ends[branch] = emit(graph, Softmax{1}, {ends[branch]}, {fmt::format("branch{}", branch)});
  }
  graph.outputs.push_back({"y", emit(graph, Fn::sub, {ends[0], ends[1]}, {"join"})});
  return graph;
}

TEST(Schedule, ParallelBranchesNeverWaitForEachOther) {
  const Schedule schedule = schedule_of(two_branches(false), parse_route("-streams=2"));
  for (size_t step = 0; step < 6; ++step) {
    EXPECT_EQ(schedule.steps[step].stream, step / 3);
    EXPECT_TRUE(schedule.steps[step].after.empty());
  }
  EXPECT_EQ(schedule.steps[6].after, std::vector<size_t>{5});
  EXPECT_EQ(schedule_of(two_branches(false), parse_route("-streams=2"), DeviceKind::cpu).steps[3].stream, 0);
}

TEST(Schedule, ALayerTakesOnlyTheStreamsThatItIsGiven) {
  const auto stream_of_second_branch = [](const std::string& route) {
    return schedule_of(two_branches(false), parse_route(route)).steps[4].stream;
  };
  EXPECT_EQ(stream_of_second_branch("-streams@branch1=2"), 1);
  EXPECT_EQ(stream_of_second_branch("-streams@branch0=2"), 0);
  EXPECT_EQ(stream_of_second_branch("-streams=4 -streams@branch1=1"), 0);
}

TEST(Schedule, NodeOrderFollowsBranchesOrCrossesThem) {
  const auto order = [](bool abreast, const std::string& route) {
    std::vector<size_t> layers;
    for (const Schedule::Step& step : schedule_of(two_branches(abreast), parse_route(route)).steps)
      layers.push_back(step.layer);
    return layers;
  };
  EXPECT_EQ(order(true, ""), (std::vector<size_t>{0, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(order(true, "-node_order=depth_first"), (std::vector<size_t>{0, 2, 4, 1, 3, 5, 6}));
  EXPECT_EQ(order(false, "-node_order=breadth_first"), (std::vector<size_t>{0, 3, 1, 4, 2, 5, 6}));
}

TEST(Schedule, AChainNeedsOnlyItsLiveTensors) {
  const auto tensors = [](const Op& op, const std::string& route) {
    Graph graph;
    ValueId value = graph.add_input("x", {DType::f32, {32, 32}});
    for (int i = 0; i < 10; ++i) value = emit(graph, op, {value}, {"step"});
    graph.outputs.push_back({"y", value});
    return schedule_of(graph, parse_route(route)).arena_bytes / graph[value].bytes();
  };
  const Op tanh = Pointwise::apply(Fn::tanh, {DType::f32});
  EXPECT_EQ(tensors(Softmax{1}, ""), 3);
  EXPECT_EQ(tensors(Softmax{1}, "-memory_reuse=recent"), 3);
  EXPECT_EQ(tensors(Softmax{1}, "-memory_reuse=off"), 11);
  EXPECT_EQ(tensors(tanh, ""), 2);
  EXPECT_EQ(tensors(tanh, "-in_place=off"), 3);
}

TEST(Schedule, ThousandsOfLiveTensorsKeepApartAndTheirTemporariesShare) {
  Graph graph;
  const ValueId x = graph.add_input("x", {DType::f32, {32, 32}});
  for (int i = 0; i < 2000; ++i) {
    graph.outputs.push_back(
        {"y", emit(graph, Softmax{1}, {emit(graph, Softmax{0}, {x}, {"first"})}, {"second"})});
  }
  for (const char* route : {"", "-streams=4", "-memory_reuse=recent"}) {
    const Schedule schedule = schedule_of(graph, parse_route(route));
    // Streams that never wait for each other cannot pass memory on.
    if (std::string_view(route) != "-streams=4") {
      EXPECT_LE(schedule.arena_bytes, 1.2 * peak_live_bytes(graph, schedule)) << route;
    }
    // Nothing that is written later, or at the same time, lies where the input or an output does.
    std::set<int64_t> kept{schedule.offsets[x]};
    for (const Schedule::Step& step : schedule.steps) {
      const Node& node = graph.nodes[step.layer];
      const int64_t offset = schedule.offsets[node.outputs[0]];
      ASSERT_TRUE(offset % graph[x].bytes() == 0 && !kept.contains(offset) &&
                  offset != schedule.offsets[node.inputs[0]]);
      if (node.inputs[0] != x) kept.insert(offset);
    }
  }
}

TEST(Schedule, TemporariesOfAllSizesShareAmongManyLiveTensors) {
  Graph graph;
  const ValueId x = graph.add_input("x", {DType::f32, {8, 8}});
  const auto keep = [&] {
    for (int i = 0; i < 600; ++i) graph.outputs.push_back({"y", emit(graph, Softmax{1}, {x}, {"kept"})});
  };
  keep();
  ValueId chain = x;
  for (int i = 0; i < 60; ++i) chain = emit(graph, Concat{0}, {chain, x}, {"grows"});
  graph.outputs.push_back({"y", chain});
  keep();
  const Schedule schedule = schedule_of(graph, parse_route("-memory_reuse=recent"));
  EXPECT_LE(schedule.arena_bytes, 1.2 * peak_live_bytes(graph, schedule));
  std::map<int64_t, int64_t> kept{{schedule.offsets[x], graph[x].bytes()}};
  std::set<ValueId> outputs;
  for (const Port& port : graph.outputs) outputs.insert(port.value);
  for (const Schedule::Step& step : schedule.steps) {
    const Node& node = graph.nodes[step.layer];
    const int64_t offset = schedule.offsets[node.outputs[0]], bytes = graph[node.outputs[0]].bytes();
    const auto meets = [&](int64_t first, int64_t size) {
      return first < offset + bytes && offset < first + size;
    };
    ASSERT_FALSE(meets(schedule.offsets[node.inputs[0]], graph[node.inputs[0]].bytes()));
    ASSERT_TRUE(
        std::ranges::none_of(kept, [&](const auto& other) { return meets(other.first, other.second); }));
    if (outputs.contains(node.outputs[0])) kept.emplace(offset, bytes);
  }
}

TEST(Schedule, LiveBytesAreThoseOfThePortsAndTheBusiestStep) {
  Graph graph;
  const ValueId x = graph.add_input("x", {DType::f32, {8, 8}});
  const ValueId twice = emit(graph, Concat{0}, {x, x}, {"twice"});
  const ValueId soft = emit(graph, Softmax{1}, {twice}, {"soft"});
  const ValueId half = add_view(graph, Slice{{0, 0}, {1, 1}, {8, 8}}, soft, {8, 1}, 0);
  graph.outputs.push_back({"y", emit(graph, Softmax{1}, {half}, {"last"})});
  EXPECT_EQ(peak_live_bytes(graph, schedule_of(graph, {})), 5 * graph[x].bytes());
}

TEST(Schedule, EachProductRunsAgainstTheLayerThatWroteItsInput) {
  Graph graph;
  const ValueId x = graph.add_input("x", {DType::f32, {8, 8}});
  ValueId value = x;
  for (const bool product : {true, true, true, false, true})
    value = product ? emit(graph, MatMul{}, {value, x}, {"n"}) : emit(graph, Softmax{1}, {value}, {"n"});
  graph.outputs.push_back({"y", value});
  std::vector<bool> backwards;
  for (const Schedule::Step& step : schedule_of(graph, {}).steps) backwards.push_back(step.backwards);
  EXPECT_EQ(backwards, (std::vector{true, false, true, false, true}));
}

TEST(Schedule, EveryValueOfEveryKnobOfTheBuilderActs) {
  for (const Knob* knob : builder_knobs) {
    if (knob->stage == Knob::Stage::codegen) continue;  // selection_test.cpp has these
    const DeviceKind device = knob->acts_on(DeviceKind::cuda) ? DeviceKind::cuda : DeviceKind::cpu;
    for (const std::string& one : knob->values()) {
      for (const std::string& other : knob->values()) {
        bool differs = false;
        for (uint64_t seed = 0; seed < 10 && one < other && !differs; ++seed) {
          const Graph graph = random_graph(seed);
          differs = schedule_of(graph, Route().with(*knob, one), device) !=
                    schedule_of(graph, Route().with(*knob, other), device);
        }
        EXPECT_EQ(differs, one < other) << knob->name << ": " << one << " and " << other;
      }
    }
  }
}

}  // namespace
}  // namespace ridgeline::testing
