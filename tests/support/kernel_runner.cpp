#include "support/kernel_runner.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <set>
#include <utility>

#include <cstdlib>
#include <random>
#include "base/error.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "knobs/cuda_knobs.h"
#include "support/nan_trial.h"
#include "support/tolerance.h"
#include "tactics/health.h"

namespace ridgeline::testing {
namespace {

constexpr int64_t workspace_limit = int64_t{1} << 30;
constexpr int64_t guard_bytes = 4096;
/// As any float type the first is NaN, so what a kernel reads by mistake shows even if it multiplies it by 0.
constexpr std::byte poisons[] = {std::byte{0xff}, std::byte{0x5a}};

bool same_bytes(const Tensor& a, const Tensor& b) {
  return std::memcmp(a.bytes().data(), b.bytes().data(), a.bytes().size()) == 0;
}

/// Device memory for one operand, between two guards.
class Buffer {
 public:
  /// A constant, like a workspace, has an allocation of its own. Any other operand may be part of one.
  Buffer(Device& device, const Operand& operand) : device_(&device), operand_(operand) {
    const auto size = static_cast<int64_t>(size_of(operand.type));
    const Reach reach = reach_of(operand.shape, operand.layout);
    first_ = round_up(guard_bytes - reach.begin * size, 256) + (operand.constant ? 0 : operand.alignment);
    end_ = first_ + reach.end * size;
    memory_ = device.allocate(end_ + guard_bytes);
  }

  static Buffer of_bytes(Device& device, int64_t count) {
    return {device, {{DType::u8, {count}}, {{1}}, 16, true}};
  }

  std::byte* address() const { return memory_.get() + first_; }

  /// Poisons all of it, gaps between elements too, and then stores `elements` if there are any.
  void reset(std::byte poison, const Tensor* elements) {
    image_ = Tensor(DType::u8, {end_ + guard_bytes});
    std::memset(image_.bytes().data(), static_cast<int>(poison), image_.bytes().size());
    if (elements != nullptr) scatter_elements(*elements, image_.bytes().data() + first_, operand_.layout);
    device_->upload(memory_.get(), image_.bytes());
  }

  bool is_unchanged() const { return same_bytes(download(), image_); }

  Tensor elements() const {
    return gather_elements(download().bytes().data() + first_, operand_, operand_.layout);
  }

  /// Whether nothing but the elements has changed, be it around them or in their gaps.
  bool guards_hold() const {
    if (is_dense(operand_.shape, operand_.layout)) return holds(0, first_) && holds(end_, guard_bytes);
    const Tensor now = download();
    const Tensor before = gather_elements(image_.bytes().data() + first_, operand_, operand_.layout);
    scatter_elements(before, now.bytes().data() + first_, operand_.layout);
    return same_bytes(now, image_);
  }

 private:
  bool holds(int64_t from, int64_t count) const {
    const Tensor now(DType::u8, {count});
    device_->download(now.bytes(), memory_.get() + from);
    return std::memcmp(now.bytes().data(), image_.bytes().data() + from, count) == 0;
  }

  Tensor download() const {
    const Tensor now(DType::u8, image_.shape());
    device_->download(now.bytes(), memory_.get());
    return now;
  }

  Device* device_;
  Operand operand_;
  /// In bytes from the start of the allocation: the first element, and the end of all.
  int64_t first_, end_;
  std::shared_ptr<std::byte> memory_;
  /// What `reset` last wrote.
  Tensor image_;
};

Tensor as_bytes(const Tensor& tensor) {
  const Tensor bytes(DType::u8, {std::ssize(tensor.bytes())});
  std::memcpy(bytes.bytes().data(), tensor.bytes().data(), tensor.bytes().size());
  return bytes;
}

/// One kernel with its memory.
class Rig {
 public:
  Rig(Device& device, const KernelCase& row, OptionalTensors inputs,
      const std::shared_ptr<const Kernel>& kernel)
      : row_(row),
        contents_(std::move(inputs)),
        workspace_(Buffer::of_bytes(device, kernel->workspace_bytes())),
        fault_(device.allocate_shared(sizeof(int32_t))) {
    Arguments arguments{.workspace = workspace_.address()};
    if (row.problem.takes_indices() || row.problem.hides_nan()) arguments.fault = flag();
    for (size_t i = 0; i < contents_.size(); ++i) {
      const Operand* operand = row.problem.input(i);
      std::optional<Buffer>& buffer = inputs_.emplace_back();
      if (operand != nullptr && operand->constant && !kernel->packing(i).empty()) {
        contents_[i] = as_bytes(kernel->pack(i, *contents_[i]));
        buffer = Buffer::of_bytes(device, contents_[i]->count());
      } else if (operand != nullptr) {
        buffer = Buffer(device, *operand);
      }
      arguments.inputs.push_back(buffer ? buffer->address() : nullptr);
    }
    for (const Operand& operand : row.problem.outputs) {
      outputs_.push_back(row.in_place && outputs_.empty() ? *inputs_[0] : Buffer(device, operand));
      arguments.outputs.push_back(outputs_.back().address());
    }
    reset(poisons[0]);
    forwards_ = device.record({{kernel, arguments}});
    arguments.backwards = true;
    backwards_ = device.record({{kernel, arguments}});
  }

