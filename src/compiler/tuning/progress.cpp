#include "compiler/tuning/progress.h"

#include <fmt/format.h>

#include "base/log.h"
#include "compiler/tuning/study_json.h"
#include "compiler/tuning/words.h"

namespace ridgeline::compiler {

void TuneProgress::finished(const Standings& standings, const Trial& trial, bool leads) {
  std::string result = trial.measured() ? figures_text(standings, trial) : trial.reason;
  if (trial.same_as != 0) {
    result = fmt::format("the plan of trial {}", trial.same_as);
  } else if (!standings.eligible(trial)) {
    result = fmt::format("{}: {}", status_words(standings.status(trial)), result);
    if (const std::string reason = standings.shape_reason(trial); !reason.empty()) result += "; " + reason;
  } else if (leads) {
    result += ", the best so far";
  }
  if (trial.unmeasured > 0) result += fmt::format(" (no time to measure {} problems)", trial.unmeasured);
  if (!trial.worker.empty() && trial.same_as == 0) result += fmt::format(" [{}]", trial.worker);
  log::note(fmt::format("[{:5.1f} s] trial {}: {}: {}", seconds(), trial.id, brief_route_words(trial.route),
                        result));
  if (trial.measured()) call_.measured(public_trial(standings, trial));
  if (hooks_.on_trial && !hooks_.on_trial(standings)) has_enough_ = true;
}

void TuneProgress::passed_over(const std::string& route, int64_t same_as) {
  log::detail(fmt::format("[{:5.1f} s] passed over {}: the plan of trial {}", seconds(),
                          brief_route_words(route), same_as));
}

}  // namespace ridgeline::compiler
