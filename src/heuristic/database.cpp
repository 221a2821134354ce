#include "heuristic/database.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/device_json.h"
#include "base/error.h"
#include "base/folders.h"
#include "base/hash.h"
#include "base/stored_json.h"
#include "ops/op_json.h"
#include "upgrade/format_1.h"

// The file is JSON Lines. A short first line says whose it is, so that the others need be read only if it
// fits.

namespace ridgeline {
namespace {

using nlohmann::json;
using namespace std::string_view_literals;

constexpr std::string_view format_name = "ridgeline-database";
constexpr int format_version = 2;

const std::vector<std::string_view> shipped_texts{
#include "databases.inc"
};

json operand_json(const Operand& operand) {
  return {name_of(operand.type), operand.shape,     operand.layout.strides,
          operand.layout.block,  operand.alignment, operand.constant ? 1 : 0};
}

Operand operand_from(const json& list) {
  return {{stored::enum_of<DType>(list.at(0)), list.at(1)},
          {list.at(2), list.at(3)},
          list.at(4),
          list.at(5) != 0};
}

/// Times are stored as whole nanoseconds, and a failure as -1.
int64_t stored_time(double ms) { return std::isfinite(ms) ? std::llround(ms * 1e6) : -1; }
double time_from(const json& ns) { return ns < 0 ? INFINITY : ns.get<double>() * 1e-6; }

/// Each tactic is its place in `ids`, its provider's prediction, and its time if it has one.
json profile_json(const Profile& profile, std::map<std::string, size_t>& ids) {
  const Problem& problem = profile.problem;
  json line{
      {"op", op_to_json(problem.op)}, {"precision", name_of(problem.precision)}, {"inputs", json::array()}};
  for (const std::optional<Operand>& input : problem.inputs)
    line["inputs"].push_back(input ? operand_json(*input) : json());
  for (const Operand& output : problem.outputs) line["outputs"].push_back(operand_json(output));
  for (const Offer& offer : profile.offers) {
    json tactics = json::array();
    for (const Candidate& candidate : offer.candidates) {
      const std::string id = candidate.tactic.id();
      tactics.push_back({ids.try_emplace(id, ids.size()).first->second, stored_time(candidate.predicted_ms)});
      if (profile.ms.contains(id)) tactics.back().push_back(stored_time(profile.ms.at(id)));
    }
    line["offers"].push_back({offer.yields ? 1 : 0, tactics});
  }
  return line;
}

Profile profile_from(const json& line, const std::vector<std::string>& ids,
                     const std::vector<Tactic>& tactics) {
  Profile profile{{op_from_json(line.at("op")), stored::enum_of<Precision>(line.at("precision"))}};
  for (const json& input : line.at("inputs"))
    profile.problem.inputs.push_back(input.is_null() ? std::nullopt : std::optional(operand_from(input)));
  for (const json& output : line.at("outputs")) profile.problem.outputs.push_back(operand_from(output));
  for (const json& stored : line.at("offers")) {
    Offer& offer = profile.offers.emplace_back(Offer{.yields = stored.at(0) != 0});
    for (const json& entry : stored.at(1)) {
      offer.candidates.push_back({.tactic = tactics.at(entry.at(0)), .predicted_ms = time_from(entry.at(1))});
      if (entry.size() > 2) profile.ms[ids.at(entry.at(0))] = time_from(entry.at(2));
    }
  }
  return profile;
}

json forest_json(const Forest& forest) {
  json trees = json::array();
  for (const Tree& tree : forest) trees.push_back({tree.features, tree.thresholds, tree.leaves});
  return trees;
}

Forest forest_from(const json& trees, size_t features) {
  Forest forest;
  for (const json& tree : trees) {
    forest.push_back({tree.at(0), tree.at(1), tree.at(2)});
    if (std::ranges::max(forest.back().features) >= features)
      throw UserError("a tree asks for an unknown feature");
  }
  return forest;
}

json first_line(std::string_view text) { return json::parse(text.substr(0, text.find('\n'))); }

ProfileDatabase read_lines(std::string_view text, const json& head) {
  text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  if (hash_of(head.at("device").dump() + std::string(text)).hex() != head.at("checksum").get<std::string>())
    throw UserError("its checksum is wrong");
  const bool is_format_1 = head.at("version") == 1;
  json device = head.at("device");
  if (is_format_1) upgrade::device_from_format_1(device);
  ProfileDatabase database{device_from_json(device), head.at("commands")};
  std::vector<std::string> ids;
  std::vector<Tactic> tactics;
  for (; !text.empty(); text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1)) {
    json line = first_line(text);
    if (line.contains("tactics")) {
      ids = line["tactics"];
      for (const std::string& id : ids) tactics.push_back(Tactic::from_id(id));
    } else if (line.contains("op")) {
      // No problem in f64 was ever profiled.
      if (is_format_1) upgrade::op_from_format_1(line["op"], line.at("inputs"), DType::f32);
      database.profiles.push_back(profile_from(line, ids, tactics));
    } else if (Corrections& group = database.corrections[line.at("group")]; line.contains("provider")) {
      const std::vector<std::string> settings = line.at("settings");
      group.providers[line["provider"]] = {settings,
                                           forest_from(line.at("trees"), fixed_features + settings.size())};
    } else {
      group.level = forest_from(line.at("trees"), problem_features);
    }
  }
  return database;
}

}  // namespace

