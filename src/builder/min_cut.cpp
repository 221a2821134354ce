#include "builder/min_cut.h"

#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/edmonds_karp_max_flow.hpp>

namespace ridgeline {
namespace {

struct Pipe {
  double capacity = 0, room = 0;
  boost::adjacency_list_traits<boost::vecS, boost::vecS, boost::directedS>::edge_descriptor back;
};
using Pipes = boost::adjacency_list<boost::vecS, boost::vecS, boost::directedS, boost::no_property, Pipe>;

}  // namespace

std::vector<bool> best_subset(std::span<const double> gains, std::span<const Tie> ties) {
  // A cut between the source and the sink costs the gains forgone, the losses taken and the ties broken.
  const size_t source = gains.size(), sink = source + 1;
  Pipes pipes(sink + 1);
  const auto join = [&](size_t from, size_t to, double capacity) {
    const auto forth = add_edge(from, to, {capacity}, pipes).first;
    pipes[forth].back = add_edge(to, from, {.back = forth}, pipes).first;
  };
  for (size_t i = 0; i < gains.size(); ++i)
    gains[i] > 0 ? join(source, i, gains[i]) : join(i, sink, -gains[i]);
  for (const Tie& tie : ties) {
    join(tie.one, tie.other, tie.cost);
    join(tie.other, tie.one, tie.cost);
  }
  std::vector<boost::default_color_type> colours(sink + 1);
  std::vector<Pipes::edge_descriptor> paths(sink + 1);
  edmonds_karp_max_flow(pipes, source, sink, get(&Pipe::capacity, pipes), get(&Pipe::room, pipes),
                        get(&Pipe::back, pipes), colours.data(), paths.data());
  std::vector<bool> chosen;
  for (size_t i = 0; i < gains.size(); ++i) chosen.push_back(colours[i] != boost::white_color);
  return chosen;
}

}  // namespace ridgeline
