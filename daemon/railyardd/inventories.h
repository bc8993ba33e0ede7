// The nodes' inventories: fetched through Slurm, and kept in StateDir/inventory.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "daemon/railyardd/records.h"
#include "topo/base/file.h"
#include "topo/config/config.h"
#include "topo/model/inventory.h"
#include "topo/slurm/client.h"

namespace railyard {

/// The stored inventories, each read again only when its file has changed.
class InventoryStore {
 public:
  /// A bad file is reported and left out. A missing folder is an empty one.
  const std::vector<Inventory>& refresh(const std::string& folder, TroubleLog& log);
  std::size_t size() const { return inventories_.size(); }

 private:
  std::map<std::string, FileStamp> stamps_;
  std::vector<Inventory> inventories_;
  std::vector<std::string> skipped_;
};

/// Runs `railyard inventory --json` on the nodes with srun --no-allocate.
class InventoryCollector {
 public:
  /// Asks the responding nodes whose inventory is missing, older than InventoryInterval or older
  /// than their slurmd, for a few minutes at most. A node that fails keeps its old inventory, and
  /// is asked less and less often. For those `on_roce`, LldpInterval holds too. A node with a fault
  /// of NVLink among `stored` is asked every few minutes. The oldest come first. Returns how many
  /// failed.
  std::size_t collect(const Config& config, std::span<const SlurmNode> nodes,
                      std::span<const Inventory> stored,
                      const std::unordered_set<std::string>& on_roce, std::int64_t now);

  /// Lets the nodes that failed, and those on RoCE, be asked again at once.
  void forgive() {
    attempts_.clear();
    refresh_roce_ = true;
  }

 private:
  struct Attempt {
    std::int64_t not_before = 0;
    std::uint32_t failures = 0;
  };

  std::map<std::string, Attempt> attempts_;
  bool refresh_roce_ = false;
};

/// The inventories in the output of srun --label, by node. Leaves out output that is cut short,
/// that names a node which was not asked, or that names the same node as another task's.
std::map<std::string, Inventory> parse_labeled_inventories(std::string_view output,
                                                           std::span<const std::string> asked);

}  // namespace railyard
