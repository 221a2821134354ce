#include "builder/testbed.h"

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "ops/fusions/gemm_chain.h"

namespace ridgeline {
namespace {

/// Large inputs repeat a pool of random elements. Its size is prime, so that no stride maps it onto itself.
constexpr int64_t pool_size = 65521;
constexpr int64_t guard_bytes = 256;
constexpr std::byte poison_byte{0xff};

bool calls_any(const Op& op, std::initializer_list<Fn> functions) {
  if (const auto* composite = std::get_if<Composite>(&op)) {
    return std::ranges::any_of(composite->body,
                               [&](const Composite::Step& step) { return calls_any(step.op, functions); });
  }
  const auto* pointwise = std::get_if<Pointwise>(&op);
  return pointwise != nullptr && std::ranges::any_of(pointwise->program, [&](const Instruction& step) {
           return std::ranges::count(functions, step.fn) > 0;
         });
}

/// For the weights or scales of a step of a chain, the size that keeps its results as large as its inputs.
std::optional<double> inner_factor_size(const Problem& problem, size_t input) {
  if (!GemmChain::of(problem.op)) return std::nullopt;
  const bool in_8_bits = is_8_bit(problem.precision);
  for (const Composite::Step& step : std::get<Composite>(problem.op).body) {
    if (std::cmp_not_equal(step.inputs.at(in_8_bits ? size_t{Conv::scales} : size_t{Conv::w}), input))
      continue;
    const Shape& weights = problem.inputs[step.inputs[Conv::w]]->shape;
    const int64_t depth = element_count(weights) / weights[std::holds_alternative<Conv>(step.op) ? 0 : 1];
    return 1 / std::sqrt(depth) / (in_8_bits ? 64 : 1);
  }
  return std::nullopt;
}

/// Values like those that the layer meets in use, on which its result is well conditioned.
Tensor random_pool(const Problem& problem, size_t input, int64_t count) {
  std::mt19937_64 random(input + 1);
  const DType type = problem.inputs[input]->type;
  const auto draw = [&](auto distribution) {
    std::vector<double> values(count);
    for (double& value : values) value = static_cast<double>(distribution(random));
    return Tensor::of_reals(type, {count}, values);
  };
  if (const auto* packed = main_as<PackedMatMul>(problem.op); packed != nullptr && type != DType::f8) {
    const int64_t top = (1 << packed->bits) - 1,
                  depth = problem.inputs[PackedMatMul::levels]->shape[1] * 8 / packed->bits;
    const double step =
        4 / (static_cast<double>(top) * std::sqrt(depth * std::max<int64_t>(packed->rotation, 1)));
    if (input == PackedMatMul::levels) return draw(std::uniform_int_distribution<int>(0, 255));
    if (input == PackedMatMul::steps) return draw(std::uniform_real_distribution<double>(step / 2, step));
    if (input == PackedMatMul::zeros)
      return draw(std::uniform_int_distribution<int64_t>(top / 3, 2 * top / 3));
  }
  if (const std::optional<double> size = inner_factor_size(problem, input))
    return draw(std::normal_distribution<double>(0, *size));
  if (is_8_bit(type) && is_8_bit(problem.precision)) {
    // Most levels are small, so that not all results saturate, and a few are at the ends of the range.
    return draw([levels = std::normal_distribution<float>(0, 96), type](auto& source) mutable {
      return type == DType::u8 ? std::abs(levels(source)) : levels(source) / 2;
    });
  }
  if (!is_float(type)) {
    int64_t largest = type == DType::boolean ? 1 : 7;
    std::optional<int64_t> entries;
    for (const auto& [data, indices, axis] : lookups_of(problem.op)) {
      if (indices == input)
        entries = std::min(entries.value_or(INT64_MAX), problem.inputs[data]->shape[axis]);
    }
    if (entries) largest = std::max<int64_t>(*entries - 1, 0);
    return draw(std::uniform_int_distribution<int64_t>(0, largest));
  }
  if (const auto* reduce = std::get_if<Reduce>(&problem.op);
      reduce != nullptr && reduce->kind == Reduce::Kind::prod) {
    return draw(std::normal_distribution<float>(1, 0.01F));
  }
  if (calls_any(problem.op, {Fn::asin, Fn::acos, Fn::atanh}))
    return draw(std::uniform_real_distribution<float>(0.25F, 0.75F));
  if (calls_any(problem.op, {Fn::acosh})) return draw(std::uniform_real_distribution<float>(1.5F, 3));
  if (calls_any(problem.op, {Fn::sqrt, Fn::log, Fn::pow}))
    return draw(std::uniform_real_distribution<float>(0.25F, 2));
  // The mean is off zero so that long sums do not cancel.
  return draw(std::normal_distribution<float>(0.05F, main_as<Attention>(problem.op) != nullptr ? 0.5F : 1));
}

/// A convolution's or pool's items are independent, and large enough that fetching only a few matters.
bool has_batch_items(const Op& op) {
  return std::holds_alternative<Conv>(op) || std::holds_alternative<Pool>(op);
}

}  // namespace

Testbed::Testbed(Runtime& runtime, const Problem& problem, LayerConstants constants, int64_t workspace_bytes)
    : runtime_(runtime), problem_(problem), constants_(std::move(constants)) {
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    arguments_.inputs.push_back(problem.inputs[i] && !constants_[i] ? add_input(i) : nullptr);
    loaded_constants_.push_back(constants_[i] ? std::optional(constants_[i]->load()) : std::nullopt);
  }
  for (const Operand& operand : problem.outputs) {
    const int64_t span =
        reach_of(operand.shape, operand.layout).end * static_cast<int64_t>(size_of(operand.type));
    std::byte* first = allocate(span + 3 * guard_bytes) + guard_bytes + operand.alignment % 16;
    Output& output = outputs_.emplace_back(operand, first, span, first);
    if (span > operand.bytes()) {
      output.operand.layout = {
          strides_in_order(operand.shape, dimension_order(operand.shape, operand.layout))};
      output.dense = allocate(operand.bytes());
    }
    arguments_.outputs.push_back(first);
  }
  arguments_.workspace = allocate(workspace_bytes);
}

