#pragma once

#include <algorithm>
#include <vector>

#include "ir/graph.h"
#include "knobs/route.h"

namespace ridgeline {

/// The nodes that run a kernel, by index: all but views, control nodes and those that never have output
/// elements.
std::vector<size_t> layer_nodes(const Graph& graph);

/// For each node, how many control nodes come before it.
std::vector<size_t> segments_of(const Graph& graph);

/// When each layer runs, and where in the arena its tensors lie.
struct Schedule {
  struct Step {
    /// An index into `layer_nodes`.
    size_t layer = 0;
    int stream = 0;
    /// Earlier steps on other streams that must finish first. With the order of each stream, these cover
    /// every pair of steps that touch the same bytes where one of them writes.
    std::vector<size_t> after;
    /// The offset of its workspace.
    int64_t workspace = 0;
    /// As Arguments::backwards.
    bool backwards = false;

    bool operator==(const Step&) const = default;
  };
  std::vector<Step> steps;
  bool has_side_streams() const { return std::ranges::any_of(steps, &Step::stream); }
  /// For each value that owns memory and is not a constant, its offset in bytes. Else -1. The graph's inputs
  /// are never overwritten, and its outputs last until the next run.
  std::vector<int64_t> offsets;
  int64_t arena_bytes = 0;
  /// The boundary on which the arena starts.
  int64_t alignment = 0;

  /// Unless the graph is fixed, the offsets above are for typical sizes. For others, each buffer of a segment
  /// starts where the last of those `below` it ends, whatever their sizes have become.
  struct Stacked {
    size_t segment = 0;
    /// A value of its size, or else the step whose workspace it is.
    ValueId value = no_value;
    size_t step = 0;
    std::vector<size_t> below;

    bool operator==(const Stacked&) const = default;
  };
  /// By segment, and each after those below it.
  std::vector<Stacked> stack;
  /// For each value, its buffer in `stack`, or -1. The ports of such a graph have none, nor does what
  /// outlives its segment.
  std::vector<int64_t> stacked_at;
  /// What follows each buffer, before it is rounded up to the alignment.
  int64_t stagger = 0;

  bool operator==(const Schedule&) const = default;
};

/// Schedules a lowered graph. `workspaces` has the bytes that each layer's kernel needs.
Schedule make_schedule(const Graph& graph, const std::vector<int64_t>& workspaces, const Route& route,
                       DeviceKind device);

/// The most bytes of ports and activations that are needed at once, in the order of the steps: what an arena
/// without gaps, workspaces or overwriting in place would take.
int64_t peak_live_bytes(const Graph& graph, const Schedule& schedule);

}  // namespace ridgeline
