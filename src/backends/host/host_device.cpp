#include "backends/host/host_device.h"
#include "base/aligned.h"
#include "base/parallel.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "backends/host/generic.h"
#include "tactics/plugin_provider.h"

namespace ridgeline {
namespace {

constexpr size_t huge_page = size_t{2} << 20;

class HostReplay final : public Replay {
 public:
  explicit HostReplay(std::vector<Launch> launches) : launches_(std::move(launches)) {
    for (const Launch& launch : launches_) {
      steps_.push_back(static_cast<const HostKernel&>(*launch.kernel).bind(launch.arguments));
    }
  }

  double run(int times) override {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < times; ++i) {
      for (const std::function<void()>& step : steps_) step();
    }
    const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
    return taken.count() / times;
  }

  std::vector<double> time_each() override {
    std::vector<double> times(steps_.size());
    auto last = std::chrono::steady_clock::now();
    for (size_t i = 0; i < steps_.size(); ++i) {
      steps_[i]();
      const auto start = std::exchange(last, std::chrono::steady_clock::now());
      times[i] = std::chrono::duration<double, std::milli>(last - start).count();
    }
    return times;
  }

 private:
  std::vector<Launch> launches_;
  std::vector<std::function<void()>> steps_;
};

class HostPluginCall final : public HostKernel {
 public:
  HostPluginCall(std::unique_ptr<const PluginKernel> kernel, int threads, InParallel in_parallel)
      : kernel_(std::move(kernel)), threads_(threads), in_parallel_(in_parallel) {}

  int64_t workspace_bytes() const override { return kernel_->workspace_bytes(); }
  void run(const Arguments& arguments) const override {
    kernel_->run({arguments.inputs.data(), arguments.outputs.data(), arguments.workspace, nullptr, threads_,
                  in_parallel_});
  }

 private:
  std::unique_ptr<const PluginKernel> kernel_;
  int threads_;
  InParallel in_parallel_;
};

class NanSpreader final : public HostKernel {
 public:
  explicit NanSpreader(std::vector<TensorType> outputs) : outputs_(std::move(outputs)) {}

  void run(const Arguments& arguments) const override {
    if (std::exchange(*arguments.fault, 0) == 0) return;
    for (size_t i = 0; i < outputs_.size(); ++i)
      std::memset(arguments.outputs[i], 0xff, outputs_[i].bytes());  // a NaN in every float type
  }

 private:
  std::vector<TensorType> outputs_;
};

template <class T>
Difference difference_of(const T* a, const T* b, int64_t count) {
  Difference difference;
  double furthest = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<double>(a[i]);
    const auto y = static_cast<double>(b[i]);
    if (std::isfinite(x) && std::isfinite(y)) {
      const double error = std::abs(x - y);
      difference.error_squared += error * error;
      difference.reference_squared += y * y;
      if (error > furthest && difference.non_finite == 0) {
        furthest = error;
        difference.worst = i;
      }
    } else if (x != y && !(std::isnan(x) && std::isnan(y))) {
      if (difference.non_finite++ == 0) difference.worst = i;
    }
  }
  return difference;
}

}  // namespace

HostDevice::HostDevice(DeviceInfo info, std::vector<std::unique_ptr<Provider>> providers,
                       InParallel in_parallel)
    : info_(std::move(info)), providers_(std::move(providers)) {
  add_plugin_providers(providers_, info_.kind, [=, this](std::unique_ptr<const PluginKernel> kernel) {
    return std::make_shared<HostPluginCall>(std::move(kernel), std::max(info_.processors, 1), in_parallel);
  });
  providers_.push_back(make_generic_provider());
}

std::shared_ptr<std::byte> HostDevice::allocate(size_t bytes) {
  const bool huge = bytes >= huge_page;
  std::shared_ptr<std::byte> memory = allocate_aligned(std::max<size_t>(bytes, 1), huge ? huge_page : 256);
  // Weights and arenas are swept whole on every run, which small pages would pay for in TLB misses.
  if (huge) madvise(memory.get(), bytes, MADV_HUGEPAGE);
  return memory;
}

void HostDevice::upload(void* to, std::span<const std::byte> from) { copy(to, from.data(), from.size()); }

void HostDevice::download(std::span<std::byte> to, const void* from) { copy(to.data(), from, to.size()); }

void HostDevice::copy(void* to, const void* from, size_t bytes) {
  std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
}

void HostDevice::fill(void* to, std::byte value, size_t bytes) {
  // The first touch of a large arena is much of what a new shape costs.
  constexpr size_t part = 8 * huge_page;
  parallel_for((bytes + part - 1) / part, info_.processors, [&](size_t i) {
    std::fill_n(static_cast<std::byte*>(to) + i * part, std::min(part, bytes - i * part), value);
  });
}

Difference HostDevice::compare(const void* a, const void* b, DType type, int64_t count) {
  // A faulty kernel may leave any byte in a boolean.
  return with_type(type == DType::boolean ? DType::u8 : type, [&]<class T>(T) {
    return difference_of(static_cast<const T*>(a), static_cast<const T*>(b), count);
  });
}

std::unique_ptr<Replay> HostDevice::record(std::vector<Launch> launches) {
  return std::make_unique<HostReplay>(std::move(launches));
}

void HostDevice::queue(std::span<const Launch> launches, Stream /*stream*/) {
  for (const Launch& launch : launches) static_cast<const HostKernel&>(*launch.kernel).run(launch.arguments);
}

std::shared_ptr<const Kernel> HostDevice::nan_spreader(const std::vector<TensorType>& outputs) {
  return std::make_shared<NanSpreader>(outputs);
}

Device::Hasher HostDevice::hasher_of(std::vector<std::span<const std::byte>> ranges) {
  constexpr size_t piece_bytes = size_t{1} << 20;
  size_t bytes = 0;
  for (const std::span<const std::byte> range : ranges) bytes += range.size();
  // A thread takes as long to start as one piece takes to hash.
  const int threads = static_cast<int>(std::clamp<size_t>(bytes / (4 * piece_bytes), 1, available_threads()));
  return [threads, pieces = in_pieces(ranges, piece_bytes)](Stream /*stream*/) {
    std::vector<Hash> hashes(pieces.size());
    parallel_for(pieces.size(), threads, [&](size_t i) { hashes[i] = hash_of(pieces[i]); });
    return hash_of(std::as_bytes(std::span(hashes)));
  };
}

}  // namespace ridgeline