std::byte* Testbed::add_input(size_t index) {
  const Operand& operand = *problem_.inputs[index];
  const auto size = static_cast<int64_t>(size_of(operand.type));
  const Reach reach = reach_of(operand.shape, operand.layout);
  const int64_t bytes = (reach.end - reach.begin) * size;
  const int64_t lead = round_up(-reach.begin * size, 256) + operand.alignment % 16;
  std::byte* first = allocate(lead + reach.end * size) + lead;
  if (bytes == 0) return first;

  std::byte* lowest = first + reach.begin * size;
  const Tensor pool = random_pool(problem_, index, std::min(pool_size, bytes / size));
  device().upload(lowest, pool.bytes());
  for (int64_t filled = pool.count() * size; filled < bytes; filled *= 2) {
    device().copy(lowest + filled, lowest, std::min(filled, bytes - filled));
  }
  return first;
}

Launch Testbed::launch_of(const std::shared_ptr<const Kernel>& kernel) {
  Launch launch{kernel, arguments_};
  for (size_t i = 0; i < constants_.size(); ++i) {
    if (!constants_[i]) continue;
    const Constant loaded(constants_[i]->type(), constants_[i]->shape(), constants_[i]->id(),
                          [&] { return *loaded_constants_[i]; });
    launch.arguments.inputs[i] =
        memory_.emplace_back(runtime_.weights().get({{loaded, kernel.get(), i}})[0].memory).get();
  }
  return launch;
}

void Testbed::poison(const Kernel& kernel) {
  for (const Output& output : outputs_)
    device().fill(output.first - guard_bytes, poison_byte, output.span + 2 * guard_bytes);
  if (kernel.workspace_bytes() > 0)
    device().fill(arguments_.workspace, poison_byte, kernel.workspace_bytes());
}

