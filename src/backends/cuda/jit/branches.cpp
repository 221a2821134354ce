#include "backends/cuda/jit/branches.h"

#include <algorithm>
#include <map>
#include <set>

#include "backends/cuda/jit/loop.h"
#include "backends/cuda/jit/packed.h"
#include "backends/cuda/jit/product.h"
#include "backends/cuda/jit/round_rows.h"
#include "backends/cuda/jit/settings.h"
#include "base/strides.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

using Branch = FusedGemm::Branch;

const Composite& body_of(const Problem& problem) { return std::get<Composite>(problem.op); }

/// A step's result as it would lie in a workspace: row-major, or with a convolution's channels last.
Operand dense_result(const Problem& problem, int64_t step, std::optional<DType> type = std::nullopt) {
  const Composite& op = body_of(problem);
  const TensorType result = step_types_of(problem)[step];
  Extents sizes;
  for (const int64_t size : result.shape)
    sizes.emplace_back(size, is_open(problem) && (op.body[step].open >> sizes.size() & 1) != 0);
  const bool is_image = std::holds_alternative<Conv>(op.body[step].op);
  return dense_operand(type.value_or(result.type), sizes,
                       is_image ? channels_last_order(sizes.size()) : Shape());
}

/// As if the prologue's last result were the first input.
Problem without_prologue(const Problem& problem) {
  Composite op = body_of(problem);
  const int64_t dropped = op.main;
  Problem rest{op.body[dropped].op, problem.precision, problem.inputs, problem.outputs};
  rest.inputs[0] = dense_result(problem, dropped - 1);
  std::erase_if(op.results, [&](int64_t step) { return step < dropped; });
  rest.outputs.resize(op.results.size());
  if (op.results[0] == dropped) {
    rest.inputs.resize(std::min(rest.inputs.size(), FusedGemm::first_operand));
    while (!rest.inputs.back()) rest.inputs.pop_back();
    return rest;
  }
  op.body.erase(op.body.begin(), op.body.begin() + dropped);
  for (Composite::Step& step : op.body) {
    for (int64_t& source : step.inputs) source += source < 0 ? dropped : 0;
  }
  for (int64_t& step : op.results) step -= dropped;
  op.main = op.body[0].inputs[0] = 0;
  rest.op = std::move(op);
  return rest;
}

/// The branches by their first column.
std::map<int64_t, std::vector<const Branch*>> runs_of(const FusedGemm& fused) {
  std::map<int64_t, std::vector<const Branch*>> runs;
  for (const Branch& branch : fused.branches) runs[branch.first_column].push_back(&branch);
  return runs;
}

/// Adds what `source` takes for each element, unless it is among those `seen`.
void add_cost(const Problem& problem, int64_t source, std::set<int64_t>& seen, BranchCost& cost) {
  if (!seen.insert(source).second) return;
  if (source >= 0) {
    cost.held += static_cast<int64_t>(size_of(problem.inputs[source]->type));
    cost.instructions += 2;
    return;
  }
  const Composite::Step& step = body_of(problem).body[Composite::result_of(source)];
  if (const auto* pointwise = std::get_if<Pointwise>(&step.op))
    cost.instructions += instructions_of(*pointwise);
  if (std::holds_alternative<Transpose>(step.op)) return;
  for (const int64_t operand : step.inputs) {
    // Each slice of an operand is read apart.
    if (std::holds_alternative<Slice>(step.op)) seen.erase(operand);
    add_cost(problem, operand, seen, cost);
  }
}

/// Writes the code for the sums from `first` on, which are `lanes` elements of each of the branch's parts.
void write_branch(Inliner& inliner, const Problem& problem, const Branch& branch, int64_t first,
                  int64_t lanes) {
  const int64_t stride = branch.paired ? 2 : 1, part = Composite::result_of(branch.parts[0]);
  for (const FusedGemm::Tap& tap : branch.taps)
    inliner.find_in_registers(tap.step, {branch.paired ? (tap.odd ? "odd" : "even") : "own", lanes == 1});
  Inliner::Position position;
  if (lanes > 1) position.axis = branch.column_axes.back(), position.lanes = lanes;
  inliner.spread("uidx(row)", part, branch.row_axes, position);
  inliner.spread(text("(uidx(column + ", first - branch.first_column, ") / ", stride, ")"), part,
                 branch.column_axes, position);
  const Inliner::Stored result{body_of(problem).results[branch.output], Slot::output(branch.output),
                               problem.outputs[branch.output]};
  for (size_t i = 0; i < branch.parts.size(); ++i) {
    Inliner::Position there = position;
    if (i > 0) {
      std::string& coordinate = there.coordinates[branch.axis];
      coordinate = text("(", coordinate, " + ", i * inliner.sizes(part)[branch.axis].value, ")");
    }
    inliner.store(result, there, inliner.array(Composite::result_of(branch.parts[i]), position), "true");
  }
}

}  // namespace

