#include "topo/report/page.h"

#include <fmt/format.h>

#include <map>

#include "page_text.h"
#include "topo/base/bits.h"
#include "topo/base/strings.h"
#include "topo/json/json_stream.h"
#include "topo/model/map_queries.h"
#include "topo/model/words.h"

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
        port.leaf && map.at(*port.leaf).ethernet
            ? page_string(port_word(map.at(*port.leaf).port_names, port.leaf_port))
            : std::to_string(port.leaf_port);
    return fmt::format("[{},{},{},{},{},{},{},{}]", hca, rate, words.position(state),
                       position_or_null(port.leaf), leaf_port, index_of(port.cabled_rail),
                       index_of(port.rail), words.position(gpus));
  });
  return fmt::format("[{},{},{}]\n", page_string(node.name), index_of(node.group), ports);
}

std::string page_group(const RailMap& map, const Group& group) {
  std::vector<std::uint32_t> rails;
  for_each_bit(rails_of(map, group), [&](std::uint32_t rail) { rails.push_back(rail); });
  const std::string leaves = page_list(rails, [&](std::uint32_t rail) {
    return fmt::format("[{},{}]", position_or_null(leaf_of(map, group, static_cast<RailId>(rail))),
                       rail);
  });
  return fmt::format(R"({{"name":{},"pod":{},"island":{},"leaves":{}}})", page_string(group.name),
                     group.pod, group.island, leaves);
}

std::string page_finding(const RailMap& map, const Finding& finding) {
  std::optional<GroupId> group;
  for (std::size_t i = 0; i < map.groups.size() && !finding.group.empty(); ++i) {
    if (map.groups[i].name == finding.group) group = static_cast<GroupId>(i);
  }
  return fmt::format(R"({{"kind":{},"message":{},"node":{},"switch":{},"group":{}}})",
                     page_string(to_string(finding.kind)), page_string(finding.message),
                     page_string(finding.node), page_string(finding.switch_name),
                     position_or_null(group));
}

std::string page_job(const DrawnJob& job) {
  const auto number = [](NodeId id) { return std::to_string(index_of(id)); };
  return fmt::format(R"({{"title":{},"summary":{},"nodes":{},"rails":[{}]}})",
                     page_string(job.title), page_string(job.summary), page_list(job.nodes, number),
                     fmt::join(job.rails, ","));
}

std::string page_data(const RailMap& map, std::span<const DrawnJob> jobs) {
  const auto name = [](const auto& item) { return page_string(item.name); };
  const auto finding = [&map](const Finding& item) { return page_finding(map, item); };
  PageWords words;
  const std::string nodes =
      page_list(map.nodes, [&](const Node& node) { return page_node(map, node, words); });
  return fmt::format(
      R"({{"summary":{},"scannedAt":{},"rails":{},"switches":{},"groups":{},)"
      R"("findings":{},"jobs":{},"words":{},"nodes":{}}})",
      page_string(summary_of(map)), map.scanned_at, page_list(map.rails, name),
      page_list(map.switches, name),
      page_list(map.groups, [&](const Group& group) { return page_group(map, group); }),
      page_list(map.findings, finding), page_list(jobs, page_job), words.json(), nodes);
}

}  // namespace

std::string to_html(const RailMap& map, std::span<const DrawnJob> jobs) {
  constexpr std::string_view kDataTag = R"(<script id="data" type="application/json">)";
  std::string page = kPageText;
  page.insert(page.find(kDataTag) + kDataTag.size(), page_data(map, jobs));
  return page;
}

}  // namespace railyard