bool Testbed::collect() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const auto& [operand, first, span, dense] = outputs_[i];
    for (const std::byte* guard : {first - guard_bytes, first + span}) {
      std::array<std::byte, guard_bytes> bytes{};
      device().download(bytes, guard);
      if (std::ranges::count(bytes, poison_byte) != guard_bytes) return false;
    }
    if (dense == first) continue;
    const Tensor spread(DType::u8, {span});
    device().download(spread.bytes(), first);
    const Shape order = dimension_order(operand.shape, operand.layout);
    const Layout layout{permuted(problem_.outputs[i].layout.strides, order)};
    const Tensor elements =
        gather_elements(spread.bytes().data(), {operand.type, permuted(operand.shape, order)}, layout);
    device().upload(dense, elements.bytes());
    std::ranges::fill(elements.bytes(), poison_byte);
    scatter_elements(elements, spread.bytes().data(), layout);
    if (std::ranges::count(spread.bytes(), poison_byte) != span) return false;
  }
  return true;
}

const OptionalTensors& Testbed::host_inputs(std::optional<int64_t> item) {
  const auto [entry, fresh] = host_inputs_.try_emplace(item, loaded_constants_);
  for (size_t i = 0; fresh && i < problem_.inputs.size(); ++i) {
    if (!problem_.inputs[i]) continue;
    Operand operand = *problem_.inputs[i];
    const auto size = static_cast<int64_t>(size_of(operand.type));
    int64_t skipped = 0;
    if (item && (i == Conv::x || i == Conv::residual)) {
      operand.shape[0] = 1;
      skipped = *item * operand.layout.strides[0] * size;
    }
    if (constants_[i]) {
      if (operand.shape == constants_[i]->shape()) continue;
      entry->second[i] =
          gather_elements(loaded_constants_[i]->bytes().data() + skipped, operand, operand.layout);
      continue;
    }
    const Reach reach = reach_of(operand.shape, operand.layout);
    const Tensor raw(operand.type, {reach.end - reach.begin});
    const auto* first = static_cast<const std::byte*>(arguments_.inputs[i]) + skipped;
    if (raw.count() > 0) device().download(raw.bytes(), first + reach.begin * size);
    entry->second[i] =
        is_row_major(operand.shape, operand.layout)
            ? raw.reshaped(operand.shape)
            : gather_elements(raw.bytes().data() - reach.begin * size, operand, operand.layout);
  }
  return entry->second;
}

std::vector<double> Testbed::expected(size_t output, const std::vector<int64_t>& indices) {
  const Operand& operand = problem_.outputs[output];
  std::vector<double> values;
  if (has_batch_items(problem_.op)) {
    const int64_t item_size = element_count(operand.shape) / operand.shape[0];
    std::map<int64_t, std::vector<int64_t>> wanted;
    for (const int64_t index : indices) wanted[index / item_size].push_back(index % item_size);
    std::map<int64_t, std::vector<double>> found;
    for (const auto& [item, local] : wanted) {
      std::ranges::reverse(found[item] = evaluate_elements(problem_.op, host_inputs(item), output, local));
    }
    for (const int64_t index : indices) {
      values.push_back(found[index / item_size].back());
      found[index / item_size].pop_back();
    }
  } else {
    values = evaluate_elements(problem_.op, host_inputs(std::nullopt), output, indices);
  }
  return Tensor::of_reals(operand.type, {std::ssize(values)}, values).reals();
}

int64_t place_of(const Operand& operand, int64_t index) {
  const Layout& layout = operand.layout;
  int64_t place = 0;
  for (size_t axis = operand.shape.size(); axis-- > 0;) {
    const int64_t at = index % operand.shape[axis];
    index /= operand.shape[axis];
    const int64_t block = axis == 1 && layout.block != 0 ? layout.block : 1;
    place += at / block * layout.strides[axis] + at % block;
  }
  return place;
}

int64_t index_at(const Operand& operand, int64_t place) {
  const Layout& layout = operand.layout;
  int64_t index = 0;
  for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
    const int64_t block = axis == 1 && layout.block != 0 ? layout.block : 1;
    const int64_t groups = operand.shape[axis] / block;
    const int64_t group = groups == 1 ? 0 : place / layout.strides[axis] % groups;
    index = index * operand.shape[axis] + group * block + place % block;
  }
  return index;
}

}  // namespace ridgeline
