#include "compiler/tuning/ray.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/folders.h"
#include "compiler/tuning/worker_runner.h"

namespace ridgeline::compiler {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr double connection_seconds = 60;

std::vector<std::string> relay_command(const std::map<std::string, std::string>& environment) {
  constexpr const char* name = "RIDGELINE_PYTHON";
  const char* given = environment.contains(name) ? environment.at(name).c_str() : std::getenv(name);
  const std::string python = given != nullptr && *given != '\0' ? given : "python3";
  const fs::path in_checkout = library_folder() / "../../python/ridgeline/cluster/__main__.py";
  if (fs::exists(in_checkout)) return {python, "-P", in_checkout};
  return {python, "-P", "-m", "ridgeline.cluster"};
}

/// By their paths in a worker's folder.
std::map<std::string, std::string> files_of(const WorkerSetup& setup, const OnnxModel& onnx) {
  const ModelOptions& options = setup.options;
  std::map<std::string, std::string> files;
  const auto add = [&](const fs::path& under, const fs::path& folder, const fs::path& file) {
    const fs::path within = file.lexically_normal().lexically_relative(folder.lexically_normal());
    files[under / within] = file;
  };
  const fs::path model = fs::absolute(setup.model);
  add("model", model.parent_path(), model);
  for (const std::string& file : onnx.weight_files()) add("model", model.parent_path(), fs::absolute(file));
  if (!options.database.empty()) files["database"] = options.database;
  if (options.data.empty()) return files;
  const fs::path data = fs::absolute(options.data);
  for (const fs::path& entry : fs::directory_iterator(data)) {
    if (entry.filename().string().starts_with('.')) continue;
    if (fs::is_directory(entry)) {
      for (const fs::path& file :
           fs::directory_iterator(entry, fs::directory_options::skip_permission_denied)) {
        if (file.extension() == ".pb") add("data", data, file);
      }
    } else if (entry.extension() == ".npz" || (entry.extension() == ".npy" && onnx.inputs().size() == 1)) {
      add("data", data, entry);
    }
  }
  return files;
}

}  // namespace

RayCluster::RayCluster(const TuneOptions& options, const WorkerSetup& setup, const OnnxModel& onnx,
                       const std::function<void()>& tick)
    : setup_(setup) {
  const std::vector<std::string> command = relay_command(options.environment);
  json answer;
  try {
    relay_.emplace(command, options.environment);
    relay_->send(json{{"address", options.ray},
                      {"device", options.device},
                      {"threads", options.threads},
                      {"workers", options.ray_workers.value_or(0)},
                      {"resource", options.ray_resource},
                      {"executable", worker_program().string()},
                      {"files", files_of(setup, onnx)}}
                     .dump());
    while (!answer.is_object())
      answer = json::parse(relay_->receive(connection_seconds, tick), nullptr, false);
  } catch (const json::type_error&) {
    throw UserError("--ray needs the names of the model's and the samples' files to be UTF-8");
  } catch (const InternalError&) {
    throw UserError("--ray needs Python, and '{}' does not start. Set RIDGELINE_PYTHON to one that has Ray",
                    command[0]);
  } catch (const TrialFailure& failure) {
    if (failure.outcome() == Outcome::hung) {
      throw UserError("the Ray cluster at '{}' does not answer. Check it with 'ray status'", options.ray);
    }
    throw UserError(
        "the relay to Ray does not run under '{}'. Set RIDGELINE_PYTHON to a Python that has "
        "'ridgeline[ray]'",
        command[0]);
  }
  if (answer.contains("error")) throw UserError("{}", answer["error"].get<std::string>());

  socket_ = answer.at("socket");
  worker_count_ = answer.at("workers");
  setup_.model = "model" / setup.model.filename();
  ModelOptions& there = setup_.options;
  there.device = answer.at("device");
  there.threads = answer.at("threads");
  if (!there.data.empty()) there.data = "data";
  if (!there.database.empty()) there.database = "database";
  there.timing_cache.clear();
}

std::unique_ptr<Link> RayCluster::start_worker() const {
  const int descriptor = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  auto link = std::make_unique<SocketLink>(descriptor);
  sockaddr_un address{.sun_family = AF_UNIX};
  socket_.copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (::connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0)
    throw RunnerLost("the connection to the Ray cluster is lost");
  return link;
}

}  // namespace ridgeline::compiler
