#include "tuner/study.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <set>

#include "base/error.h"

namespace ridgeline {
namespace {

/// SQLite keeps an application's mark in four bytes of the file's header.
constexpr std::string_view mark = "RLst";
constexpr size_t mark_offset = 68;
constexpr int64_t application_id = (mark[0] << 24) | (mark[1] << 16) | (mark[2] << 8) | mark[3];

// A column that holds a trial's id has 0 for none.
constexpr std::array schema{
    "CREATE TABLE runs(id INTEGER PRIMARY KEY, started TEXT DEFAULT CURRENT_TIMESTAMP, model TEXT,"
    " model_path TEXT, device_kind TEXT, search TEXT, space TEXT, max_latency_ms REAL, max_memory_bytes REAL,"
    " budget_seconds REAL, ending TEXT, seconds REAL, winner INTEGER, precision_baseline INTEGER)",
    "CREATE TABLE conditions(run INTEGER REFERENCES runs, name TEXT, value TEXT, PRIMARY KEY(run, name))",
    "CREATE TABLE tolerances(run INTEGER REFERENCES runs, place INTEGER, output INTEGER, name TEXT,"
    " metric TEXT, most REAL, PRIMARY KEY(run, place))",
    "CREATE TABLE trials(id INTEGER PRIMARY KEY, run INTEGER REFERENCES runs, route TEXT, outcome TEXT,"
    " reason TEXT, seconds REAL, fingerprint TEXT, same_as INTEGER, unmeasured INTEGER, memory_bytes INTEGER,"
    " latency_ms REAL, rival INTEGER, noise REAL, relative REAL, plan TEXT)",
    "CREATE TABLE losses(trial INTEGER REFERENCES trials, place INTEGER, loss REAL, PRIMARY KEY(trial, "
    "place))",
    "CREATE TABLE finalists(run INTEGER REFERENCES runs, place INTEGER, trial INTEGER REFERENCES trials,"
    " latency_ms REAL, relative REAL, noise REAL, PRIMARY KEY(run, place))"};

/// A study need not have these tables, nor a trial rows in them. Release 0.2.0 reads them by place alone, in
/// the order of outputs and of the metrics up to `top1`. So the rows of any later metric come after all
/// those.
constexpr std::pair<const char*, std::vector<double> Trial::*> loss_tables[] = {
    {"all_losses", &Trial::all_losses}, {"held_out_losses", &Trial::held_out_losses}};
constexpr std::string_view loss_columns =
    "trial INTEGER REFERENCES trials, place INTEGER, output INTEGER, metric TEXT, loss REAL, PRIMARY "
    "KEY(trial, place)";

/// Nor this one. A trial that has neither of its values has no row.
constexpr const char* details_table =
    "CREATE TABLE IF NOT EXISTS details(trial INTEGER PRIMARY KEY REFERENCES trials, worker TEXT,"
    " held_out_custom_loss REAL)";

/// Nor this.
constexpr const char* coverage_table =
    "CREATE TABLE IF NOT EXISTS coverage(trial INTEGER PRIMARY KEY REFERENCES trials, share REAL)";

/// The file holds what no release of this format writes.
struct Damaged : std::exception {};

void read_cell(const Database::Cell& cell, size_t& value) { value = std::get<int64_t>(cell); }

template <class T>
void read_cell(const Database::Cell& cell, T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto names = names_of(T{});
    const auto found = std::ranges::find(names, std::get<std::string>(cell));
    if (found == names.end()) throw Damaged();
    value = static_cast<T>(found - names.begin());
  } else {
    value = std::get<T>(cell);
  }
}

template <class... Fields>
void read_row(const Database::Row& row, Fields&... fields) {
  size_t column = 0;
  (read_cell(row.at(column++), fields), ...);
}

/// Puts a row of a loss table in its place. The places that no row fills hold NaN.
void read_loss(const Database::Row& row, std::vector<double>& losses) {
  Tolerance of;
  double loss = 0;
  read_row(row, of.output, of.metric, loss);
  if (of.metric == Metric::custom || of.output > losses.size() / metric_count) throw Damaged();
  losses.resize(std::max(losses.size(), (of.output + 1) * metric_count), NAN);
  losses[of.place()] = loss;
}

template <class Enum>
std::string text_of(Enum value) {
  return std::string(name_of(value));
}

template <class Body>
void in_transaction(const Database& database, Body body) {
  database.query("BEGIN");
  try {
    body();
    database.query("COMMIT");
  } catch (...) {
    // SQLite ends the transaction itself after some errors, and then refuses to roll back.
    try {
      database.query("ROLLBACK");
    } catch (const UserError&) {  // NOLINT(bugprone-empty-catch)
    }
    throw;
  }
}

/// Calls `read` on one state of a file that a tuner may be writing to, and explains contents that make no
/// sense.
template <class Read>
auto consistently(const Database& database, const std::filesystem::path& path, Read read) {
  try {
    decltype(read()) result;
    in_transaction(database, [&] { result = read(); });
    return result;
  } catch (const UserError&) {
    throw;
  } catch (const std::exception&) {
    throw UserError("the study '{}' is damaged. Start a new one with 'ridgeline tune', without --resume",
                    path.string());
  }
}

}  // namespace

