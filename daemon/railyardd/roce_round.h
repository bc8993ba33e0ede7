// A sweep's view of the RoCE fabrics. It needs no port: the nodes' inventories tell of their links.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "daemon/railyardd/records.h"
#include "topo/base/file.h"
#include "topo/health/cable_history.h"
#include "topo/infer/settings.h"
#include "topo/model/rail_map.h"
#include "topo/source/lldp/table.h"

namespace railyard {

/// The switches' saved tables. A file is read again only when it has changed.
class LldpTableStore {
 public:
  /// None for an empty `folder`. A file or folder that cannot be used is logged, and its last good
  /// content stays, so that it never holds up the news from the nodes.
  const std::vector<LldpTable>& refresh(const std::string& folder, TroubleLog& log);

 private:
  struct File {
    FileStamp stamp;
    std::string problem;
  };

  void read_again(const std::string& path, File& file);

  /// By path.
  std::map<std::string, File> files_;
  /// By owner in natural order.
  std::vector<LldpTable> tables_;
};

/// The nodes whose inventories must be fresh, since they are or could be mapped on RoCE. A site
/// whose map has only InfiniBand is spared asking again and again for an lldpd that it lacks.
std::unordered_set<std::string> nodes_on_roce(std::span<const Inventory> inventories,
                                              const RailMap* map, const InferSettings& settings);

/// Takes the counts in the inventories as readings at the nodes' ends of the fabric's Ethernet
/// cables. A count that has been taken before adds nothing.
void record_roce_counters(const Cabling& fabric, std::span<const Inventory> inventories,
                          CableHistories& histories, std::int64_t now,
                          const ErrorSettings& settings);

}  // namespace railyard
