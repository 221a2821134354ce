#include "ort/settings.h"

#include <fmt/ranges.h>
#include <link.h>
#include <onnxruntime_session_options_config_keys.h>

#include <algorithm>
#include <charconv>
#include <ranges>
#include <sstream>

#include "base/text.h"
#include "ridgeline/option_table.h"

namespace ridgeline::ort {
namespace {

struct OptionName {
  std::string_view member, flag;
};

#define RIDGELINE_NAME(kind, member, flag, ...) {#member, flag},
constexpr OptionName build_names[] = {RIDGELINE_MODEL_OPTIONS(RIDGELINE_NAME)
                                          RIDGELINE_BUILD_OPTIONS(RIDGELINE_NAME)};
constexpr OptionName tune_names[] = {RIDGELINE_TUNE_OPTIONS(RIDGELINE_NAME)};
#undef RIDGELINE_NAME

std::string flag_of(const std::string& keyword) {
  std::vector<std::string> keywords;
  for (const std::span<const OptionName> names : {std::span<const OptionName>(build_names), {tune_names}}) {
    for (const auto& [member, flag] : names) {
      std::ranges::replace(keywords.emplace_back(flag), '-', '_');
      if (keyword == member || keyword == flag || keyword == keywords.back()) return std::string(flag);
    }
  }
  throw UserError("{} has no option '{}'. Did you mean '{}'?", provider_name, keyword,
                  nearest_name(keyword, keywords));
}

bool gives_shapes(const std::string& flag) { return flag.ends_with("shape"); }

/// A list such as "a:1x8,b:1x8" without the entries for `absent`. Names may hold commas and colons.
std::string shapes_without(const std::string& list, const std::set<std::string>& absent) {
  std::vector<std::string> kept;
  std::string entry;
  for (const auto piece : std::views::split(list, ',')) {
    entry.append(piece.begin(), piece.end());
    const size_t colon = entry.find_last_not_of("0123456789x");
    if (colon == entry.npos || entry[colon] != ':') {
      entry += ',';
      continue;
    }
    if (!absent.contains(entry.substr(0, colon))) kept.push_back(entry);
    entry.clear();
  }
  return entry.empty() ? fmt::to_string(fmt::join(kept, ",")) : list;
}

/// The folders of NVIDIA's libraries that this process has loaded, as from pip's wheels, and then those that
/// it was started with.
std::string library_path() {
  std::vector<std::string> folders;
  const auto note = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    const std::filesystem::path path = library->dlpi_name;
    for (const char* name : {"libcudart.", "libcublasLt.", "libnvrtc.", "libcudnn."}) {
      if (path.filename().string().starts_with(name))
        static_cast<std::vector<std::string>*>(found)->push_back(path.parent_path());
    }
    return 0;
  };
  ::dl_iterate_phdr(note, &folders);
  if (const char* given = std::getenv("LD_LIBRARY_PATH"); given != nullptr && *given != '\0')
    folders.emplace_back(given);
  return fmt::to_string(fmt::join(folders, ":"));
}

}  // namespace

Settings::Settings(Ort::ConstSessionOptions session, const std::string& name, const std::string& device)
    : stores_engines(session.GetConfigEntryOrDefault(kOrtSessionOptionEpContextEnable, "") == "1"),
      embeds_engines(session.GetConfigEntryOrDefault(kOrtSessionOptionEpContextEmbedMode, "") == "1"),
      context_model(session.GetConfigEntryOrDefault(kOrtSessionOptionEpContextFilePath, "")) {
  std::string prefix = "ep." + name + ".";
  for (char& letter : prefix) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(prefix) && !given.emplace(flag_of(key.substr(prefix.size())), value).second)
      throw UserError("the option '{}' is given twice, in two spellings", key.substr(prefix.size()));
  }
  if (!device.empty() && given.emplace("device", device).first->second != device) {
    throw UserError("{} keeps its tensors on {}, so it cannot run on {}. Leave out the option 'device'", name,
                    device, given.at("device"));
  }
  if (given.contains("plugin")) check(rl_load_plugin(given.at("plugin").c_str()));
  // Or else each part would be handed back, as if the model were at fault.
  if (given.contains("device")) made(rl_device_open, rl_device_destroy, given.at("device").c_str());
  if (given.contains("threads")) {
    const std::string& text = given.at("threads");
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), threads);
    if (error != std::errc() || end != text.data() + text.size() || threads < 0)
      throw UserError("the option 'threads' is '{}', which is not a number of threads", text);
  }
  for (const OptionName& option : tune_names) {
    if (given.contains(std::string(option.flag)) && !given.contains("tolerance"))
      throw UserError("the option '{}' is for tuning. Give a 'tolerance' and 'data' too", option.flag);
  }
}

JobSettings Settings::plain(const std::set<std::string>& absent) const {
  JobSettings settings = asked(false, absent);
  std::erase_if(settings, [](const auto& setting) {
    return setting.first != "device" && setting.first != "threads" && !gives_shapes(setting.first);
  });
  return settings;
}

JobSettings Settings::asked(bool is_whole_model, const std::set<std::string>& absent) const {
  JobSettings settings = given;
  for (auto& [flag, value] : settings) {
    if (gives_shapes(flag)) value = shapes_without(value, absent);
  }
  std::erase_if(settings,
                [](const auto& setting) { return gives_shapes(setting.first) && setting.second.empty(); });
  if (is_whole_model || !need_whole_model()) return settings;
  for (const OptionName& option : tune_names) settings.erase(std::string(option.flag));
  for (const char* flag : {"data", "plan", "save-plan", "precision", "route"}) settings.erase(flag);
  return settings;
}

bool Settings::need_whole_model() const {
  return std::ranges::any_of(std::array{"data", "tolerance", "plan", "save-plan"},
                             [&](const char* flag) { return given.contains(flag); });
}

Owned<rl_options> options_from(const JobSettings& settings, const Ort::Logger& logger) {
  Owned<rl_options> options = made(rl_options_create, rl_options_destroy);
  for (const auto& [flag, value] : settings) {
    // ONNX Runtime keeps one value for a name, so several tolerances take a line each.
    const char end = flag == "tolerance" ? '\n' : '\0';
    std::istringstream values(value + end);
    for (std::string one; std::getline(values, one, end);)
      check(rl_options_set(options.get(), flag.c_str(), one.c_str()));
  }
  const rl_logger write = [](void* user, rl_log_level level, const char* line) {
    say(*static_cast<const Ort::Logger*>(user),
        level == RL_LOG_WARNING ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO, line);
  };
  check(rl_options_set_logger(options.get(), write, const_cast<Ort::Logger*>(&logger)));
  check(rl_options_set_environment(options.get(), "LD_LIBRARY_PATH", library_path().c_str()));
  return options;
}

}  // namespace ridgeline::ort
