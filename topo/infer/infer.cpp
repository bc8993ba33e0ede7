#include "topo/infer/infer.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/infer/assemble.h"
#include "topo/infer/compute.h"
#include "topo/infer/findings.h"

namespace railyard {
namespace {

bool is_on_fabric(const inference::Host& host) {
  return std::ranges::any_of(host.ports, &inference::HostPort::on_fabric);
}

[[noreturn]] void refuse_without_nodes(const inference::Census& census, const InferInput& input) {
  if (!census.unnamed.empty()) {
    throw InputError(fmt::format(
        "found no compute node: {} adapter ports do not name their hosts; give node inventories "
        "(--inventory) or a list of GUIDs and names (--names)",
        census.unnamed.size()));
  }
  if (!input.nodes.empty()) {
    throw InputError(fmt::format(
        "found no compute node: none of the {} given nodes is on this fabric; check their names, "
        "or give node inventories (--inventory)",
        input.nodes.size()));
  }
  throw InputError(
      "found no compute node: no host is cabled to a switch, or IgnoreNodes in railyard.conf "
      "leaves none; scan from a host on the compute fabric");
}

inference::Findings find_faults(inference::Survey& survey, const RailMap* previous) {
  inference::Findings findings;
  const inference::IdSet inactive = report_inactive_subnets(survey, findings);
  report_missing_links(survey, inactive, findings);
  report_slow_links(survey, findings);
  report_miscabling(survey, findings);
  report_uplinks(survey, inactive, previous, findings);
  return findings;
}

}  // namespace

RailMap infer_map(const Cabling& fabric, const InferInput& input) {
  using namespace inference;
  Survey survey{.wiring = trace_wiring(fabric, input)};
  Census census = take_census(fabric, survey.wiring, input);
  if (std::ranges::none_of(census.hosts, is_on_fabric)) refuse_without_nodes(census, input);
  if (census.hosts.size() > kMaxNodes) {
    throw InputError(fmt::format("the fabric has more than {} hosts", kMaxNodes));
  }
  survey.hosts = std::move(census.hosts);
  survey.unnamed = std::move(census.unnamed);
  survey.absent = std::move(census.absent);

  keep_compute_ports(survey.hosts, survey.wiring, input.settings);
  if (survey.hosts.empty()) {
    throw InputError("found no compute port; check ComputeHcas and IgnoreHcas in railyard.conf");
  }
  survey.rails = keep_compute_nodes(survey.hosts, survey.wiring, !input.nodes.empty());
  find_groups(survey);
  assign_rails(survey, input.settings);
  arrange_groups(survey, input.previous);

  Findings findings = find_faults(survey, input.previous);
  RailMap map = assemble_map(survey, input);
  map.findings.insert(map.findings.begin(), findings.begin(), findings.end());
  for (Finding& finding : map.findings) finding.message = printable(finding.message);
  return map;
}

}  // namespace railyard
