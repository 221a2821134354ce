#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "knobs/route.h"
#include "tactics/problem.h"
#include "tactics/tactic.h"

namespace ridgeline {

/// What one launch works on. Each address is that of the operand's first element, in device memory, and is
/// null for an input that is left out.
struct Arguments {
  std::vector<const void*> inputs;
  std::vector<void*> outputs;
  /// `workspace_bytes()` of scratch memory, on a 256-byte boundary, holding anything.
  void* workspace = nullptr;
  /// A hint to start on the last rows, which changes no result.
  bool backwards = false;
  /// If it is not null, the kernel sets it to 1 on meeting what its result cannot show: an index that is out
  /// of range, or a NaN that it rounds to an integer (see Problem::hides_nan).
  int32_t* fault = nullptr;
};

/// A compiled tactic. It holds no weights, so all layers with one problem share it. Each back end derives
/// its own kind, with the means to launch it.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual int64_t workspace_bytes() const { return 0; }
  /// How many kernels one launch starts, as far as is known.
  virtual int launch_count() const { return 1; }

  /// The name of the form in which it wants constant input `input`, or "" for the row-major elements. Any two
  /// kernels that give one name must pack a constant into the same bytes, which they then share.
  virtual std::string packing(size_t /*input*/) const { return ""; }
  /// That form, on the host. Only the result's bytes matter.
  virtual Tensor pack(size_t /*input*/, const Tensor& constant) const { return constant; }
};

struct Candidate {
  Tactic tactic;
  /// What it is, for people: "implicit GEMM on tensor cores".
  std::string algorithm;
  /// Whether it gives the same bits on every run.
  bool deterministic = true;
  /// By the provider's own model, or 0 if it has none.
  double predicted_ms = 0;
  /// Set for a plugin's tactic, which is chosen only once it has been checked and timed, or by a pin.
  bool unproven = false;
};

/// A provider's answer to a problem.
struct Offer {
  /// The likely fastest first.
  std::vector<Candidate> candidates;
  /// Why there are none.
  std::string reason;
  /// Set if these are right but expected to be far slower than any other provider's. `measure` then leaves
  /// them untimed, unless nothing else works.
  bool last_resort = false;
  /// Set if the providers that follow this one are expected to be faster.
  bool yields = false;

  static Offer decline(std::string reason) { return {{}, std::move(reason)}; }
};

/// How far down its ranking a provider need go.
enum class Depth : uint8_t { likely, all };

/// The one door through which kernels come. A provider neither edits the graph nor times. Both calls may be
/// made from several threads at once.
class Provider {
 public:
  virtual ~Provider() = default;

  virtual std::string_view name() const = 0;
  /// Whether its offers are a library's own ranking.
  virtual bool is_library() const { return false; }
  /// The same arguments always give the same offer. No candidate is less exact than the problem's precision
  /// and `knobs` allow, or needs more workspace than `workspace_limit`, where that is known before compiling.
  virtual Offer offer(const Problem& problem, const LayerKnobs& knobs, int64_t workspace_limit,
                      Depth depth) const = 0;
  /// Throws Error if the tactic cannot be had here: a library may list what it then fails to build, and a
  /// stored or typed tactic may not fit the problem, the device or this release.
  virtual std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const = 0;

  /// Whether `compile_ahead` saves `compile` most of its time. Neither that nor `offer` then uses the device,
  /// so they may be called while it is timing.
  virtual bool compiles_ahead() const { return false; }
  virtual void compile_ahead(const Problem& /*problem*/, const Tactic& /*tactic*/) const {}
};

}  // namespace ridgeline
