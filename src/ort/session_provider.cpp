#include "ort/session_provider.h"

#include "ort/context_nodes.h"
#include "ort/fused_node.h"

namespace ridgeline::ort {
namespace {

std::set<size_t> ids_of(const std::vector<Ort::ConstNode>& nodes) {
  std::set<size_t> ids;
  for (const Ort::ConstNode& node : nodes) ids.insert(node.GetId());
  return ids;
}

void fuse(OrtEpGraphSupportInfo* claims, const std::vector<Ort::ConstNode>& nodes, bool holds_constants) {
  const std::vector<const OrtNode*> pointers(nodes.begin(), nodes.end());
  const OrtNodeFusionOptions options{ORT_API_VERSION, holds_constants};
  Ort::ThrowOnError(
      Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, pointers.data(), pointers.size(), &options));
}

}  // namespace

SessionProvider::SessionProvider(Origin origin, Settings settings, const OrtLogger* logger)
    : OrtEp{.ort_version_supported = ORT_API_VERSION},
      origin_(std::move(origin)),
      settings_(std::move(settings)),
      logger_(logger) {
  GetName = [](const OrtEp* self) noexcept {
    return static_cast<const SessionProvider*>(self)->origin_.name.c_str();
  };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return ort_status([&] { static_cast<SessionProvider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** runners, OrtNode** stored) noexcept {
    return ort_status([&] {
      for (size_t i = 0; i < count; ++i) {
        runners[i] = static_cast<SessionProvider*>(self)->compile(Ort::ConstGraph(graphs[i]),
                                                                  Ort::ConstNode(fused[i]), &stored[i]);
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** runners, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(runners[i]);
  };
}

void SessionProvider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  // Bodies are offered first. They go with their nodes.
  if (graph.GetParentNode() != nullptr) return;
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  size_t taken = 0;
  const std::vector<Part> parts = buildable_parts(graph);
  for (const Part& part : parts) fuse(claims, part.nodes, true), taken += part.nodes.size();
  bool is_compiled = false;
  for (const Ort::ConstNode& node : nodes) {
    if (holds_engine(node)) fuse(claims, {node}, false), is_compiled = true;
  }
  if (is_compiled) return;
  say(logger_, ORT_LOGGING_LEVEL_INFO,
      fmt::format("Ridgeline takes {} of {} nodes, as {} engines", taken, nodes.size(), parts.size()));
}

std::vector<Part> SessionProvider::buildable_parts(Ort::ConstGraph graph) {
  built_.clear();
  Partition partition(graph, logger_, {origin_.takes_bodies, !settings_.stores_engines});
  const auto builds = [&](const Part& part) {
    try {
      std::shared_ptr<const PartEngine>& engine = built_[ids_of(part.nodes)];
      if (!engine) engine = std::make_shared<const PartEngine>(part, graph, settings_, logger_);
      return true;
    } catch (const std::exception& error) {
      partition.hand_back(part, error.what());
      return false;
    }
  };
  std::vector<Part> parts;
  do parts = partition.parts();
  while (!std::ranges::all_of(parts, builds));
  std::erase_if(built_, [&](const auto& entry) {
    return std::ranges::none_of(parts, [&](const Part& part) { return ids_of(part.nodes) == entry.first; });
  });
  return parts;
}

OrtNodeComputeInfo* SessionProvider::compile(Ort::ConstGraph graph, Ort::ConstNode fused, OrtNode** stored) {
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  if (holds_engine(nodes.front())) {
    if (settings_.stores_engines)
      throw UserError("the model is compiled already. Leave ep.context_enable at 0");
    return new FusedNode(open_held_engine(nodes.front(), graph, settings_), port_names(nodes.front()), fused,
                         origin_.memory);
  }
  const auto built = built_.extract(ids_of(nodes));
  if (built.empty()) throw InternalError("node '{}' is no part that Ridgeline has built", fused.GetName());
  const std::filesystem::path file = built.mapped()->finish();
  Owned<rl_engine> engine = open_engine(file, settings_);
  const PortNames ports = port_names(*engine);
  if (settings_.stores_engines)
    *stored = context_node(fused.GetName(), ports, file, graph, settings_).release();
  FusedNode::Rebuild rebuild;
  if (built.mapped()->is_unsure()) {
    rebuild = [this, part = built.mapped()](const std::vector<rl_tensor>& inputs) {
      return open_engine(part->rebuild(inputs), settings_);
    };
  }
  return new FusedNode(std::move(engine), ports, fused, origin_.memory, std::move(rebuild));
}

}  // namespace ridgeline::ort
