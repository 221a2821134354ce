#include "backends/cuda/device/graph_replay.h"

#include <algorithm>
#include <set>

#include "backends/cuda/device/events.h"
#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {
namespace {

using CapturedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;

OwnedEvent mark(cudaStream_t stream) {
  OwnedEvent event = make_event(cudaEventDisableTiming);
  check(cudaEventRecord(event.get(), stream));
  return event;
}

OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return OwnedStream(stream);
}

/// Queues the launches on their streams, which fork from the first and join it again.
void queue_all(Streams& streams, const std::vector<Launch>& launches) {
  std::set<int> side_streams;
  std::set<size_t> awaited;
  for (const Launch& launch : launches) {
    if (launch.stream != 0) side_streams.insert(launch.stream);
    awaited.insert(launch.after.begin(), launch.after.end());
  }
  for (const int side : side_streams) check(cudaStreamWaitEvent(streams[side], mark(streams[0]).get()));
  std::map<size_t, OwnedEvent> finished;
  for (size_t i = 0; i < launches.size(); ++i) {
    cudaStream_t stream = streams[launches[i].stream];
    for (const size_t earlier : launches[i].after)
      check(cudaStreamWaitEvent(stream, finished.at(earlier).get()));
    start(launches[i], stream);
    if (awaited.contains(i)) finished[i] = mark(stream);
  }
  for (const int side : side_streams) check(cudaStreamWaitEvent(streams[0], mark(streams[side]).get()));
}

CapturedGraph capture(Streams& streams, const std::vector<Launch>& launches) {
  // A stream cannot be made while another is being captured.
  for (const Launch& launch : launches) streams[launch.stream];
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeRelaxed));
  try {
    queue_all(streams, launches);
  } catch (...) {
    if (cudaStreamEndCapture(streams[0], &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(streams[0], &graph));
  return CapturedGraph(graph);
}

class GraphReplay final : public Replay {
 public:
  GraphReplay(Gpu& gpu, Recorder& recorder, const CapturedGraph& graph, std::vector<Launch> launches)
      : gpu_(gpu), recorder_(recorder), stream_(recorder.stream()), launches_(std::move(launches)) {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get()));
    executable_ = decltype(executable_)(executable);
    check(cudaGraphUpload(executable, stream_));
  }

  double run(int times) override {
    const Selection selected = gpu_.select();
    return stopwatch_.time(stream_, [&] {
      for (int i = 0; i < times; ++i) check(cudaGraphLaunch(executable_.get(), stream_));
    }) / times;
  }

  void queue(Stream stream) override {
    const Selection selected = gpu_.select();
    check(cudaGraphLaunch(executable_.get(), static_cast<cudaStream_t>(stream)));
  }

  /// A kernel that notes the time follows each launch. What those add is spread evenly, and taken off again.
  std::vector<double> time_each() override {
    if (launches_.empty()) return {};
    const Selection selected = gpu_.select();
    if (!stamped_) prepare_stamps();
    stamped_->run(2);
    std::vector<int64_t> stamps(launches_.size() + 1);
    check(cudaMemcpy(stamps.data(), stamps_.get(), stamps.size() * sizeof(int64_t), cudaMemcpyDeviceToHost));
    const double whole_ms = 1e-6 * static_cast<double>(stamps.back() - stamps.front());
    const double added = whole_ms - in_order_->run(whole_ms < long_run_ms ? profile_runs : 1);
    std::vector<double> times;
    for (size_t i = 0; i < launches_.size(); ++i) {
      const double gross = 1e-6 * static_cast<double>(stamps[i + 1] - stamps[i]);
      times.push_back(std::max(gross - added / static_cast<double>(launches_.size()), shortest_ms));
    }
    return times;
  }

 private:
  static constexpr int profile_runs = 8;
  /// One such run is timed well enough.
  static constexpr double long_run_ms = 20;
  static constexpr double shortest_ms = 1e-4;

  void prepare_stamps() {
    const Problem problem{.outputs = {Operand{}}};
    Source source(problem, {"", {{"overlap", 1}}}, gpu_.target());
    source.bind("time", Slot::output(0), DType::u64);
    const auto stamp =
        std::make_shared<CudaKernel>(gpu_, Recipe{{source.finish(kernel_file("stamp"), 1, 1)}});
    void* memory = nullptr;
    check(cudaMalloc(&memory, (launches_.size() + 1) * sizeof(int64_t)));
    stamps_ = decltype(stamps_)(static_cast<int64_t*>(memory));
    std::vector<Launch> in_order;
    std::vector<Launch> stamped{{stamp, {.outputs = {memory}}}};
    for (const Launch& launch : launches_) {
      stamped.push_back(in_order.emplace_back(launch.kernel, launch.arguments));
      stamped.push_back({stamp, {.outputs = {stamps_.get() + in_order.size()}}});
    }
    in_order_ = recorder_.record(std::move(in_order));
    stamped_ = recorder_.record(std::move(stamped));
  }

  Gpu& gpu_;
  Recorder& recorder_;
  cudaStream_t stream_;
  /// The graph refers to their code.
  std::vector<Launch> launches_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  Stopwatch stopwatch_;
  /// Made for the first profile: the launches on one stream, without and with stamps.
  Owned<int64_t*, cudaFree> stamps_;
  std::unique_ptr<Replay> in_order_, stamped_;
};

}  // namespace

void start(const Launch& launch, cudaStream_t stream) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-static-cast-downcast): a device is given only its own kernels
  static_cast<const CudaKernel&>(*launch.kernel).launch(launch.arguments, stream);
}

cudaStream_t Streams::operator[](size_t index) {
  while (streams_.size() <= index) streams_.push_back(make_stream());
  return streams_[index].get();
}

Recorder::Recorder(Gpu& gpu) : gpu_(gpu) {
  const Selection selected = gpu.select();
  stream_ = make_stream();
}

std::unique_ptr<Replay> Recorder::record(std::vector<Launch> launches) {
  const Selection selected = gpu_.select();
  // Libraries load code and set themselves up on a kernel's first launch, which must not be captured. The
  // values do not matter: no kernel's addresses depend on them, but for indices, which are checked.
  std::set<const Kernel*> started;
  for (const Launch& launch : launches) {
    if (started.insert(launch.kernel.get()).second) start(launch, stream());
  }
  check(cudaStreamSynchronize(stream()));
  return record_again(std::move(launches));
}

std::unique_ptr<Replay> Recorder::record_again(std::vector<Launch> launches) {
  const Selection selected = gpu_.select();
  const std::scoped_lock lock(capturing_);
  const CapturedGraph graph = capture(captured_, launches);
  return std::make_unique<GraphReplay>(gpu_, *this, graph, std::move(launches));
}

}  // namespace ridgeline::cuda