bool Study::is_study(const std::filesystem::path& path) {
  std::string header(mark_offset + mark.size(), '\0');
  std::ifstream(path, std::ios::binary).read(header.data(), header.size());
  return header.starts_with("SQLite format 3") && header.ends_with(mark);
}

Study Study::open(const std::filesystem::path& path) {
  if (!is_study(path)) {
    throw UserError("'{}' is not a study. Give the file that 'ridgeline tune' wrote as its --study",
                    path.string());
  }
  Study study(path, Database::Mode::existing);
  const auto version = std::get<int64_t>(study.database_.query("PRAGMA user_version").at(0).at(0));
  if (version > format_version) {
    throw UserError("the study '{}' has format {}, and this release reads up to {}. Use a newer Ridgeline",
                    path.string(), version, format_version);
  }
  return study;
}

Study Study::create(const std::filesystem::path& path) {
  Study study(path, Database::Mode::create);
  const Database& database = study.database_;
  in_transaction(database, [&] {
    database.query(fmt::format("PRAGMA application_id = {}", application_id).c_str());
    database.query(fmt::format("PRAGMA user_version = {}", format_version).c_str());
    for (const char* table : schema) database.query(table);
  });
  return study;
}

std::vector<Run> Study::read_runs() const {
  std::vector<Run> runs;
  for (const auto& row :
       database_.query("SELECT id, model, model_path, device_kind, search, space, max_latency_ms,"
                       " max_memory_bytes, budget_seconds, ending, seconds, winner, precision_baseline"
                       " FROM runs ORDER BY id")) {
    Run& run = runs.emplace_back();
    read_row(row, run.id, run.model, run.model_path, run.device_kind, run.search, run.space,
             run.gate.max_latency_ms, run.gate.max_memory_bytes, run.budget_seconds, run.ending, run.seconds,
             run.winner, run.precision_baseline);
    for (const auto& cells : database_.query("SELECT name, value FROM conditions WHERE run = ?", {run.id})) {
      run.conditions[std::get<std::string>(cells[0])] = std::get<std::string>(cells[1]);
    }
    for (const auto& cells : database_.query(
             "SELECT output, name, metric, most FROM tolerances WHERE run = ? ORDER BY place", {run.id})) {
      Tolerance& tolerance = run.gate.tolerances.emplace_back();
      read_row(cells, tolerance.output, tolerance.name, tolerance.metric, tolerance.limit);
    }
    for (const auto& cells : database_.query(
             "SELECT trial, latency_ms, relative, noise FROM finalists WHERE run = ? ORDER BY place",
             {run.id})) {
      Finalist& finalist = run.finalists.emplace_back();
      read_row(cells, finalist.trial, finalist.latency_ms, finalist.relative, finalist.noise);
    }
  }
  return runs;
}

std::deque<Trial> Study::read_trials() const {
  const std::vector<Run> runs = read_runs();
  std::set<std::string> tables;
  for (const auto& row : database_.query("SELECT name FROM sqlite_master"))
    tables.insert(std::get<std::string>(row.at(0)));
  std::deque<Trial> trials;
  for (const auto& row :
       database_.query("SELECT id, run, route, outcome, reason, seconds, fingerprint, same_as, unmeasured,"
                       " memory_bytes, latency_ms, rival, noise, relative FROM trials ORDER BY id")) {
    Trial& trial = trials.emplace_back();
    read_row(row, trial.id, trial.run, trial.route, trial.outcome, trial.reason, trial.seconds,
             trial.fingerprint, trial.same_as, trial.unmeasured, trial.memory_bytes, trial.latency_ms,
             trial.rival, trial.noise, trial.relative);
    for (const auto& cells :
         database_.query("SELECT loss FROM losses WHERE trial = ? ORDER BY place", {trial.id})) {
      read_row(cells, trial.losses.emplace_back());
    }
    for (const auto& [table, losses] : loss_tables) {
      if (!tables.contains(table)) continue;
      const std::string query =
          fmt::format("SELECT output, metric, loss FROM {} WHERE trial = ? ORDER BY place", table);
      for (const auto& cells : database_.query(query.c_str(), {trial.id})) read_loss(cells, trial.*losses);
    }
    if (tables.contains("details")) {
      for (const auto& cells :
           database_.query("SELECT worker, held_out_custom_loss FROM details WHERE trial = ?", {trial.id})) {
        read_row(cells, trial.worker);
        if (const auto* loss = std::get_if<double>(&cells.at(1))) trial.held_out_custom_loss = *loss;
      }
    }
    if (tables.contains("coverage")) {
      for (const auto& cells : database_.query("SELECT share FROM coverage WHERE trial = ?", {trial.id}))
        read_row(cells, trial.coverage.emplace());
    }
    const auto run = std::ranges::find(runs, trial.run, &Run::id);
    if (run == runs.end() || trial.rival >= trial.id || trial.same_as >= trial.id) throw Damaged();
    if (trial.measured() && trial.losses.size() != run->gate.tolerances.size()) throw Damaged();
  }
  return trials;
}

