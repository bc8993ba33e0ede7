#include "topo/sweep/roce_round.h"

#include <algorithm>

#include "topo/base/file.h"
#include "topo/health/cable_history.h"
#include "topo/infer/affinity.h"
#include "topo/model/inventory_queries.h"
#include "topo/model/map_queries.h"

namespace railyard {

const std::vector<LldpTable>& LldpTableStore::refresh(const std::string& folder) {
  decltype(stamps_) stamps;
  if (!folder.empty()) {
    for (const std::string& path : files_in(folder, ".json")) stamps.emplace(path, stamp_of(path));
  }
  if (stamps != stamps_) {
    tables_ = stamps.empty() ? std::vector<LldpTable>{} : load_lldp_tables(folder);
    stamps_ = std::move(stamps);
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
