#pragma once

#include <mutex>
#include <nlohmann/json_fwd.hpp>

#include "tuner/link.h"

namespace ridgeline {

/// A user's own metric, which the program that started the tuner computes at the other end of a socket.
///
/// For each sample it gets the line {"outputs": [{"name", "type", "shape"}, ...]}, the bytes of every output
/// and then those of every reference. It answers with the line {"loss": X} or {"error": TEXT}. A sample is
/// sent only once all of it is here, so a worker that dies cannot leave half of one in the stream.
class CustomMetric {
 public:
  /// A descriptor that is no stream socket is a UserError.
  CustomMetric(int descriptor, std::function<bool()> interrupted);

  /// Infinite for NaN. Any other answer than a loss is a UserError, now and in each later call. What `tick`
  /// throws waits for the answer, unless the user has interrupted. Threads take turns.
  double loss(const nlohmann::json& outputs, std::string_view bytes, const std::function<void()>& tick);

 private:
  SocketLink link_;
  std::function<bool()> interrupted_;
  std::mutex mutex_;
  std::string failure_;
};

}  // namespace ridgeline
