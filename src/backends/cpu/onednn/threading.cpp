#include "backends/cpu/onednn/threading.h"

#include <oneapi/dnnl/dnnl_threadpool.h>

#include <algorithm>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

#include "backends/cpu/onednn/library.h"
#include "backends/cpu/team.h"

namespace ridgeline::cpu {
namespace {

class TeamPool final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit TeamPool(int threads) : threads_(threads) {}

  int get_num_threads() const override { return threads_; }
  bool get_in_parallel() const override { return in_a_part(); }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& body) override {
    const int parts = std::min(count, threads_);
    run_parts(parts, Parts([&](int part) {
                for (int i = part; i < count; i += parts) body(i, count);
              }));
  }

 private:
  int threads_;
};

}  // namespace

ThreadScope::ThreadScope(int threads) : before_(ThreadScope::threads()) {
  dnnl_threadpool_interop_set_max_concurrency(threads);
}

ThreadScope::~ThreadScope() { dnnl_threadpool_interop_set_max_concurrency(before_); }

int ThreadScope::threads() {
  int count = 1;
  dnnl_threadpool_interop_get_max_concurrency(&count);
  return count;
}

std::shared_ptr<dnnl_stream> make_stream() {
  const auto pool = std::make_shared<TeamPool>(ThreadScope::threads());
  dnnl_stream_t stream = nullptr;
  check(dnnl_threadpool_interop_stream_create(&stream, engine(), pool.get()), "make a stream");
  return {stream, [pool](dnnl_stream_t made) { dnnl_stream_destroy(made); }};
}

}  // namespace ridgeline::cpu