  std::vector<Tensor> run(std::byte poison) {
    reset(poison);
    (poison == poisons[0] ? forwards_ : backwards_)->run();
    std::vector<Tensor> results;
    for (const Buffer& output : outputs_) results.push_back(output.elements());
    return results;
  }

  std::vector<Tensor> run(const NanTrial& trial) {
    contents_[trial.input()] = trial.spoiled();
    return run(poisons[0]);
  }

  /// Whether the last run set its fault.
  bool reported() const { return *flag() != 0; }

  /// What the last run wrote that it should not have, or "".
  std::string trespass() const {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!outputs_[i].guards_hold()) return fmt::format("wrote outside output {}", i);
    }
    for (size_t i = row_.in_place ? 1 : 0; i < inputs_.size(); ++i) {
      if (inputs_[i] && !inputs_[i]->is_unchanged()) return fmt::format("wrote to input {}", i);
    }
    return workspace_.guards_hold() ? "" : "wrote outside its workspace";
  }

 private:
  int32_t* flag() const { return reinterpret_cast<int32_t*>(fault_.get()); }

  void reset(std::byte poison) {
    *flag() = 0;
    workspace_.reset(poison, nullptr);
    for (Buffer& output : outputs_) output.reset(poison, nullptr);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i]) inputs_[i]->reset(poison, &*contents_[i]);
    }
  }

  const KernelCase& row_;
  OptionalTensors contents_;
  Buffer workspace_;
  std::shared_ptr<std::byte> fault_;
  std::vector<std::optional<Buffer>> inputs_;
  std::vector<Buffer> outputs_;
  std::unique_ptr<Replay> forwards_, backwards_;
};

/// What is wrong with the kernel, or "".
std::string fault_of(Rig& rig, const KernelCase& row, const std::vector<Tensor>& expected,
                     bool deterministic) {
  std::vector<Tensor> earlier;
  for (const std::byte poison : poisons) {
    const std::vector<Tensor> results = rig.run(poison);
    std::string fault = rig.trespass();
    for (size_t i = 0; i < results.size(); ++i) {
      std::string mismatch = describe_mismatch(row, results[i], expected[i]);
      if (mismatch.empty() && deterministic && !earlier.empty() && !same_bytes(results[i], earlier[i])) {
        mismatch = "its bits changed, though the tactic is marked deterministic";
      }
      if (mismatch.empty()) continue;
      fault += fmt::format("{}output {}{}: {}", fault.empty() ? "" : " | ", i,
                           earlier.empty() ? "" : " of the second run", mismatch);
    }
    if (!fault.empty()) return fault;
    earlier = results;
  }
  const char* const asked = std::getenv("RIDGELINE_TEST_RUNS");
  for (size_t run = std::size(poisons); deterministic && asked != nullptr && run < std::stoul(asked); ++run) {
    if (!std::ranges::equal(rig.run(poisons[run % 2]), earlier, same_bytes))
      return fmt::format("its bits changed in run {}", run + 1);
  }
  return "";
}

/// Whether a kernel must set its fault on the row's own inputs. Nothing if a NaN among them leaves that open.
std::optional<bool> must_report(const Problem& problem, const OptionalTensors& inputs) {
  if (problem.takes_indices()) {
    return std::ranges::any_of(lookups_of(problem.op), [&](const Lookup& lookup) {
      const int64_t size = inputs[lookup.data]->shape()[lookup.axis];
      return std::ranges::any_of(inputs[lookup.indices]->integers(),
                                 [&](int64_t index) { return index < -size || index >= size; });
    });
  }
  const auto is_finite = [](const std::optional<Tensor>& input) {
    return !input || std::ranges::all_of(input->reals(), [](double value) { return std::isfinite(value); });
  };
  return !problem.hides_nan() || std::ranges::all_of(inputs, is_finite) ? std::optional(false) : std::nullopt;
}

std::vector<Route> routes_for(DeviceKind device) {
  std::vector<Route> routes(1);
  for (const Knob* knob : all_knobs()) {
    if (knob->stage != Knob::Stage::codegen || knob->numerics != Knob::Numerics::keeps) continue;
    if (!knob->acts_on(device)) continue;
    for (const std::string& value : knob->values()) {
      if (value != knob->default_value) routes.push_back(Route().with(*knob, value));
    }
  }
  return routes;
}

