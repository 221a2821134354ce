#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "builder/builder.h"

namespace ridgeline {

/// Compiles kernels on spare processors for the routes that are likely to be planned next, while the builder
/// checks and times others. It never uses the device, and changes no plan.
class Forerunner {
 public:
  struct Expected {
    Route route;
    Findings findings;
  };

  /// It refers to `builder`. It stays idle where it would compete with what is timed: if the device is the
  /// host, or the host has few processors.
  explicit Forerunner(const Builder& builder);

  /// Replaces the routes that it goes through, in order. Of one that measures tactics it compiles the
  /// candidates too.
  void expect(std::vector<Expected> routes);
  /// Waits until it has been through them.
  void finish();

 private:
  void serve(const std::stop_token& stop);
  bool is_expected(const Route& route);
  void compile(const Expected& expected, const std::stop_token& stop);

  const Builder& builder_;
  const int threads_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  /// The first may be in hand.
  std::vector<Expected> waiting_;
  std::vector<Route> done_;
  std::jthread thread_;
};

}  // namespace ridgeline
