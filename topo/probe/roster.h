// Every port of the run, which all tasks number alike.
#pragma once

#include <json/value.h>

#include <span>
#include <string>
#include <vector>

#include "topo/health/probe_report.h"
#include "topo/probe/port_choice.h"

namespace railyard {

/// What a task tells the others about its node.
Json::Value introduction(const std::string& node, const std::string& group,
                         std::span<const ChosenPort> ports);

struct RosterEntry {
  int rank = 0;
  /// Its position among its task's chosen ports.
  std::uint32_t position = 0;
  /// Before any test.
  PortReport report;
  std::string network;
  bool guessed = false;
  /// As in ProbePort.
  bool unbound = false;
  /// Nothing says that a path leads to its partners, so silence proves nothing.
  bool may_be_apart = false;
};

class ProbeRoster {
 public:
  /// `introductions` are by rank, and of several tasks on a node only the first counts. In a job, a
  /// port's rail is the named one, and a port without is not tested. Where none is named, it is the
  /// port's network, else its position on its node. With `local` the ports of each network form a
  /// rail, and those alone on theirs form one more.
  ProbeRoster(std::span<const Json::Value> introductions, bool local);

  /// These two are parallel.
  const std::vector<RosterEntry>& entries() const { return entries_; }
  const std::vector<ProbePort>& ports() const { return ports_; }

  /// `with_host` are those of a second run with no GPU memory, which tells whether the ports that
  /// failed have a bad cable or a bad path to their GPU.
  ProbeReport report(std::span<const Measurement> measurements, const SlowRule& rule,
                     std::span<const Measurement> with_host = {}) const;

 private:
  std::vector<RosterEntry> entries_;
  std::vector<ProbePort> ports_;
  std::vector<std::string> rails_;
  std::vector<std::string> groups_;
};

}  // namespace railyard
