#include "topo/health/probe_report.h"

#include <algorithm>
#include <set>

namespace railyard {
namespace {

template <typename Predicate>
void add_nodes_with(const ProbeReport& report, Predicate wanted, std::vector<std::string>& nodes) {
  std::set<std::string> seen(nodes.begin(), nodes.end());
  for (const PortReport& port : report.ports) {
    if (wanted(port) && seen.insert(port.node).second) nodes.push_back(port.node);
  }
}

}  // namespace

bool passed(const ProbeReport& report) {
  return report.problem.empty() && report.uplinks.empty() &&
         std::ranges::all_of(report.ports, [](const PortReport& port) {
           return port.verdict == Verdict::Ok || port.doubt == Doubt::NoPartner;
         });
}

bool failed_a_test(const PortReport& port) {
  return port.verdict == Verdict::Slow || port.verdict == Verdict::Dead ||
         port.doubt >= Doubt::EitherEnd;
}

std::vector<std::string> bad_nodes(const ProbeReport& report) {
  std::vector<std::string> nodes;
  const auto bad = [](const PortReport& port) { return is_bad(port.verdict); };
  add_nodes_with(report, bad, nodes);
  return nodes;
}

std::vector<std::string> suspect_nodes(const ProbeReport& report) {
  std::vector<std::string> nodes = bad_nodes(report);
  add_nodes_with(report, failed_a_test, nodes);
  return nodes;
}

}  // namespace railyard
