#pragma once

#include "compiler/call.h"
#include "compiler/tune.h"
#include "tuner/tuner.h"

namespace ridgeline::compiler {

/// The tuner's clock and its voice. It logs a line for each trial. It refers to its arguments.
class TuneProgress : public TunerHost {
 public:
  TuneProgress(Call& call, const TuneHooks& hooks) : call_(call), hooks_(hooks) {}

  double seconds() const override { return call_.seconds(); }
  bool interrupted() const override { return has_enough_ || call_.is_stopped(); }
  void working(std::string_view subject, std::string_view activity) override {
    call_.working(subject, activity);
  }
  void finished(const Standings& standings, const Trial& trial, bool leads) override;
  void passed_over(const std::string& route, int64_t same_as) override;

 private:
  Call& call_;
  const TuneHooks& hooks_;
  bool has_enough_ = false;
};

}  // namespace ridgeline::compiler
