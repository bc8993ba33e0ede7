#include "topo/base/size_limits.h"
#include "topo/config/config_keys.h"

namespace railyard {

std::vector<ConfigKey> config_keys(ProbeSettings& settings) {
  return {
      count_key("ProbeMinNodes", settings.min_nodes, 0, kMaxNodes),
      choice_key("ProbeAction", settings.action, {"warn", "requeue"}),
      count_key("ProbeMaxRequeues", settings.max_requeues, 0, 100),
      seconds_key("ProbeDeadline", settings.deadline_seconds, 1),
      number_key("ProbePeerShare", settings.slow.peer_share, 0, 1),
      number_key("ProbeLinkShare", settings.slow.link_share, 0, 1),
      text_key("ProbeProgram", settings.program),
      flag_key("Retest", settings.retest),
      seconds_key("RetestInterval", settings.retest_seconds),
      count_key("RetestMaxDrained", settings.max_drained, 0, kMaxNodes),
  };
}

}  // namespace railyard