std::vector<Run> Study::runs() const {
  return consistently(database_, path_, [&] { return read_runs(); });
}

std::deque<Trial> Study::trials() const {
  return consistently(database_, path_, [&] { return read_trials(); });
}

std::deque<Trial> Study::trials_under(const std::map<std::string, std::string>& conditions) const {
  std::deque<Trial> found = trials();
  std::set<int64_t> alike;
  for (const Run& run : runs()) {
    if (run.conditions == conditions) alike.insert(run.id);
  }
  std::erase_if(found, [&](const Trial& trial) { return !alike.contains(trial.run); });
  return found;
}

std::string Study::plan(int64_t trial) const {
  return consistently(database_, path_, [&] {
    return std::get<std::string>(
        database_.query("SELECT plan FROM trials WHERE id = ?", {trial}).at(0).at(0));
  });
}

void Study::add_run(Run& run) {
  in_transaction(database_, [&] {
    for (const auto& [table, losses] : loss_tables) {
      database_.query(fmt::format("CREATE TABLE IF NOT EXISTS {}({})", table, loss_columns).c_str());
    }
    database_.query(details_table);
    database_.query(coverage_table);
    const auto rows = database_.query(
        "INSERT INTO runs(model, model_path, device_kind, search, space, max_latency_ms, max_memory_bytes,"
        " budget_seconds, ending, seconds, winner, precision_baseline)"
        " VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, 0) RETURNING id",
        {run.model, run.model_path, run.device_kind, text_of(run.search), run.space, run.gate.max_latency_ms,
         run.gate.max_memory_bytes, run.budget_seconds, text_of(Ending::unfinished)});
    read_row(rows.at(0), run.id);
    for (const auto& [name, value] : run.conditions) {
      database_.query("INSERT INTO conditions VALUES(?, ?, ?)", {run.id, name, value});
    }
    int64_t place = 0;
    for (const Tolerance& tolerance : run.gate.tolerances) {
      database_.query("INSERT INTO tolerances VALUES(?, ?, ?, ?, ?, ?)",
                      {run.id, place++, static_cast<int64_t>(tolerance.output), tolerance.name,
                       text_of(tolerance.metric), tolerance.limit});
    }
  });
}

void Study::add_trial(Trial& trial, const std::string& plan) {
  in_transaction(database_, [&] {
    const auto rows = database_.query(
        "INSERT INTO trials VALUES(NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
        {trial.run, trial.route, text_of(trial.outcome), trial.reason, trial.seconds, trial.fingerprint,
         trial.same_as, trial.unmeasured, trial.memory_bytes, trial.latency_ms, trial.rival, trial.noise,
         trial.relative, plan});
    read_row(rows.at(0), trial.id);
    if (const auto& loss = trial.held_out_custom_loss; loss || !trial.worker.empty()) {
      database_.query("INSERT INTO details VALUES(?, ?, ?)",
                      {trial.id, trial.worker, loss ? Database::Cell(*loss) : Database::Cell()});
    }
    if (trial.coverage) database_.query("INSERT INTO coverage VALUES(?, ?)", {trial.id, *trial.coverage});
    int64_t place = 0;
    for (const double loss : trial.losses) {
      database_.query("INSERT INTO losses VALUES(?, ?, ?)", {trial.id, place++, loss});
    }
    for (const auto& [table, losses] : loss_tables) {
      const std::string query = fmt::format("INSERT INTO {} VALUES(?, ?, ?, ?, ?)", table);
      for (size_t i = 0; i < (trial.*losses).size(); ++i) {
        if (std::isnan((trial.*losses)[i])) continue;
        const auto metric = static_cast<Metric>(i % metric_count);
        const size_t stored = metric > Metric::top1 ? (trial.*losses).size() + i : i;
        database_.query(query.c_str(),
                        {trial.id, static_cast<int64_t>(stored), static_cast<int64_t>(i / metric_count),
                         text_of(metric), (trial.*losses)[i]});
      }
    }
  });
}

void Study::finish_run(const Run& run) {
  in_transaction(database_, [&] {
    database_.query(
        "UPDATE runs SET ending = ?, seconds = ?, winner = ?, precision_baseline = ? WHERE id = ?",
        {text_of(run.ending), run.seconds, run.winner, run.precision_baseline, run.id});
    int64_t place = 0;
    for (const Finalist& finalist : run.finalists) {
      database_.query(
          "INSERT INTO finalists VALUES(?, ?, ?, ?, ?, ?)",
          {run.id, place++, finalist.trial, finalist.latency_ms, finalist.relative, finalist.noise});
    }
  });
}

}  // namespace ridgeline
