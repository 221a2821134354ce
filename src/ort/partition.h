#pragma once

#include <map>
#include <set>
#include <vector>

#include "ort/boundary.h"

namespace ridgeline::ort {

using Values = std::vector<Ort::ConstValueInfo>;
/// By a tensor's name, with -1 for an open size.
using Shapes = std::map<std::string, std::vector<int64_t>>;

/// Nodes that become one engine. No path leaves them and comes back.
struct Part {
  /// In an order in which they can run.
  std::vector<Ort::ConstNode> nodes;
  /// A name for each, which no other has.
  std::vector<std::string> names;
  Values inputs, outputs, constants;
  /// The likely shapes of the inputs whose own are unknown or in doubt, and whether any may be wrong.
  Shapes guesses;
  bool is_unsure = false;
  /// Whether it has all the graph's nodes.
  bool is_whole_model = false;
  /// The graph's inputs that it does not read.
  std::set<std::string> absent_inputs;
};

/// Divides a graph between Ridgeline and ONNX Runtime, and logs the reason for each node that it leaves.
class Partition {
 public:
  struct Rules {
    /// Whether a part may have nodes that hold graphs.
    bool takes_bodies;
    /// Whether a part may be unsure of its inputs' ranks.
    bool takes_guesses;
  };

  Partition(Ort::ConstGraph graph, const Ort::Logger& logger, Rules rules);

  /// The largest parts that the remaining nodes form, without the slivers.
  std::vector<Part> parts();
  /// Leaves the node that a failed build's `message` names, or else all of `part`.
  void hand_back(const Part& part, const std::string& message);

 private:
  struct Step {
    Ort::ConstNode node;
    std::string name, type;
    /// With what its bodies read.
    Values reads, writes;
    /// The steps that give what it reads.
    std::vector<size_t> sources;
    bool is_ours = true;
  };
  struct Guess {
    std::vector<int64_t> shape;
    bool is_sure = false;
  };
  using Group = std::vector<size_t>;

  std::string objection(Ort::ConstNode node) const;
  void guess_shapes(const Step& step);
  std::optional<Guess> guess_for(Ort::ConstValueInfo value) const;
  std::string port_fault(Ort::ConstValueInfo value, bool is_input) const;
  void leave(Step& step, const std::string& reason);
  std::vector<Group> groups() const;
  Part part_of(const Group& group) const;
  bool leave_bad_ports(const Group& group, const Part& part);
  bool leave_sliver(const Group& group);

  Ort::ConstGraph graph_;
  const Ort::Logger& logger_;
  Rules rules_;
  std::map<std::string, int64_t> opsets_;
  std::vector<Step> steps_;
  /// For the tensors that have no rank.
  std::map<std::string, Guess> guesses_;
  /// The most open sizes that one of the model's inputs has.
  int64_t most_open_ = 0;
  /// The operators that a build has refused.
  std::set<std::string> refused_;
};

}  // namespace ridgeline::ort
