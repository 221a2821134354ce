#include "trtexec/iterations.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/stored_json.h"
#include "knobs/expression.h"
#include "knobs/route_text.h"
#include "tuner/space.h"
#include "tuner/verdict.h"

namespace ridgeline::trtexec {

std::string spelled_route(const Route& route, const Expression& space) {
  Expression terms;
  for (const Axis& axis : space) {
    if (const std::optional<std::string> value = value_on(route, axis))
      terms.push_back({axis.knob, axis.glob, {*value}});
  }
  return expression_text(terms);
}

void Iterations::update(const Standings& standings) {
  if (seen_ == 0) space_ = parse_expression(standings.run().space);
  for (; seen_ < standings.trials().size(); ++seen_) {
    const Trial& trial = standings.trials()[seen_];
    const Route route = parse_route(trial.route);
    // The other searches start from each knob's default, even if the expression does not list it.
    const bool listed = standings.run().search != Search::full || moved_into(space_, route) == route;
    if (!listed || !allows(space_, route)) continue;
    const auto [place, fresh] = numbers_.try_emplace(trial.route, ids_.size());
    if (fresh) ids_.emplace_back();
    ids_[place->second] = trial.id;
  }
}

const Trial* Iterations::planned(const Standings& standings, size_t number) const {
  const Trial* trial = standings.find(ids_[number]);
  if (!trial->measured()) return nullptr;
  return trial->same_as != 0 ? standings.find(trial->same_as) : trial;
}

std::optional<size_t> Iterations::best(const Standings& standings) const {
  std::map<int64_t, size_t> first_with_plan;
  for (size_t number = 0; number < size(); ++number) {
    if (const Trial* trial = planned(standings, number)) first_with_plan.try_emplace(trial->id, number);
  }
  const Ledger ledger(standings.run(), standings.trials());
  for (const Trial* trial : ranking(ledger)) {
    if (first_with_plan.contains(trial->id) && standings.eligible(*trial)) return first_with_plan[trial->id];
  }
  return std::nullopt;
}

nlohmann::ordered_json Iterations::record(const Standings& standings, size_t number) const {
  using json = nlohmann::ordered_json;
  const Trial& trial = *standings.find(ids_[number]);
  json record{{"iter", number},
              {"build_route", spelled_route(parse_route(trial.route), space_)},
              {"crash", !trial.measured()},
              {"error_message", trial.reason},
              {"accuracy_loss", nullptr},
              {"gpu_time", nullptr},
              {"status", standings.status(trial)},
              {"trial", trial.id}};
  if (!trial.measured()) return record;
  record["gpu_time"] = standings.latency_ms(trial);
  const std::vector<double> losses = standings.losses(trial);
  for (size_t i = 0; i < losses.size(); ++i) {
    const Tolerance& tolerance = standings.gate().tolerances[i];
    if (tolerance.limit != any_finite_loss)
      record["accuracy_loss"][tolerance.name] = json(stored::real(losses[i]));
  }
  return record;
}

}  // namespace ridgeline::trtexec
