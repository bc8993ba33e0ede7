// How the probe's tasks tell each other their addresses and results.
#pragma once

#include <json/value.h>

#include <string>

namespace railyard {

/// Slurm's PMI-2, or with `alone` a job of one task that needs no Slurm. Methods throw
/// std::runtime_error, and block for as long as a task is missing.
class Exchange {
 public:
  explicit Exchange(bool alone);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Returns once every task has shared its value. A topic may be used again after a barrier.
  void share(const std::string& topic, const Json::Value& value);
  /// What `rank` gave to the latest `share`.
  Json::Value read(int rank) const;
  void barrier() const;

 private:
  bool alone_;
  int rank_ = 0;
  int size_ = 1;
  std::string topic_;
  Json::Value own_;
};

}  // namespace railyard
