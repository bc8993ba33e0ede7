// What a sweep learns besides the scan: inventories, LLDP tables, listings and counters.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "daemon/railyardd/service.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/config/config.h"
#include "topo/history/traffic_meter.h"
#include "topo/model/cabling.h"
#include "topo/model/inventory.h"
#include "topo/slurm/client.h"
#include "topo/source/ib/scan.h"
#include "topo/source/lldp/table.h"
#include "topo/store/inventory_json.h"

namespace railyard {

/// The JSON files of a folder, each read again only when it has changed. `kOwner` is the node or
/// switch that a file describes.
template <typename Content, std::string Content::*kOwner, Content (*kLoad)(const std::string&)>
class FolderCache {
 public:
  /// One for each owner, in natural order; none for an empty `folder`. A file or folder that cannot
  /// be used is logged, and its last good content stays, so that it holds up no other news.
  const std::vector<Content>& refresh(const std::string& folder) try {
    const auto paths = folder.empty() ? std::vector<std::string>{} : files_in(folder, ".json");
    std::map<std::string, File> known;
    for (Content& content : std::exchange(contents_, {})) {
      const FileStamp stamp = stamps_.at(content.*kOwner);
      known.emplace(stamp.path, File{stamp, std::move(content)});
    }
    stamps_.clear();
    for (const std::string& path : paths) {
      const FileStamp stamp = stamp_of(path);
      try {
        if (!known.contains(path) || known[path].stamp != stamp) known[path] = {stamp, kLoad(path)};
      } catch (const InputError& error) {
        log_trouble(Severity::Warning, std::string("passing over ") + error.what());
      }
      if (known.contains(path)) add(std::move(known[path]));
    }
    std::ranges::sort(contents_, natural_less, kOwner);
    return contents_;
  } catch (const InputError& error) {
    log_trouble(Severity::Warning,
                std::string(error.what()) + "; what was read there before stays");
    return contents_;
  }

  std::size_t size() const { return contents_.size(); }

 private:
  struct File {
    FileStamp stamp;
    Content content;
  };

  void add(File file) {
    const auto [first, is_new] = stamps_.emplace(file.content.*kOwner, file.stamp);
    if (is_new) return contents_.push_back(std::move(file.content));
    log_trouble(Severity::Warning, file.stamp.path + ": " + first->second.path +
                                       " also describes " + first->first +
                                       "; remove one of the two");
  }

  std::vector<Content> contents_;
  /// By owner: the file as it was when its content was read.
  std::map<std::string, FileStamp> stamps_;
};

using InventoryStore = FolderCache<Inventory, &Inventory::node, load_inventory>;
using LldpTableStore = FolderCache<LldpTable, &LldpTable::owner, load_lldp_table>;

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

/// The inventories that a step's tasks printed, by node. Leaves out output that is cut short, that
/// names a node which was not asked, or that names the same node as another task's.
std::map<std::string, Inventory> parse_task_inventories(const TaskOutputs& outputs,
                                                        std::span<const std::string> asked);

/// What the site's FabricProgram prints. Throws std::runtime_error that names it if other users can
/// change it, or if it fails, overruns the deadline or stops in the middle of a line.
Listing run_fabric_program(const std::string& program, std::chrono::seconds deadline);

/// The nodes whose inventories must be fresh, since no scan reads their links: those of a listed
/// map, and those that are or could be mapped on RoCE. A site whose map has only InfiniBand is
/// spared asking again and again for an lldpd that it lacks.
std::unordered_set<std::string> nodes_on_roce(std::span<const Inventory> inventories,
                                              const RailMap* map, const InferSettings& settings);

/// Takes the counts in the inventories as readings at the nodes' ends of the cables that no scan
/// reads. A count that has been taken before adds nothing.
void record_inventory_counters(std::span<const WatchedPort> ports,
                               std::span<const Inventory> inventories, std::int64_t now,
                               const ErrorSettings& settings, MeteredPorts& metered);

/// Reads the counters of those `ports` that are in the scan's subnets, in a round that may span
/// many sweeps. It goes on from position `next`, which it advances, for at most `budget` and one
/// round. `metered` gets the traffic at each cable's lower end. Returns how many ports answered.
std::size_t continue_counter_round(const Scan& scan, const RailMap& map,
                                   std::span<const WatchedPort> ports, std::size_t& next,
                                   const DaemonSettings& settings, std::chrono::milliseconds budget,
                                   MeteredPorts& metered);

}  // namespace railyard
