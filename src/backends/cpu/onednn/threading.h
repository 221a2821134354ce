#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <memory>

// oneDNN runs on our own threads (see team.h).

namespace ridgeline::cpu {

/// Sets for how many threads oneDNN plans the primitives that the calling thread makes.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

  /// That of the innermost scope.
  static int threads();

 private:
  int before_;
};

/// For the primitives of the calling thread's ThreadScope. Any thread may run them on it.
std::shared_ptr<dnnl_stream> make_stream();

}  // namespace ridgeline::cpu