struct Entry {
  const Provider* provider;
  Candidate candidate;
  std::shared_ptr<const Kernel> kernel;
  /// Why there is no kernel, and whether the provider said so as its contract allows.
  std::string error;
  bool declined = false;
};

/// With RIDGELINE_TEST_TACTICS=N, a provider keeps its first tactic and N - 1 others, which the row's name
/// draws.
void thin_out(std::vector<Entry>& entries, size_t first, const KernelCase& row) {
  const char* const asked = std::getenv("RIDGELINE_TEST_TACTICS");
  if (asked == nullptr || entries.size() == first) return;
  std::shuffle(entries.begin() + first + 1, entries.end(), std::mt19937_64(hash_of(row.name).low));
  entries.resize(std::min(entries.size(), first + std::stoul(asked)));
}

std::vector<Entry> collect_offers(const Device& device, const KernelCase& row, CaseReport& report) {
  const Problem& problem = row.problem;
  const std::vector<Route> routes =
      row.open ? std::vector{Route(), Route().with(knobs::wgmma, "off")} : routes_for(device.info().kind);
  std::vector<Entry> entries;
  for (const std::unique_ptr<Provider>& provider : device.providers()) {
    std::set<std::string> seen;
    const size_t first = entries.size();
    try {
      for (const Route& route : routes) {
        const Offer offer = provider->offer(problem, {route, {}}, workspace_limit, Depth::all);
        if (offer.candidates.empty() && provider == device.providers().back()) {
          throw InternalError("the last provider must take every problem, but says: {}", offer.reason);
        }
        for (const Candidate& candidate : offer.candidates) {
          if (seen.insert(candidate.tactic.id()).second) entries.push_back({provider.get(), candidate});
        }
      }
    } catch (const std::exception& error) {
      report.failures.push_back(fmt::format("{}: no offer: {}", provider->name(), error.what()));
    }
    thin_out(entries, first, row);
  }
  return entries;
}

void compile(Entry& entry, const Problem& problem) {
  try {
    // By way of its id, as when it comes from a plan or an engine.
    entry.kernel = entry.provider->compile(problem, Tactic::from_id(entry.candidate.tactic.id()));
  } catch (const std::exception& error) {
    entry.error = error.what();
    entry.declined = dynamic_cast<const Error*>(&error) != nullptr;
  }
}

std::vector<Tensor> expected_of(const KernelCase& row, const OptionalTensors& inputs) {
  std::vector<DType> types;
  for (const Operand& output : row.problem.outputs) types.push_back(output.type);
  return evaluate(row.problem.op, inputs, types);
}

}  // namespace

std::string fault_of(Device& device, const KernelCase& row, const Provider& provider, const Tactic& tactic) {
  const OptionalTensors inputs = row.make_inputs();
  Rig rig(device, row, inputs, provider.compile(row.problem, tactic));
  return fault_of(rig, row, expected_of(row, inputs), false);
}

CaseReport run_case(Device& device, const KernelCase& row) {
  CaseReport report;
  std::vector<Entry> entries = collect_offers(device, row, report);
  parallel_for(entries.size(), available_threads(), [&](size_t i) { compile(entries[i], row.problem); });

  const OptionalTensors inputs = row.make_inputs();
  const std::vector<Tensor> expected = expected_of(row, inputs);

  const std::optional<bool> reports = must_report(row.problem, inputs);
  const std::optional<NanTrial> nan_trial = NanTrial::of(row, inputs);

  bool any_ran = false;
  for (const Entry& entry : entries) {
    const std::string id = entry.candidate.tactic.id();
    Tally& tally = report.providers[std::string(entry.provider->name())];
    if (!entry.kernel) {
      ++tally.unbuilt;
      const bool excused = entry.declined && entry.provider != device.providers().back().get();
      (excused ? report.unbuilt : report.failures)
          .push_back(fmt::format("{}: not built: {}", id, entry.error));
      continue;
    }
    ++tally.ran;
    any_ran = true;
    std::string fault;
    try {
      Rig rig(device, row, inputs, entry.kernel);
      fault = fault_of(rig, row, expected, entry.candidate.deterministic);
      if (fault.empty() && reports && rig.reported() != *reports)
        fault = *reports ? "it did not report an index out of range" : "it reported a fault";
      if (fault.empty() && nan_trial) {
        const std::vector<Tensor> results = rig.run(*nan_trial);
        fault = nan_trial->judge(results, rig.reported());
      }
    } catch (const std::exception& error) {
      fault = fmt::format("threw: {}", error.what());
      report.device_lost = !still_works(device);
    }
    if (fault.empty()) ++tally.passed;
    if (!fault.empty()) report.failures.push_back(fmt::format("{}: {}", id, fault));
    if (report.device_lost) break;
  }
  if (!any_ran) report.failures.emplace_back("no tactic ran");
  return report;
}

}  // namespace ridgeline::testing
