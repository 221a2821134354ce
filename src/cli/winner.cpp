#include "cli/winner.h"

#include <charconv>

#include "cli/verify.h"

namespace ridgeline::cli {

Plan winning_plan(const Standings& standings, const Study& study, std::string_view origin) {
  const Trial& winner = *standings.find(standings.run().winner);
  Plan plan = parse_plan(study.plan(winner.id), origin);
  Evidence& evidence = plan.evidence.emplace();
  const std::vector<double> losses = standings.losses(winner);
  for (size_t i = 0; i < losses.size(); ++i) {
    const Tolerance& tolerance = standings.gate().tolerances[i];
    evidence.losses.push_back({tolerance.name, std::string(name_of(tolerance.metric)), losses[i],
                               tolerance.limit, held_out_loss(winner, tolerance)});
  }
  // "1 sample" or "4 random samples".
  const std::string& samples = standings.run().conditions.at("samples");
  std::from_chars(samples.data(), samples.data() + samples.size(), evidence.samples);
  evidence.random_samples = samples.find("random") != std::string::npos;
  warn_of_few_samples(plan);
  evidence.latency_ms = standings.latency_ms(winner);
  evidence.default_latency_ms = standings.latency_ms(*standings.default_trial());
  return plan;
}

}  // namespace ridgeline::cli
