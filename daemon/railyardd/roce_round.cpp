#include "daemon/railyardd/roce_round.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/health/cable_history.h"
#include "topo/infer/affinity.h"
#include "topo/model/inventory.h"
#include "topo/model/map_queries.h"

namespace railyard {

void LldpTableStore::read_again(const std::string& path, File& file) {
  file.problem.clear();
  try {
    LldpTable table = load_lldp_table(path);
    const auto old = std::ranges::find(tables_, path, &LldpTable::origin);
    if (old != tables_.end()) {
      *old = std::move(table);
      return;
    }
    const auto place =
        std::ranges::upper_bound(tables_, table.owner, natural_less, &LldpTable::owner);
    tables_.insert(place, std::move(table));
  } catch (const InputError& error) {
    file.problem = error.what();
  }
}

const std::vector<LldpTable>& LldpTableStore::refresh(const std::string& folder, TroubleLog& log) {
  std::vector<std::string> paths;
  try {
    if (!folder.empty()) paths = files_in(folder, ".json");
  } catch (const InputError& error) {
    log.report(Severity::Warning, fmt::format("{}; the last LLDP tables stay", error.what()));
    return tables_;
  }
  const auto is_gone = [&](const std::string& path) {
    return !std::ranges::binary_search(paths, path);
  };
  std::erase_if(files_, [&](const auto& entry) { return is_gone(entry.first); });
  std::erase_if(tables_, [&](const LldpTable& table) { return is_gone(table.origin); });
  for (const std::string& path : paths) {
    File& file = files_[path];
    const FileStamp stamp = stamp_of(path);
    if (std::exchange(file.stamp, stamp) != stamp) read_again(path, file);
    if (!file.problem.empty()) log.report(Severity::Warning, "passing over " + file.problem);
  }
  return tables_;
}

std::unordered_set<std::string> nodes_on_roce(std::span<const Inventory> inventories,
                                              const RailMap* map, const InferSettings& settings) {
  std::unordered_set<std::string> nodes;
  if (map != nullptr) {
    for (const Node& node : map->nodes) {
      if (fabric_of(*map, node).ethernet) nodes.insert(node.name);
    }
  }
  const bool expects_lldpd = map == nullptr || !nodes.empty();
  for (const Inventory& inventory : inventories) {
    if (nodes.contains(inventory.node) || !has_ethernet_links(inventory)) continue;
    if (map == nullptr || ((expects_lldpd || inventory.lldp_problem.empty()) &&
                           computes_on_ethernet(inventory, settings))) {
      nodes.insert(inventory.node);
    }
  }
  return nodes;
}

void record_roce_counters(const Cabling& fabric, std::span<const Inventory> inventories,
                          CableHistories& histories, std::int64_t now,
                          const ErrorSettings& settings) {
  std::map<std::pair<Guid, std::uint16_t>, const EthernetLink*> links;
  for (const Inventory& inventory : inventories) {
    for (const RoceCable& cable : roce_cables(inventory)) {
      links.emplace(std::pair(cable.guid(), cable.number), cable.link);
    }
  }
  for (const Device& device : fabric.devices) {
    if (!device.ethernet || device.kind != DeviceKind::Adapter) continue;
    for (const Port& port : device.ports) {
      const auto link = links.find({port.guid, port.number});
      const Cable cable = cable_at(fabric, device, port);
      const auto history = histories.find(cable);
      if (link == links.end() || history == histories.end()) continue;
      CounterReading reading{.wide = true};
      reading.counts[index_of(ErrorCounter::ReceiveErrors)] = link->second->crc_errors.value_or(0);
      reading.counts[index_of(ErrorCounter::LinkDowns)] = link->second->link_downs.value_or(0);
      record_reading(history->second.trends[cable[1].device == device.guid], reading, now,
                     settings);
    }
  }
}

}  // namespace railyard
