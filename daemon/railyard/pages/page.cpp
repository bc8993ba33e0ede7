#include "daemon/railyard/pages/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "page_text.h"
#include "report_text.h"
#include "topo/base/bits.h"
#include "topo/base/strings.h"
#include "topo/json/json_stream.h"

namespace railyard {
namespace {

// Text from the fabric enters the page only through here, as a JSON string that cannot end its
// script element, and the script only ever sets it as text.
std::string page_string(std::string_view text) {
  std::string json;
  append_json_string(json, printable(text));
  return json;
}

template <typename Items, typename Write>
std::string page_list(const Items& items, const Write& write) {
  std::string json = "[";
  for (const auto& item : items) json.append(json.size() > 1 ? "," : "").append(write(item));
  return json + "]";
}

template <typename Id>
std::string position_or_null(const std::optional<Id>& id) {
  return id ? std::to_string(index_of(*id)) : "null";
}

// The few HCA names, rates and health words stand once, and ports refer to them by position.
class PageWords {
 public:
  std::size_t position(const std::string& word) {
    const auto [entry, added] = positions_.try_emplace(word, words_.size());
    if (added) words_.push_back(word);
    return entry->second;
  }
  std::string json() const { return page_list(words_, page_string); }

 private:
  std::map<std::string, std::size_t> positions_;
  std::vector<std::string> words_;
};

// The script's readNode() names these columns.
std::string page_node(const RailMap& map, const Node& node, PageWords& words) {
  const std::string ports = page_list(node.ports, [&](const RailPort& port) {
    const bool miscabled = is_miscabled(map, node, port);
    const std::string state =
        miscabled && port.health == Health::Ok ? "miscabled" : to_string(port.health);
    std::string gpus;
    for_each_bit(gpus_of(node, port), [&](std::uint32_t gpu) {
      gpus += (gpus.empty() ? "" : ",") + std::to_string(gpu);
    });
    const std::size_t hca = words.position(port.hca);
    const std::size_t rate = words.position(
        port.rate.lanes != 0 ? to_string(port.rate) + (port.stale ? " (stale)" : "") : "");
    const std::string leaf_port =
        port.leaf && !map.at(*port.leaf).port_names.empty()
            ? page_string(port_word(map.at(*port.leaf).port_names, port.leaf_port))
            : std::to_string(port.leaf_port);
    return fmt::format("[{},{},{},{},{},{},{},{}]", hca, rate, words.position(state),
                       position_or_null(port.leaf), leaf_port, index_of(port.cabled_rail),
                       index_of(port.rail), words.position(gpus));
  });
  return fmt::format("[{},{},{},{},{}]\n", page_string(node.name), index_of(node.group), ports,
                     position_or_null(node.domain), words.position(to_string(node.nvlink)));
}

std::string page_group(const RailMap& map, const Group& group) {
  std::vector<std::string> entries;
  for_each_bit(rails_of(map, group), [&](std::uint32_t number) {
    const auto rail = static_cast<RailId>(number);
    std::size_t planes = 1;
    for (const NodeId id : group.nodes)
      planes = std::max(planes, ports_on(map.at(id), rail).size());
    for (std::size_t plane = 0; plane < planes; ++plane) {
      entries.push_back(fmt::format("[{},{},{},{}]",
                                    position_or_null(leaf_of(map, group, rail, plane)), number,
                                    plane, planes));
    }
  });
  const std::string leaves = page_list(entries, std::identity());
  return fmt::format(R"({{"name":{},"pod":{},"island":{},"leaves":{}}})", page_string(group.name),
                     group.pod, group.island, leaves);
}

std::string page_finding(const RailMap& map, const ListedFinding& listed) {
  const Finding& finding = listed.finding;
  std::optional<GroupId> group;
  for (std::size_t i = 0; i < map.groups.size() && !finding.group.empty(); ++i) {
    if (map.groups[i].name == finding.group) group = static_cast<GroupId>(i);
  }
  // A fault at a core can reach every node, so they are given as runs.
  std::vector<std::pair<std::size_t, std::size_t>> runs;
  for (const NodeId id : listed.reached) {
    if (runs.empty() || runs.back().second != index_of(id))
      runs.emplace_back(index_of(id), index_of(id));
    ++runs.back().second;
  }
  const auto bounds = [](const auto& run) { return fmt::format("[{},{}]", run.first, run.second); };
  const auto ends = [&](const LostCable& cable) {
    return page_string(cable_text(map, finding, cable));
  };
  return fmt::format(
      R"({{"id":"{}","kind":"{}","severity":"{}","message":{},"node":{},"switch":{},"group":{},)"
      R"("switches":{},"runs":{},"cables":{},"causes":{},)"
      R"("nodeCount":{},"firstSeen":{},"silenced":{}}})",
      listed.id, to_string(finding.kind), to_string(facts_of(finding.kind).severity),
      page_string(finding.message), page_string(finding.node), page_string(finding.switch_name),
      position_or_null(group), page_list(listed.switches, page_string), page_list(runs, bounds),
      page_list(finding.cables, ends), page_list(listed.causes, page_string), listed.nodes.size(),
      listed.first_seen, page_string(listed.silence ? listed.silence->remark.reason : ""));
}

std::string page_job(const MappedJob& mapped) {
  const SlurmJob& job = mapped.job;
  const std::vector<NodeId>& nodes = mapped.placement.nodes;
  const auto number = [](NodeId id) { return std::to_string(index_of(id)); };
  return fmt::format(
      R"({{"title":{},"summary":{},"nodes":{},"rails":[{}]}})",
      page_string(job.id == 0 ? job.name
                              : fmt::format("Job {}: {}", job.id, job.fields.get("JobName"))),
      page_string(nodes.empty() ? "It has no node in this map." : cost_summary(mapped)),
      page_list(nodes, number), fmt::join(mapped.rails, ","));
}

// In the order of the map's nodes and switches.
std::string page_load(const RailMap& map, const FabricLoad& load) {
  if (load.nodes.empty() && load.switches.empty()) return "null";
  const auto rails = [&](const Node& node) -> std::string {
    if (!load.nodes.contains(node.name)) return "[]";
    return page_list(load.nodes.at(node.name), [](std::optional<std::uint32_t> percent) {
      return percent ? std::to_string(*percent) : "null";
    });
  };
  const auto uplinks = [&](const Switch& device) {
    const auto found = load.switches.find(device.name);
    return found == load.switches.end() ? "null" : std::to_string(found->second);
  };
  return fmt::format(R"({{"at":{},"nodes":{},"switches":{}}})", load.measured_at,
                     page_list(map.nodes, rails), page_list(map.switches, uplinks));
}

std::string page_data(const RailMap& map, std::span<const ListedFinding> findings,
                      std::span<const MappedJob> jobs, const FabricLoad& load) {
  const auto name = [](const auto& item) { return page_string(item.name); };
  const auto finding = [&map](const ListedFinding& item) { return page_finding(map, item); };
  const auto device = [](const Switch& item) {
    return fmt::format("[{},{}]", page_string(item.name), item.tier);
  };
  const auto cause = [](const CommonCause& item) {
    return fmt::format("[{},{}]", page_string(item.switch_name), page_string(item.sentence()));
  };
  PageWords words;
  const std::string nodes =
      page_list(map.nodes, [&](const Node& node) { return page_node(map, node, words); });
  return fmt::format(
      R"({{"summary":{},"scannedAt":{},"rails":{},"switches":{},"groups":{},"domains":{},)"
      R"("findings":{},"causes":{},"jobs":{},"load":{},"words":{},"nodes":{}}})",
      page_string(summary_of(map)), map.scanned_at, page_list(map.rails, name),
      page_list(map.switches, device),
      page_list(map.groups, [&](const Group& group) { return page_group(map, group); }),
      page_list(map.domains, name), page_list(findings, finding),
      page_list(causes_of(findings), cause), page_list(jobs, page_job), page_load(map, load),
      words.json(), nodes);
}

std::string with_page_data(std::string page, std::string_view json) {
  constexpr std::string_view kDataTag = R"(<script id="data" type="application/json">)";
  return page.insert(page.find(kDataTag) + kDataTag.size(), json);
}

}  // namespace

std::string to_html(const RailMap& map, std::span<const ListedFinding> findings,
                    std::span<const MappedJob> jobs, const FabricLoad& load) {
  return with_page_data(kPageText, page_data(map, findings, jobs, load));
}

std::string report_page(std::string_view json) {
  std::string data;
  // In JSON a '<' stands only inside a string, where this keeps it from ending the script element.
  for (const char c : json) data += c == '<' ? "\\u003c" : std::string(1, c);
  return with_page_data(kReportText, data);
}

}  // namespace railyard
