#include "compiler/jobs.h"

#include <fmt/ranges.h>

#include <random>

#include "base/error.h"
#include "base/log.h"
#include "compiler/bench.h"
#include "compiler/build.h"
#include "compiler/compare.h"
#include "compiler/doctor.h"
#include "compiler/inspect.h"
#include "compiler/pick.h"
#include "compiler/refit.h"
#include "compiler/report.h"
#include "compiler/tune.h"
#include "compiler/tuning/study_json.h"
#include "compiler/tuning/words.h"
#include "compiler/verify.h"
#include "compiler/warm.h"
#include "runtime/public/boundary.h"

namespace ridgeline::compiler {
namespace {

template <class JobOptions>
JobOptions options_for(const Request& request) {
  JobOptions options;
  const Options table = options_of(options);
  set_by_name(table, request.settings);
  anchor_paths(table);
  options.observer = respelling(request.observer, Spelling::keyword);
  if constexpr (requires { options.samples; }) options.samples = request.samples;
  if constexpr (requires { options.custom_metric; }) {
    options.custom_metric = request.custom_metric;
    options.environment = request.environment;
    name_metric(options);
  }
  return options;
}

Answer answer_of(const Tuning& tuning) {
  return {text_of(tuning_json(tuning)),
          tuning.run.winner == 0 ? respelled(nearest_miss_text(tuning.standings()), Spelling::keyword) : ""};
}

Answer run(const Request& request) {
  const std::string& job = request.job;
  const Path path = anchored(request.subject.path), output = anchored(request.output);
  if (job == "build")
    return {text_of(build(request.subject, output, options_for<BuildOptions>(request)).json())};
  if (job == "tune") {
    const Tuning tuning = tune(request.subject, output, options_for<TuneOptions>(request));
    check_finished(tuning, request.observer);
    return answer_of(tuning);
  }
  if (job == "pick") return answer_of(pick(path, output, options_for<PickOptions>(request)));
  if (request.custom_metric && (job == "verify" || job == "refit" || job == "compare"))
    throw UserError("only a tune takes a metric of your own. Give {} options that have none", job);
  if (job == "refit") {
    const Refitted refitted =
        refit(anchored(request.engine), request.subject, output, options_for<RefitOptions>(request));
    return {text_of(refitted.json()), refitted.miss};
  }
  if (job == "compare")
    return {text_of(
        compare(anchored(request.engine), request.subject, options_for<CompareOptions>(request)).json())};
  if (job == "verify") {
    const Audit audit = verify(path, options_for<VerifyOptions>(request));
    return {text_of(audit.json()),
            audit.failed.empty() ? "" : fmt::format("the engine fails on {}", fmt::join(audit.failed, ", "))};
  }
  if (job == "bench") return {text_of(bench(path, options_for<BenchOptions>(request)).json())};
  if (job == "warm") return {text_of(warm(path, options_for<WarmOptions>(request)))};
  if (job == "report")
    return {text_of({{"layers_timed", write_report(path, output, options_for<ReportOptions>(request))}})};
  if (job == "inspect") return {text_of(inspect(request.subject).document)};
  if (job == "device") return {text_of(describe_device(options_for<InspectOptions>(request)))};
  throw InternalError("there is no job '{}'", job);
}

}  // namespace

Answer answer(const Request& request) {
  return api::translated([&] { return run(request); }, Spelling::keyword);
}

Observer respelling(Observer observer, Spelling spelling) {
  const log::Sink sink = observer.log ? api::sink_of(observer.log) : log::emit;
  observer.log = [sink, spelling](api::LogLevel level, std::string_view line) {
    sink(static_cast<log::Level>(level), respelled(line, spelling));
  };
  return observer;
}

void name_metric(TuneOptions& options) {
  std::random_device random;
  if (options.custom_metric && options.metric_id.empty())
    options.metric_id = fmt::format("{:08x}{:08x}", random(), random());
}

std::string text_of(const nlohmann::json& document) {
  return document.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void check_finished(const Tuning& tuning, const Observer& observer) {
  if (tuning.run.ending != Ending::interrupted || !observer.stop.stop_requested()) return;
  throw Stopped("the search was stopped. '{}' has its trials{}", tuning.study,
                tuning.engine.empty() ? "" : fmt::format(", and '{}' its best so far", tuning.engine));
}

}  // namespace ridgeline::compiler
