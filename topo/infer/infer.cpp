#include "topo/infer/infer.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/infer/classify.h"
#include "topo/infer/domains.h"
#include "topo/infer/findings.h"
#include "topo/infer/previous.h"
#include "topo/infer/survey.h"

namespace railyard {
namespace {

void find_faults(inference::Survey& survey, const RailMap* previous,
                 inference::Findings& findings) {
  const inference::IdSet inactive = report_inactive_subnets(survey, findings);
  report_missing_links(survey, inactive, findings);
  report_silent_neighbors(survey, findings);
  report_slow_links(survey, findings);
  report_miscabling(survey, findings);
  report_uplinks(survey, inactive, previous, findings);
}

/// The hosts that have compute ports.
inference::Survey find_compute_ports(const Cabling& fabric, const InferInput& input,
                                     inference::Findings& findings) {
  inference::Survey survey{.wiring = inference::trace_wiring(fabric, input)};
  inference::FoundHosts found = identify_hosts(fabric, survey.wiring, input);
  survey.hosts = std::move(found.hosts);
  survey.unnamed = std::move(found.unnamed);
  classify_ports(survey, input, findings);
  if (survey.hosts.size() > kMaxNodes) {
    throw InputError(fmt::format("the fabric has more than {} hosts", kMaxNodes));
  }
  return survey;
}

RailMap infer_from(const Cabling& fabric, const InferInput& input,
                   std::vector<std::string>* other_switches) {
  inference::Findings findings;
  inference::Survey survey = find_compute_ports(fabric, input, findings);
  if (other_switches != nullptr) *other_switches = survey.other_switches;
  find_planes(survey.hosts, survey.wiring);
  classify_hosts(survey, measure_widths(survey.hosts, survey.wiring));
  settle_ethernet_widths(survey.hosts, input.settings);
  find_groups(survey);
  assign_rails(survey, input.settings);
  merge_cohorts(survey);
  arrange_groups(survey, input.previous);
  find_faults(survey, input.previous, findings);
  return assemble_map(survey, input, std::move(findings));
}

}  // namespace

bool has_compute_ports(const Cabling& fabric, const InferInput& input) {
  inference::Findings unused;
  try {
    return !fabric.devices.empty() && !find_compute_ports(fabric, input, unused).hosts.empty();
  } catch (const InputError&) {
    return false;
  }
}

RailMap infer_map(const Cabling& fabric, const InferInput& input,
                  std::vector<std::string>* other_switches) {
  std::unordered_set<Guid> unseen;
  if (input.previous != nullptr) unseen = unseen_switches(*input.previous, fabric);
  RailMap map = unseen.empty() ? infer_from(fabric, input, other_switches)
                               : infer_from(inference::with_unseen(fabric, input, unseen), input,
                                            other_switches);
  if (!unseen.empty()) inference::mark_unseen(map, input, unseen);
  inference::assign_domains(input, map);
  for (Finding& finding : map.findings) finding.message = printable(finding.message);
  return map;
}

}  // namespace railyard
