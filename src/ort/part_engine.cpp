#include "ort/part_engine.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "ort/part_model.h"

namespace ridgeline::ort {
namespace {

/// The guesses, and if they may be wrong the commonest ranks.
std::vector<Shapes> shapes_to_try(const Part& part) {
  std::vector<Shapes> all{part.guesses};
  for (size_t rank = 2; part.is_unsure && rank <= 4; ++rank) {
    for (auto& [name, shape] : all.emplace_back(part.guesses)) shape.assign(rank, -1);
  }
  return all;
}

}  // namespace

PartEngine::PartEngine(const Part& part, Ort::ConstGraph graph, const Settings& settings,
                       const Ort::Logger& logger)
    : logger_(logger),
      plain_(settings.plain(part.absent_inputs)),
      asked_(settings.asked(part.is_whole_model, part.absent_inputs)),
      drops_options_(!part.is_whole_model && settings.need_whole_model()),
      is_unsure_(part.is_unsure) {
  for (size_t i = 0; i < part.inputs.size(); ++i) {
    if (part.guesses.contains(part.inputs[i].GetName())) guessed_[i] = part.inputs[i].GetName();
  }
  write_part(part, graph, model_);
  std::exception_ptr first_failure;
  for (const Shapes& shapes : shapes_to_try(part)) {
    try {
      build_plainly(shapes);
      return;
    } catch (const UserError&) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  std::rethrow_exception(first_failure);
}

void PartEngine::build_plainly(const Shapes& declared) const {
  if (!declared.empty()) declare_shapes(model_, declared);
  const nlohmann::json built = nlohmann::json::parse(run(plain_));
  // Such an engine may refuse a later stage in the middle of a call, when nothing can be handed back.
  if (!built.value(nlohmann::json::json_pointer("/flexible/staged"), false)) return;
  const std::string obstacle =
      without_file(built.value("obstacle", "its work depends on its inputs' values"));
  // Its advice is for the commands.
  throw UserError("{}", obstacle.substr(0, obstacle.rfind(". Only ")));
}

std::filesystem::path PartEngine::rebuild(const std::vector<rl_tensor>& inputs) const {
  Shapes open;
  JobSettings settings = asked_;
  for (const auto& [index, name] : guessed_) {
    const std::span<const int64_t> shape(inputs[index].shape, inputs[index].rank);
    open[name].assign(shape.size(), -1);
    if (shape.empty()) continue;
    // Beside a bound, the shape is only the typical one.
    for (const auto& [flag, sizes] :
         Shapes{{"shape", {shape.begin(), shape.end()}}, {"min-shape", std::vector<int64_t>(shape.size())}})
      settings[flag] +=
          fmt::format("{}{}:{}", settings[flag].empty() ? "" : ",", name, fmt::join(sizes, "x"));
  }
  declare_shapes(model_, open);
  run(settings);
  return engine_;
}

/// The user has never heard of the temporary file.
std::string PartEngine::without_file(const std::string& message) const {
  return message.starts_with(model_ + ": ") ? message.substr(model_.size() + 2) : message;
}

std::filesystem::path PartEngine::finish() const {
  if (drops_options_) {
    say(logger_, ORT_LOGGING_LEVEL_WARNING,
        "Ridgeline runs only part of the model, so the samples, tolerance and plans do not apply. The part "
        "keeps the model's own precision");
  }
  if (asked_ != plain_) run(asked_);
  return engine_;
}

std::string PartEngine::run(const JobSettings& settings) const {
  const Owned<rl_model> model = made(rl_model_from_file, rl_model_destroy, model_.c_str());
  const Owned<rl_options> options = options_from(settings, logger_);
  const auto job = settings.contains("tolerance") ? rl_tune : rl_build;
  rl_result* result = nullptr;
  const rl_status status = job(model.get(), engine_.c_str(), options.get(), &result);
  const Owned<rl_result> owned(result, rl_result_destroy);
  if (status == RL_BAD_INPUT) throw UserError("{}", without_file(rl_last_error()));
  check(status);
  return rl_result_json(result);
}

}  // namespace ridgeline::ort
