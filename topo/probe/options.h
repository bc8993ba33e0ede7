#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "topo/health/settings.h"

namespace railyard {

/// The command line of railyard-probe; main.cpp explains each field.
struct ProbeOptions {
  bool local = false;
  bool json = false;
  std::string hcas;
  std::vector<std::string> ports;
  double deadline_seconds = 60;
  double stream_seconds = 0.2;
  SlowRule slow;
  double link_gbps = 0;
  std::string gid_index;
  std::string retest = "auto";
  bool before_script = false;
  std::uint32_t max_requeues = 0;
};

}  // namespace railyard
