#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/device_info.h"
#include "base/hash.h"
#include "tactics/provider.h"

namespace ridgeline {

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  Arguments arguments;
  /// Launches on one stream run in the order listed. A device without streams runs all in that order.
  int stream = 0;
  /// Earlier launches on other streams that must finish first, by index.
  std::vector<size_t> after;
};

/// A caller's CUDA stream. Other devices have none, and have finished whatever they are asked to queue.
using Stream = void*;

/// Launches that are ready to repeat: on a GPU, one CUDA graph. Running neither allocates nor compiles.
class Replay {
 public:
  virtual ~Replay() = default;

  /// Runs the launches `times` times over, waits for them, and returns the milliseconds that each time took.
  /// A kernel shorter than a few microseconds is timed truly only if it is listed many times in one Replay.
  virtual double run(int times = 1) = 0;
  /// Queues one run, and does not wait.
  virtual void queue(Stream /*stream*/) { run(); }
  /// Runs the launches in order, and returns the milliseconds that each took among the others. A device that
  /// cannot tell runs nothing, and returns none.
  virtual std::vector<double> time_each() { return {}; }
};

/// A place in a stream's work, which outlives the stream. On a device without streams it is always reached.
class Event {
 public:
  virtual ~Event() = default;

  /// Moves it to the end of what `stream` has been given so far.
  virtual void record(Stream /*stream*/) {}
  /// Makes what `stream` is given next wait for it. The host does not wait.
  virtual void precede(Stream /*stream*/) {}
  virtual bool is_reached() { return true; }
  virtual void wait() {}
};

/// How two runs of elements differ. Where both are NaN, or the same infinity, they agree.
struct Difference {
  /// The sum of (a - b)^2 and of b^2, over the places where both are finite.
  double error_squared = 0;
  double reference_squared = 0;
  /// The other places where they disagree.
  int64_t non_finite = 0;
  /// The place where they are furthest apart, any counted in `non_finite` first.
  int64_t worst = 0;
};

/// One back end, opened on one device. It outlives all that it makes. Several threads may use it at once, but
/// for `compare`, and each Replay serves one at a time. No call changes the calling thread's current GPU.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  /// The index of the GPU that its memory lies on, or -1 for the host.
  virtual int gpu() const { return -1; }
  /// The heuristic takes the first candidate of the first that offers one. Neighbours that predict their
  /// times count as one provider. The last takes every problem but a plugin's operator.
  virtual std::span<const std::unique_ptr<Provider>> providers() const = 0;

  /// On a 256-byte boundary. Throws std::bad_alloc if the device is full.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes) = 0;
  /// Memory that both kernels and the host can address. It is slow for a GPU.
  virtual std::shared_ptr<std::byte> allocate_shared(size_t bytes) { return allocate(bytes); }
  // These have finished when they return.
  virtual void upload(void* to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const void* from) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void fill(void* to, std::byte value, size_t bytes) = 0;
  virtual Difference compare(const void* a, const void* b, DType type, int64_t count) = 0;

  /// The kernels must be this device's. Preparing may run the launches once.
  virtual std::unique_ptr<Replay> record(std::vector<Launch> launches) = 0;
  /// The same for kernels that have been recorded before. It runs nothing.
  virtual std::unique_ptr<Replay> record_again(std::vector<Launch> launches) {
    return record(std::move(launches));
  }
  /// A kernel that, if its `fault` is set, clears that and fills its outputs with NaN. They are dense floats.
  virtual std::shared_ptr<const Kernel> nan_spreader(const std::vector<TensorType>& outputs) = 0;

  /// These queue work, in order, and do not wait. A copy may have either end on the host.
  virtual void queue(std::span<const Launch> launches, Stream stream) = 0;
  virtual void queue_copy(void* to, const void* from, size_t bytes, Stream /*stream*/) {
    copy(to, from, bytes);
  }
  virtual void wait(Stream /*stream*/) {}
  /// The milliseconds that the device takes over what `work` queues on the stream that it is given.
  virtual double elapsed_ms(const std::function<void(Stream)>& work) {
    const auto start = std::chrono::steady_clock::now();
    work(nullptr);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  /// For every stream of the process.
  virtual void wait_for_all() {}
  virtual std::unique_ptr<Event> make_event() { return std::make_unique<Event>(); }

  /// Identifies the caller's CUDA graph into which `stream` is being captured, or is 0.
  virtual uint64_t capture_of(Stream /*stream*/) { return 0; }
  /// Keeps `owner` for as long as that graph can run.
  virtual void keep_for_capture(Stream /*stream*/, const std::shared_ptr<void>& /*owner*/) {}

  /// Gives a function that hashes `ranges` of this device's memory, as they are after the work of a stream.
  using Hasher = std::function<Hash(Stream)>;
  virtual Hasher hasher_of(std::vector<std::span<const std::byte>> ranges) = 0;
};

/// The same bytes, in ranges of at most `most`.
inline std::vector<std::span<const std::byte>> in_pieces(
    const std::vector<std::span<const std::byte>>& ranges, size_t most) {
  std::vector<std::span<const std::byte>> pieces;
  for (const std::span<const std::byte> range : ranges) {
    for (size_t first = 0; first < range.size(); first += most)
      pieces.push_back(range.subspan(first, std::min(most, range.size() - first)));
  }
  return pieces;
}

struct DeviceOptions {
  /// Which GPU.
  int index = 0;
  /// For CPU kernels. 0 means every processor available.
  int threads = 0;
};

/// The back end of kind K is the module libridgeline_K.so, beside this library, which exports
/// `ridgeline_open_device` with this type. The caller owns the result. It throws UserError if the device is
/// not there.
using OpenDevice = Device*(const DeviceOptions& options);

}  // namespace ridgeline
