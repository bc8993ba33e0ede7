#include "topo/infer/infer.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/size_limits.h"
#include "topo/base/strings.h"
#include "topo/infer/classify.h"
#include "topo/infer/domains.h"
#include "topo/infer/findings.h"
#include "topo/infer/previous.h"
#include "topo/infer/survey.h"

namespace railyard {
namespace {

bool is_on_fabric(const inference::Host& host) {
  return std::ranges::any_of(host.ports, &inference::HostPort::on_fabric);
}

[[noreturn]] void refuse_without_nodes(const inference::FoundHosts& found,
                                       const InferInput& input) {
  if (!found.unnamed.empty()) {
    throw InputError(fmt::format(
        "found no compute node: {} adapter ports do not name their hosts; give node inventories "
        "(--inventory) or a list of GUIDs and names (--names)",
        found.unnamed.size()));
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

void find_faults(inference::Survey& survey, const RailMap* previous,
                 inference::Findings& findings) {
  const inference::IdSet inactive = report_inactive_subnets(survey, findings);
  report_missing_links(survey, inactive, findings);
  report_silent_neighbors(survey, findings);
  report_slow_links(survey, findings);
  report_miscabling(survey, findings);
  report_uplinks(survey, inactive, previous, findings);
}

/// Runs a step that may remove hosts, and notes those that it does.
template <typename Step>
void note_left_out(std::vector<inference::Host>& hosts, const char* reason,
                   std::vector<LeftOut>& left_out, const Step& step) {
  std::vector<std::string> names;
  names.reserve(hosts.size());
  for (const inference::Host& host : hosts) names.push_back(host.name);
  step();
  auto kept = hosts.begin();
  std::vector<std::string> gone;
  for (std::string& name : names) {
    if (kept != hosts.end() && kept->name == name) {
      ++kept;
    } else {
      gone.push_back(std::move(name));
    }
  }
  if (!gone.empty()) left_out.push_back({reason, compress_hostlist(gone)});
}

RailMap infer_from(const Cabling& fabric, const InferInput& input) {
  using namespace inference;
  Survey survey{.wiring = trace_wiring(fabric, input)};
  FoundHosts found = identify_hosts(fabric, survey.wiring, input);
  if (std::ranges::none_of(found.hosts, is_on_fabric)) refuse_without_nodes(found, input);
  if (found.hosts.size() > kMaxNodes) {
    throw InputError(fmt::format("the fabric has more than {} hosts", kMaxNodes));
  }
  survey.hosts = std::move(found.hosts);
  survey.unnamed = std::move(found.unnamed);
  survey.absent = std::move(found.absent);

  Findings findings;
  std::vector<LeftOut> left_out;
  if (!found.unheard.empty()) {
    left_out.push_back({"LLDP shows no compute port of theirs", compress_hostlist(found.unheard)});
  }
  note_left_out(survey.hosts, "they have no port on a compute fabric", left_out,
                [&] { keep_compute_ports(survey.hosts, survey.wiring, input.settings, findings); });
  if (survey.hosts.empty()) {
    throw InputError("found no compute port; check ComputeHcas and IgnoreHcas in railyard.conf");
  }
  find_planes(survey.hosts, survey.wiring);
  note_left_out(
      survey.hosts,
      "they look like servers, and neither Slurm nor an inventory says that they are nodes",
      left_out, [&] {
        keep_compute_nodes(survey.hosts, survey.wiring,
                           measure_widths(survey.hosts, survey.wiring));
      });
  settle_ethernet_widths(survey.hosts, input.settings);
  find_groups(survey);
  assign_rails(survey, input.settings);
  merge_cohorts(survey);
  arrange_groups(survey, input.previous);
  find_faults(survey, input.previous, findings);

  RailMap map = assemble_map(survey, input, std::move(findings));
  map.left_out = std::move(left_out);
  return map;
}

}  // namespace

RailMap infer_map(const Cabling& fabric, const InferInput& input) {
  std::unordered_set<Guid> unseen;
  if (input.previous != nullptr) unseen = unseen_switches(*input.previous, fabric);
  RailMap map = unseen.empty() ? infer_from(fabric, input)
                               : infer_from(inference::with_unseen(fabric, input, unseen), input);
  if (!unseen.empty()) inference::mark_unseen(map, input, unseen);
  inference::assign_domains(input, map);
  for (Finding& finding : map.findings) finding.message = printable(finding.message);
  return map;
}

}  // namespace railyard
