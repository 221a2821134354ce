#include <algorithm>

#include "backends/cuda/jit/element_loop.h"
#include "backends/cuda/jit/merged_loop.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {

MergedLoop merged_loop(const Problem& problem) {
  const Extents sizes = sizes_of(problem.outputs[0]);
  const Shape order = order_of(sizes, strides_of(problem.outputs[0]));
  MergedLoop loop{picked(sizes, order)};
  loop.strides.reserve(problem.outputs.size() + problem.inputs.size());
  const auto add = [&](const Operand& operand) {
    loop.strides.push_back(picked(strides_of(operand, sizes), order));
  };
  std::ranges::for_each(problem.outputs, add);
  for (const std::optional<Operand>& input : problem.inputs) add(*input);
  merge_dimensions(loop.sizes, loop.strides);
  return loop;
}

namespace {

int64_t widest_vector(DType type) { return static_cast<int64_t>(std::min<size_t>(8, 16 / size_of(type))); }

/// 16 bytes a thread, or fewer if that would leave most of the GPU without threads.
int64_t likely_vector(const Problem& problem, const Target& target) {
  const Operand& output = problem.outputs[0];
  // With open sizes, a tactic that was chosen for few elements may meet many.
  if (is_open(problem)) return widest_vector(output.type);
  const int64_t enough_threads = int64_t{target.multiprocessors} * 128;
  return std::clamp<int64_t>(element_count(output.shape) / enough_threads, 1, widest_vector(output.type));
}

}  // namespace

Stage stage_of(const Pointwise& op, const Request& request) {
  const Problem& problem = request.problem;
  const MergedLoop merged = merged_loop(problem);
  Source source(problem, request.tactic, request.target);
  const ElementLoop loop(source, merged.sizes, merged.strides[0], request.tactic);
  std::string body;
  body.reserve(1000);
  std::vector<std::string> lanes(problem.inputs.size());
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const std::string name = text("x", i), values = text("a", i);
    const Extents& strides = merged.strides[problem.outputs.size() + i];
    source.bind_input(name, i);
    append_text(body, wide_name(request.input(i).type), " ", values, "[V];\n",
                loop.load({name, request.input(i), strides, loop.offset(strides)}, values));
    lanes[i] = values + "[i]";
  }
  std::string results;
  std::string stores;
  for (size_t i = 0; i < problem.outputs.size(); ++i) {
    const std::string name = text("y", i), values = text("r", i);
    source.bind_output(name, i);
    append_text(body, wide_name(problem.outputs[i].type), " ", values, "[V];\n");
    append_text(results, values, "[i] = t", op.results[i], ";\n");
    stores +=
        loop.store({name, problem.outputs[i], merged.strides[i], loop.offset(merged.strides[i])}, values);
  }
  for (const int64_t step : op.quantised_floats())
    append_text(results, "report_nan<1>(fault, &t", step, ");\n");
  append_text(body, "UNROLL for (int i = 0; i < V; ++i) {\n", program_text(op, lanes), results, "}\n",
              stores);
  return loop.finish_bare(body);
}

Offer offer_elements(const Problem& problem, const Tactic& base, const LayerKnobs& knobs,
                     const Target& target) {
  const Operand& output = problem.outputs[0];
  Extents sizes = std::holds_alternative<Pointwise>(problem.op) ? merged_loop(problem).sizes
                                                                : picked(sizes_of(output), order_of(output));
  std::erase_if(sizes, [](Extent size) { return size.is(1); });
  const int64_t inner = sizes.empty() ? 1 : sizes.back().unit;
  const int64_t likely = likely_vector(problem, target);
  const bool serial = std::holds_alternative<Conv>(problem.op) ||
                      std::holds_alternative<MatMul>(problem.op) ||
                      std::holds_alternative<Scatter>(problem.op) ||
                      std::holds_alternative<Top>(problem.op) || std::holds_alternative<CumSum>(problem.op);
  const Shape vectors =
      serial ? Shape{1} : choices(knobs.number(knobs::vector_width), {likely, likely < 8 ? 8 : 4});
  const Shape blocks = choices(knobs.number(knobs::block_size), serial ? Shape{128} : Shape{128, 256});
  // A pool's threads read more than their share of its bytes, and so are worth starting.
  const bool may_grow = blocks.size() > 1 && !std::holds_alternative<Pool>(problem.op);
  // The database's trees choose for these, and know the small block by its place.
  const bool profiled =
      std::holds_alternative<Pointwise>(problem.op) || std::holds_alternative<Pad>(problem.op);
  Offer offer;
  for (const int64_t block : blocks) {
    const bool grows = may_grow && !(profiled && block == blocks.front());
    for (const int64_t wanted : vectors) {
      const int64_t vector = vector_within(wanted, inner), threads = element_count(output.shape) / vector;
      const int64_t size = grows ? block_worth_starting(block, threads, problem, target) : block;
      add_candidate(offer, base, {{"vector", vector}, {"block", size}}, "a thread for each few outputs");
    }
  }
  return offer;
}

Epilogue Epilogue::of(const Problem& problem) {
  static_assert(int{Conv::bias} == int{MatMul::bias} && int{Conv::residual} == int{MatMul::residual});
  return {problem.input(Conv::bias) != nullptr, problem.input(Conv::residual) != nullptr,
          *epilogue_of(problem.op)};
}

Stage epilogue_stage(const Epilogue& epilogue, const Request& request) {
  const Operand& output = request.output();
  Problem problem{.inputs = {output}, .outputs = {output}};
  std::vector<Slot> slots{Slot::output(0)};
  Pointwise program;
  int64_t value = program.input(0, output.type);
  const auto add = [&](size_t index, const Operand& operand) {
    value = program.call(Fn::add, {value, program.input(static_cast<int64_t>(slots.size()), operand.type)});
    problem.inputs.emplace_back(operand);
    slots.push_back(Slot::input(index));
  };
  if (epilogue.bias) {
    Operand bias = request.input(Conv::bias);
    const size_t rank = std::holds_alternative<Conv>(request.problem.op) ? output.shape.size() - 1 : 1;
    bias.shape.resize(rank, 1);
    bias.layout.strides.resize(rank, 0);
    add(Conv::bias, bias);
  }
  if (epilogue.residual) add(Conv::residual, request.input(Conv::residual));
  program.results = {append_epilogue(program, value, epilogue.program)};
  problem.op = program;

  // NVRTC parses one source at a time, so a new shape waits for each distinct epilogue in turn.
  const int64_t any_size = request.tactic.get("any_size");
  const int64_t vector = any_size != 0 ? widest_vector(output.type) : likely_vector(problem, request.target);
  const Tactic tactic{"",
                      {{"overlap", request.tactic.get("overlap")},
                       {"fast", request.tactic.get("fast")},
                       {"any_size", any_size},
                       {"vector", vector_within(vector, 8)},
                       {"block", 128}}};
  Stage stage = stage_of(program, {problem, tactic, request.target});
  slots.push_back(Slot::output(0));
  stage.parameters = std::move(slots);
  return stage;
}

}  // namespace ridgeline::cuda
