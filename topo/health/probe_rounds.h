// Which ports the probe tests against each other, and who is to blame for the tests that fail. A
// measurement always involves two ports, so it can clear both but can blame neither by itself.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "topo/health/probe_report.h"
#include "topo/health/settings.h"

namespace railyard {

/// One port of a run. Only ports of one rail are paired, and groups that follow each other in
/// natural order are taken for neighbors.
struct ProbePort {
  /// What is known before any test. A port that has a note already is not tested.
  PortReport report;
  /// The job may not use the CPUs or the memory of its NUMA node, so its test crosses sockets.
  bool unbound = false;
  /// Nothing says that a path leads to its partners, so silence proves nothing.
  bool may_be_apart = false;
  /// Nobody named it, so it may not be meant for use.
  bool guessed = false;
  /// The InfiniBand subnet prefix or the IP network.
  std::string network;
  /// The task that has it, and its position among that task's ports.
  std::uint32_t rank = 0;
  std::uint32_t position = 0;
};

/// When the two directions differ, the later value stands for the pair. Only a comparison with its
/// peers makes a measurement Slow. Untested is a fault of the probe's own, which says nothing about
/// the ports.
enum class Delivery : std::uint8_t { Carried, Slow, Dead, Corrupt, Untested };

/// One direction between two ports, or the worse of both.
struct Measurement {
  /// Positions in the list of ports.
  std::uint32_t port = 0;
  std::uint32_t partner = 0;
  Delivery delivery = Delivery::Untested;
  double gbps = 0;
  /// Half the median time from posting a small write to its acknowledgment.
  double latency_us = 0;
  bool retest = false;
  /// Only some of its queue pairs were dead or slow.
  bool uneven = false;
};

/// Calls `run` at most nine times, whatever the size, with Untested measurements to fill in. Those
/// of one round share no port, so they can all run at once. The first rounds cover each port and
/// each boundary between neighboring groups, and the others retest what failed. Deterministic, so
/// that every node of a job works out the same rounds from the same results.
std::vector<Measurement> run_rounds(std::span<const ProbePort> ports, const SlowRule& rule,
                                    const std::function<void(std::span<Measurement>)>& run);

/// The ports in their order, and the uplinks that fail although the ports at both ends are sound.
/// `with_host` are those of a second run with no GPU memory, which tells whether the ports that
/// failed have a bad cable or a bad path to their GPU.
ProbeReport judge_ports(std::span<const ProbePort> ports, const SlowRule& rule,
                        std::span<const Measurement> measurements,
                        std::span<const Measurement> with_host = {});

}  // namespace railyard
