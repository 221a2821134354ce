#include "trtexec/queries.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <list>

#include "base/error.h"
#include "measure/timer.h"

namespace ridgeline::trtexec {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t most_queries = 1'000'000;

/// One stream, with a context and tensors of its own.
class Querier {
 public:
  /// It refers to `origin`.
  Querier(const std::shared_ptr<Engine>& engine, const std::vector<Tensor>& inputs, bool transfers,
          const Clock::time_point& origin)
      : device_(engine->device()),
        context_(engine),
        tensors_(context_, inputs),
        transfers_(transfers),
        origin_(origin) {
    const Timer warm_up(context_, tensors_);
    for (size_t i = 0; transfers && i < inputs.size(); ++i) {
      inputs_.push_back(pinned(inputs[i].type(), inputs[i].shape()));
      std::ranges::copy(inputs[i].bytes(), inputs_.back().bytes().begin());
    }
    if (transfers) download();
  }

  double now() const { return std::chrono::duration<double, std::milli>(Clock::now() - origin_).count(); }

  Query query() {
    Query query{now()};
    if (transfers_) query.upload = timed([&] { tensors_.upload(inputs_); });
    query.call = timed([&] {
      query.compute = device_.elapsed_ms(
          [&](Stream stream) { query.enqueue = timed([&] { tensors_.call(context_, stream); }); });
      context_.wait();
    });
    if (transfers_) query.download = timed([&] { download(); });
    return query;
  }

 private:
  double timed(const auto& step) const {
    const double start = now();
    step();
    return now() - start;
  }

  Tensor pinned(DType type, const Shape& shape) const {
    return {type, shape, device_.allocate_shared(std::max<int64_t>(TensorType{type, shape}.bytes(), 1))};
  }

  void download() {
    outputs_.resize(tensors_.outputs().size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TensorView& view = tensors_.outputs()[i];
      // Its size may depend on random numbers.
      if (outputs_[i].bytes().size() < view.bytes())
        outputs_[i] = pinned(DType::u8, {static_cast<int64_t>(view.bytes())});
      device_.download(outputs_[i].bytes().first(view.bytes()), view.data);
    }
  }

  Device& device_;
  Context context_;
  Resident tensors_;
  bool transfers_;
  const Clock::time_point& origin_;
  /// On the host, if there are transfers.
  std::vector<Tensor> inputs_, outputs_;
};

/// It ends early once another stream has `failed`.
Queries run_stream(Querier& querier, const TimingFlags& timing, const std::atomic<bool>& failed) {
  while (!failed && (querier.now() < timing.warm_up_ms || timing.seconds < 0)) querier.query();
  Queries queries;
  const double end = querier.now() + 1000 * timing.seconds;
  for (; !failed && (queries.count < std::max(timing.iterations, 1.0) || querier.now() < end);
       ++queries.count) {
    queries.compute_seconds += queries.last.emplace_back(querier.query()).compute / 1000;
    if (queries.last.size() > most_queries / timing.streams) queries.last.pop_front();
  }
  return queries;
}

}  // namespace

TimingFlags::TimingFlags(const Flags& flags)
    : iterations(flags.number("--iterations", 10)),
      warm_up_ms(flags.number("--warmUp", 200)),
      seconds(flags.text("--duration") == "-1" ? -1 : flags.number("--duration", 3)),
      transfers(flags.has("--includeDataTransfers")),
      streams(static_cast<int>(flags.number("--infStreams", flags.number("--streams", 1, 1, 256), 1, 256))) {
  if (transfers && flags.has("--noDataTransfers"))
    throw UserError("give only one of --includeDataTransfers and --noDataTransfers");
  for (const std::string& item :
       split_list(flags.has("--percentile") ? flags.text("--percentile") : "90,95,99"))
    percentiles.push_back(parse_number(item, "--percentile", 0, 100));
}

bool TimingFlags::asked_for(const Flags& flags) {
  return !flags
              .among({"--iterations", "--warmUp", "--duration", "--includeDataTransfers", "--noDataTransfers",
                      "--infStreams", "--streams", "--percentile", "--dumpProfile", "--exportProfile",
                      "--exportTimes", "--dumpOutput", "--exportOutput"})
              .empty();
}

Queries run_queries(const std::vector<std::shared_ptr<Engine>>& engines, const std::vector<Tensor>& inputs,
                    const TimingFlags& timing) {
  Clock::time_point origin;
  std::list<Querier> queriers;
  for (const std::shared_ptr<Engine>& engine : engines)
    queriers.emplace_back(engine, inputs, timing.transfers, origin);
  origin = Clock::now();
  std::atomic<bool> failed = false;
  std::vector<std::future<Queries>> streams;
  for (Querier& querier : queriers) {
    // A lone stream stays on this thread, whose helpers have been started.
    streams.push_back(std::async(queriers.size() > 1 ? std::launch::async : std::launch::deferred, [&] {
      try {
        return run_stream(querier, timing, failed);
      } catch (const std::exception&) {
        failed = true;
        throw;
      }
    }));
  }
  Queries all;
  for (std::future<Queries>& stream : streams) {
    const Queries one = stream.get();
    all.last.insert(all.last.end(), one.last.begin(), one.last.end());
    all.count += one.count;
    all.compute_seconds += one.compute_seconds;
  }
  const double end = queriers.front().now();
  std::ranges::sort(all.last, {}, &Query::start);
  // A long measurement has dropped its first query, which started as the warm-up ended.
  all.seconds =
      (end - (std::ssize(all.last) == all.count ? all.last.front().start : timing.warm_up_ms)) / 1000;
  return all;
}

}  // namespace ridgeline::trtexec
