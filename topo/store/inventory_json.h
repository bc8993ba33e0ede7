// The output of `railyard inventory --json`, which is also the stored StateDir/inventory/NODE.json.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "topo/infer/affinity.h"
#include "topo/model/inventory.h"
#include "topo/store/codec.h"

namespace railyard {

void visit_fields(RecordOf<TrafficCount> auto& count, auto& visitor) {
  visitor.field("at_ms", count.at_ms);
  visitor.field("sent", count.sent);
  visitor.field("received", count.received);
  visitor.sparse("waits", count.waits, std::nullopt);
}

/// Also shows the pairing over the likely compute ports and its findings, which readers ignore.
/// `more` are further findings.
std::string inventory_to_json(const Inventory& inventory, const InferSettings& settings = {},
                              std::span<const Finding> more = {});

/// Throws InputError that names `origin` and the bad field, or says that the version is newer.
Inventory parse_inventory(std::string_view text, const std::string& origin);

/// FOLDER/NODE.json. Throws InputError when the node's name is not fit for a file name.
std::string inventory_path(const std::string& folder, const Inventory& inventory);

/// Replaces that file atomically, and creates the folder. Throws std::system_error when the write
/// fails.
void save_inventory(const std::string& folder, const Inventory& inventory);

/// One with no node name takes its file's. Throws InputError.
Inventory load_inventory(const std::string& path);

/// Every *.json of `folder`, by node name in natural order. Throws InputError when the folder
/// cannot be read. So does a bad file, unless `skipped` is given: it then receives the message, and
/// the other files still load.
std::vector<Inventory> load_inventories(const std::string& folder,
                                        std::vector<std::string>* skipped = nullptr);

}  // namespace railyard
