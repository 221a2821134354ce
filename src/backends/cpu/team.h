#pragma once

// The threads that run CPU kernels, oneDNN's among them.
//
// A layer takes microseconds, so threads that sleep between layers are slow to start. But threads that spin
// at a barrier collapse on a busy machine, where each layer waits a whole time slice for whichever thread has
// no core. So there is no barrier. A part belongs to a thread only once it has started on it, and any thread
// that is done takes the parts that are left. Idle helpers offer their cores to other work while they wait.

namespace ridgeline::cpu {

/// A borrowed function of a part's index. It must not throw.
class Parts {
 public:
  template <class Body>
  explicit Parts(const Body& body)
      : body_(&body),
        call_([](const void* erased, int part) { (*static_cast<const Body*>(erased))(part); }) {}

  void operator()(int part) const { call_(body_, part); }

 private:
  const void* body_;
  void (*call_)(const void*, int);
};

/// Runs parts 0 to `count` - 1 on up to as many threads, the caller among them, and waits for them. One part
/// must never wait for another, since they may run in turn. Each calling thread has helpers of its own, and a
/// forked child starts new ones.
void run_parts(int count, Parts parts);

/// Whether the calling thread is running a part. If it calls `run_parts`, it runs all of them itself.
bool in_a_part();

}  // namespace ridgeline::cpu