double Profile::best_ms() const {
  double best = INFINITY;
  for (const auto& [id, time] : ms) best = std::min(best, time);
  return best;
}

std::string database_text(const ProfileDatabase& database) {
  std::map<std::string, size_t> places;
  std::string body;
  for (const Profile& profile : database.profiles) body += profile_json(profile, places).dump() + '\n';
  std::vector<std::string> ids(places.size());
  for (const auto& [id, place] : places) ids[place] = id;
  body = json{{"tactics", ids}}.dump() + '\n' + body;
  for (const auto& [group, corrections] : database.corrections) {
    body += json{{"group", group}, {"trees", forest_json(corrections.level)}}.dump() + '\n';
    for (const auto& [provider, own] : corrections.providers)
      body += json{{"group", group},
                   {"provider", provider},
                   {"settings", own.settings},
                   {"trees", forest_json(own.forest)}}
                  .dump() +
              '\n';
  }
  const json device = device_to_json(database.device);
  const json head{{"format", format_name},
                  {"version", format_version},
                  {"device", device},
                  {"commands", database.commands},
                  {"checksum", hash_of(device.dump() + body).hex()}};
  return head.dump() + '\n' + body;
}

ProfileDatabase parse_database(std::string_view text, std::string_view origin) {
  try {
    const json head = first_line(text);
    if (head.at("format") != format_name) throw UserError("it is another kind of file");
    if (head.at("version") > format_version) throw UserError("it is from a later release of Ridgeline");
    return read_lines(text, head);
  } catch (const json::exception& error) {
    throw UserError(
        "the database '{}' cannot be used: it is damaged, or is no database ({}). 'ridgeline profile-device' "
        "makes a new one",
        origin, stored::fault_of(error));
  } catch (const UserError& error) {
    throw UserError("the database '{}' cannot be used: {}. 'ridgeline profile-device' makes a new one",
                    origin, error.what());
  }
}

std::optional<ProfileDatabase> shipped_database(const DeviceInfo& device) {
  for (const std::string_view text : shipped_texts) {
    const DeviceInfo made = device_from_json(first_line(text).at("device"));
    if (made.kind == device.kind && made.architecture == device.architecture &&
        device.processors <= 2 * made.processors && made.processors <= 2 * device.processors) {
      return parse_database(text, made.name);
    }
  }
  return std::nullopt;
}

std::filesystem::path usual_database_path(const DeviceInfo& device) {
  const std::filesystem::path folder = cache_folder("databases");
  const std::string name = fmt::format("{}-{}-{:.12}.jsonl", name_of(device.kind), device.processors,
                                       hash_of(device.name + device.architecture).hex());
  return folder.empty() ? folder : folder / name;
}

bool is_same_device(const DeviceInfo& a, const DeviceInfo& b) {
  return a.kind == b.kind && a.name == b.name && a.architecture == b.architecture &&
         a.processors == b.processors;
}

}  // namespace ridgeline