bool has_prologue(const Problem& problem) {
  return op_name(problem.op) == FusedGemm::name && body_of(problem).main > 0;
}

void define_prologue(Source& source, const Problem& problem, const RowSharing& rows) {
  const Composite& op = body_of(problem);
  const int64_t left = op.body[op.main].inputs[MatMul::a];
  Inliner inliner(source, problem);
  inliner.share_rows(rows.lanes, rows.vector);
  for (int64_t m = 0; m < rows.each; ++m) {
    const std::string row = text("row_of(", m, ")");
    const Shape order = identity_order(inliner.sizes(left).size());
    for (int64_t slot = 0; const Inliner::Piece& piece : row_pieces(inliner, left, row, rows.all, order)) {
      const std::string values = inliner.array(left, piece.position);
      inliner.emit("take(", m, ", ", slot++, ", ", values, ");\n");
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (op.results[i] >= op.main) continue;
      store_row(inliner, {op.results[i], Slot::output(i), problem.outputs[i]}, row, rows.all,
                text("stores_row(", m, ")"));
    }
  }
  const Inliner::Code code = inliner.take();
  source.define("EARLY_READS", on_one_line(code.early));
  source.define("PROLOGUE", on_one_line(code.main));
}

Problem bare_gemm(const Problem& problem) {
  if (op_name(problem.op) != FusedGemm::name) return problem;
  if (has_prologue(problem)) return bare_gemm(without_prologue(problem));
  Problem bare{main_of(problem.op), problem.precision, problem.inputs, {dense_result(problem, 0)}};
  bare.inputs.resize(std::min(bare.inputs.size(), FusedGemm::first_operand));
  while (!bare.inputs.back()) bare.inputs.pop_back();
  return bare;
}

BranchCost cost_of(const FusedGemm& fused, const Problem& problem) {
  BranchCost most;
  for (const auto& [first, branches] : runs_of(fused)) {
    BranchCost cost;
    std::set<int64_t> seen;
    for (const Branch* branch : branches) {
      for (const int64_t part : branch->parts) {
        add_cost(problem, Composite::result_of(part), seen, cost);
        cost.stored += static_cast<int64_t>(size_of(problem.outputs[branch->output].type));
      }
    }
    const int64_t sums = branches[0]->paired ? 2 : 1;
    most = {std::max(most.held, ceil_div(cost.held, sums)),
            std::max(most.stored, ceil_div(cost.stored, sums)),
            std::max(most.instructions, cost.instructions / static_cast<double>(sums))};
  }
  return most;
}

void define_branches(Source& source, const FusedGemm& fused, const Problem& problem, int64_t run) {
  Inliner inliner(source, problem);
  const auto runs = runs_of(fused);
  std::string reads, writes;
  int64_t most_words = 1;
  for (const auto& [first_column, branches] : runs) {
    const int64_t stride = branches[0]->paired ? 2 : 1, end = first_column + branches[0]->columns;
    int64_t lanes = run / stride, words = 0;
    for (const Branch* branch : branches) {
      if (run % stride != 0 || (runs.size() > 1 && end % run != 0) || branch->paired != branches[0]->paired)
        throw UserError("the branches of a fused GEMM do not fit runs of {} sums", run);
      const Extents& sizes = inliner.sizes(Composite::result_of(branch->parts[0]));
      lanes = branch->column_axes.empty() ? 1 : vector_within(lanes, sizes[branch->column_axes.back()].value);
    }
    const std::string head =
        first_column == runs.rbegin()->first ? "{\n" : text("if (column < ", end, ") {\n");
    reads += head, writes += head;
    for (int64_t first = 0; first < run; first += lanes * stride) {
      inliner.hold_operands(words);
      if (stride == 1) inliner.emit("const f32* const own = sums + ", first, ";\n");
      if (stride == 2) {
        inliner.emit("f32 even[", lanes, "], odd[", lanes, "];\nUNROLL for (int i = 0; i < ", lanes,
                     "; ++i) even[i] = sums[", first, " + 2 * i], odd[i] = sums[", first + 1, " + 2 * i];\n");
      }
      for (const Branch* branch : branches) write_branch(inliner, problem, *branch, first, lanes);
      const Inliner::Code code = inliner.take();
      reads += code.held;
      append_text(writes, "{\n", code.main, "}\n");
      words = code.words;
    }
    const std::string_view tail = first_column == runs.rbegin()->first ? "}\n" : "} else ";
    reads += tail, writes += tail;
    most_words = std::max(most_words, words);
  }
  source.constant("HELD_WORDS", most_words);
  source.append(kernel_file("branches"));
  source.define(
      "BRANCHES",
      on_one_line(text("branches_of([=](idx row, idx column, u32* held) {\n", reads,
                       "}, [=](idx row, idx column, const f32* sums, const u32* held) {\n", writes, "})")));
}

