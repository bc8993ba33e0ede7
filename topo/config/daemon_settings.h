#pragma once

#include <cstdint>
#include <string>

#include "topo/health/link_settings.h"

namespace railyard {

/// What railyard.conf says about railyardd. docs/daemon.md explains each.
struct DaemonSettings {
  std::int64_t scan_interval_seconds = 60;
  std::int64_t scan_timeout_seconds = 300;
  std::uint32_t scan_packets = 2;
  /// Holds the M_Key, which railyard.conf must not: every user can read that.
  std::string m_key_file;
  std::string names_file;
  /// Queries a second. 0 reads no counters.
  std::uint32_t counter_rate = 2000;
  bool collect_inventories = true;
  std::int64_t inventory_interval_seconds = 86400;
  /// Takes the place of that for nodes on RoCE, whose inventories tell the state of their links.
  std::int64_t lldp_interval_seconds = 300;
  /// A folder of switches' saved LLDP tables, or empty.
  std::string lldp_dir;
  /// The railyard program on the nodes.
  std::string inventory_program = "railyard";
  /// The site vouches that its Prolog may run for railyardd's steps, or skips them.
  bool prolog_is_safe = false;
  /// Empty means StateDir/railyard.prom.
  std::string metrics_file;
  HoldBackSettings hold_back;
  FlapSettings flaps;
  ErrorSettings errors;
};

}  // namespace railyard
