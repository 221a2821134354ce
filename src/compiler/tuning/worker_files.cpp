#include "compiler/tuning/worker_files.h"

#include <fmt/format.h>

#include <fstream>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "data/samples.h"
#include "onnx/tensor_file.h"

namespace ridgeline::compiler {
namespace {

namespace fs = std::filesystem;

fs::file_time_type time_of(const Path& file) {
  std::error_code missing;
  return fs::last_write_time(file, missing);
}

void write_samples(const Samples& samples, const OnnxModel& onnx, const Path& data) {
  for (size_t index = 0; index < samples.size(); ++index) {
    const Path folder = data / samples.name(index);
    fs::create_directories(folder);
    const Sample sample = samples.load(index);
    for (size_t i = 0; i < sample.inputs.size(); ++i)
      write_tensor_file(folder / fmt::format("input_{}.pb", i), {onnx.inputs()[i].name, sample.inputs[i]});
    for (size_t i = 0; i < sample.outputs.size(); ++i) {
      if (sample.outputs[i])
        write_tensor_file(folder / fmt::format("output_{}.pb", i),
                          {onnx.outputs()[i].name, *sample.outputs[i]});
    }
  }
}

}  // namespace

WorkerFiles::WorkerFiles(const Model& model, const ModelOptions& options, const Path& study)
    : model_(model.path), data_(options.data) {
  if (model.bytes) {
    onnx_ = open_model(model);
    model_ = temporary(study.filename().string() + ".onnx");
    write_file(model_, {reinterpret_cast<const char*>(model.bytes->data()), model.bytes->size()}, Sync::skip);
  }
  if (!options.samples.empty()) {
    data_ = temporary("samples");
    write_samples(*samples_for(*onnx(), options), *onnx(), data_);
  }
  if (study.empty() || (!model.bytes && !model.is_temporary)) return;
  const Path failed = fs::weakly_canonical(fs::absolute(study)) += ".failed";
  watched_ = {{study, fs::absolute(study).parent_path(), time_of(study)},
              {failed, Path(failed) += ".model", time_of(failed)}};
}

WorkerFiles::~WorkerFiles() {
  for (const auto& [study, folder, written] : watched_) {
    try {
      if (onnx_ && fs::exists(study) && time_of(study) != written) keep_model(folder);
    } catch (const std::exception& error) {
      log::warning(
          fmt::format("the model is not kept beside the study '{}': {}", study.string(), error.what()));
    }
  }
}

const std::shared_ptr<const OnnxModel>& WorkerFiles::onnx() {
  if (!onnx_) onnx_ = open_model(model_);
  return onnx_;
}

Path WorkerFiles::temporary(std::string_view name) {
  if (!scratch_) scratch_.emplace();
  return *scratch_ / name;
}

void WorkerFiles::keep_model(const Path& folder) const {
  fs::create_directories(folder);
  std::vector<std::string> files = onnx_->weight_files();
  files.push_back(model_);
  for (const Path file : files) {
    const Path kept = folder / file.filename();
    if (std::error_code missing; fs::equivalent(file, kept, missing)) continue;
    AtomicFile copy(kept);
    std::ifstream source(file, std::ios::binary);
    for (std::string piece(1 << 20, 0); source.read(piece.data(), std::ssize(piece)).gcount() > 0;)
      copy.write(std::string_view(piece).substr(0, source.gcount()));
    if (!source.eof()) throw UserError("cannot read '{}'", file.string());
    copy.commit(Sync::skip);
  }
}

}  // namespace ridgeline::compiler