Offer offer_after_prologue(decltype(Generator::offer) offer, const Problem& problem, const LayerKnobs& knobs,
                           const Target& target) {
  Offer made = offer(has_prologue(problem) ? without_prologue(problem) : problem, knobs, target);
  if (const auto threads = knobs.number(knobs::row_threads); threads && rounds_input(problem.op)) {
    for (Candidate& candidate : made.candidates) candidate.tactic.settings["threads"] = *threads;
  }
  return made;
}

Recipe generate_after_prologue(decltype(Generator::generate) generate, const Request& request) {
  const Problem& problem = request.problem;
  const bool rounds = rounds_input(problem.op);
  if (!has_prologue(problem) && !rounds) return generate(problem, request.tactic, request.target);
  const Problem rest = has_prologue(problem) ? without_prologue(problem) : problem;
  const Operand& a = *rest.inputs[0];
  Recipe recipe = generate(rest, request.tactic, request.target);
  const auto reserve = [&](int64_t bytes) {
    const int64_t start = round_up(recipe.workspace_bytes, 256);
    recipe.workspace_bytes = start + bytes;
    return Slot::workspace(start);
  };
  const Slot between = reserve(rounds ? element_count(a.shape) : a.bytes());
  const Slot row_steps = rounds ? reserve(element_count(a.shape) / a.shape.back() * 4) : row_steps_slot;
  const auto redirect = [&](Slot& slot) {
    if (slot.kind != Slot::Kind::input) return;
    slot = slot.index == 0 ? between : slot.index == row_steps_slot.index ? row_steps : slot;
  };
  for (Stage& stage : recipe.stages) {
    std::ranges::for_each(stage.parameters, redirect);
    for (TensorMap& map : stage.maps) redirect(map.slot);
  }
  if (rounds) {
    recipe.stages.insert(recipe.stages.begin(), rounding_stage(request, between, row_steps));
    return recipe;
  }
  const Composite& op = body_of(problem);
  std::vector<Inliner::Stored> results{{op.main - 1, between, a}};
  for (size_t i = rest.outputs.size(); i < problem.outputs.size(); ++i)
    results.push_back({op.results[i], Slot::output(i), problem.outputs[i]});
  recipe.stages.insert(recipe.stages.begin(), loop_step(request, results));
  return recipe;
}

Recipe gemm_in_steps(const Request& request) {
  const auto after_prologue = [](const Problem& problem, const Tactic& tactic, const Target& target) {
    Problem bare = bare_gemm(problem);
    std::vector<Slot> inputs;
    for (size_t i = 0; i < bare.inputs.size(); ++i) inputs.push_back(Slot::input(i));
    Recipe recipe;
    const auto multiply_into = [&](Slot output) {
      std::holds_alternative<PackedMatMul>(bare.op)
          ? recipe.stages.push_back(plain_packed_stage({bare, tactic, target}, output))
          : append_step(recipe, bare, inputs, output, {problem, tactic, target});
    };
    if (!std::holds_alternative<Composite>(problem.op)) {
      multiply_into(Slot::output(0));
      return recipe;
    }
    const Inliner::Stored sums{0, Slot::workspace(), dense_result(problem, 0, DType::f32)};
    bare.outputs = {sums.operand};
    recipe.workspace_bytes = sums.operand.bytes();
    multiply_into(sums.slot);
    std::vector<Inliner::Stored> results;
    for (size_t i = 0; i < problem.outputs.size(); ++i)
      results.push_back({body_of(problem).results[i], Slot::output(i), problem.outputs[i]});
    recipe.stages.push_back(loop_step({problem, tactic, target}, results, sums));
    return recipe;
  };
  return generate_after_prologue(after_prologue, request);
}

}  // namespace ridgeline::cuda
