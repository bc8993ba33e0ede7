#include "daemon/railyardd/inventories.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <utility>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/slurm/probe_step.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

constexpr std::size_t kNodesPerStep = 256;
constexpr std::chrono::seconds kStepDeadline{120};
// No further step starts after this, so that sweeps go on while a large site is first collected.
constexpr std::chrono::seconds kCollectionBudget{30};
// Each attempt runs the site's prolog, so even a success is not repeated sooner, but on RoCE.
constexpr std::int64_t kLeastRetrySeconds = 300;

std::string inventory_path(const Config& config, const std::string& node) {
  return fmt::format("{}/{}.json", config.inventory_dir(), node);
}

bool inventory_is_due(const FileStamp& stored, const SlurmNode& node, std::int64_t stale_at) {
  return !stored.exists() || stored.modified_at < node.fields.time("SlurmdStartTime") ||
         stored.modified_at <= stale_at;
}

ProcessResult run_inventory_step(const Config& config, std::span<const std::string> nodes) {
  std::vector<std::string> srun = srun_without_job(nodes);
  srun.emplace_back("--mpi=none");
  return run_step(std::move(srun), {config.daemon.inventory_program, "inventory", "--json"},
                  kStepDeadline);
}

// A node whose driver is not loaded yet reports no HCA at all, which says nothing of its cabling.
bool would_lose_hcas(const Config& config, const Inventory& fresh) {
  if (!fresh.hcas.empty()) return false;
  const std::string path = inventory_path(config, fresh.node);
  try {
    return !parse_inventory(read_text_file(path), path).hcas.empty();
  } catch (const InputError&) {
    return false;
  }
}

// A task's own words, which bear its label, tell more than srun's.
std::string step_trouble(const ProcessResult& step) {
  if (step.timed_out) return "no answer in time";
  const std::vector<std::string_view> lines = split(step.errors, "\n");
  const auto own =
      std::ranges::find_if(lines, [](std::string_view line) { return !line.starts_with("srun:"); });
  if (own != lines.end()) return std::string(trim(*own));
  return lines.empty() ? "the output is not an inventory" : std::string(lines.front());
}

// Returns the nodes that failed.
std::vector<std::string> collect_batch(const Config& config, std::span<const std::string> nodes) {
  const ProcessResult step = run_inventory_step(config, nodes);
  const std::map<std::string, Inventory> answers = parse_labeled_inventories(step.output, nodes);
  std::vector<std::string> failed;
  std::map<std::string, std::vector<std::string>> by_cause;
  for (const std::string& node : nodes) {
    try {
      const auto answer = answers.find(node);
      if (answer == answers.end()) throw std::runtime_error(step_trouble(step));
      if (would_lose_hcas(config, answer->second)) throw std::runtime_error("no HCA is reported");
      save_inventory(config.inventory_dir(), answer->second);
    } catch (const std::exception& error) {
      failed.push_back(node);
      by_cause[error.what()].push_back(node);
    }
  }
  for (const auto& [cause, names] : by_cause) {
    log_line(Severity::Warning,
             fmt::format("cannot collect the inventory of {}, so any old one stays: {:.300}",
                         compress_hostlist(names), cause));
  }
  if (failed.size() < nodes.size()) {
    log_line(Severity::Info, fmt::format("collected {} inventories", nodes.size() - failed.size()));
  }
  return failed;
}

}  // namespace

const std::vector<Inventory>& InventoryStore::refresh(const std::string& folder, TroubleLog& log) {
  decltype(stamps_) stamps;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    stamps.emplace(entry.path().filename(), stamp_of(entry.path()));
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    log.report(Severity::Warning, fmt::format("{}: {}", folder, error.message()));
    return inventories_;
  }
  if (stamps != stamps_) {
    // On RoCE some files are new in most sweeps.
    std::map<std::string, Inventory*> unchanged;
    for (Inventory& inventory : inventories_) {
      const auto now = stamps.find(inventory.node + ".json");
      if (now == stamps.end() || !skipped_.empty() || now->second != stamps_[now->first]) continue;
      unchanged.emplace(now->second.path, &inventory);
    }
    const auto at_hand = [&](const std::string& path) {
      const auto found = unchanged.find(path);
      return found == unchanged.end() ? std::nullopt : std::optional(std::move(*found->second));
    };
    skipped_.clear();
    inventories_ =
        stamps.empty() ? std::vector<Inventory>{} : load_inventories(folder, &skipped_, at_hand);
    stamps_ = std::move(stamps);
  }
  for (const std::string& line : skipped_) log.report(Severity::Warning, line);
  return inventories_;
}

std::size_t InventoryCollector::collect(const Config& config, std::span<const SlurmNode> nodes,
                                        std::span<const Inventory> stored,
                                        const std::unordered_set<std::string>& on_roce,
                                        std::int64_t now) {
  const std::int64_t longest = config.daemon.inventory_interval_seconds;
  const std::int64_t for_roce = std::exchange(refresh_roce_, false)
                                    ? 0
                                    : std::min(longest, config.daemon.lldp_interval_seconds);
  std::unordered_set<std::string_view> sick;
  for (const Inventory& each : stored) {
    if (each.nvlink.state > NvlinkState::Sound) sick.insert(each.node);
  }
  std::multimap<std::int64_t, std::string> by_age;
  for (const SlurmNode& node : nodes) {
    const Attempt& last = attempts_[node.name];
    const bool roce = on_roce.contains(node.name);
    if (!node.responding || (last.not_before > now && (last.failures > 0 || !roce))) continue;
    std::int64_t interval = roce ? for_roce : longest;
    if (sick.contains(node.name)) interval = std::min(interval, kLeastRetrySeconds);
    const FileStamp file = stamp_of(inventory_path(config, node.name));
    if (inventory_is_due(file, node, now - interval)) by_age.emplace(file.modified_at, node.name);
  }
  std::vector<std::string> due;
  due.reserve(by_age.size());
  for (auto& entry : by_age) due.push_back(std::move(entry.second));
  const auto end = std::chrono::steady_clock::now() + kCollectionBudget;
  std::size_t failures = 0;
  for (std::span<const std::string> rest = due;
       !rest.empty() && std::chrono::steady_clock::now() < end;) {
    const auto batch = rest.first(std::min(rest.size(), kNodesPerStep));
    rest = rest.subspan(batch.size());
    const std::vector<std::string> failed = collect_batch(config, batch);
    failures += failed.size();
    for (const std::string& node : batch) {
      Attempt& attempt = attempts_[node];
      const bool has_failed = std::ranges::find(failed, node) != failed.end();
      const std::int64_t pause = kLeastRetrySeconds << (has_failed ? attempt.failures : 0);
      attempt = {now + std::min(pause, longest),
                 has_failed ? std::min(attempt.failures + 1, 16U) : 0};
    }
  }
  return failures;
}

std::map<std::string, Inventory> parse_labeled_inventories(std::string_view output,
                                                           std::span<const std::string> asked) {
  std::map<std::string, Inventory> inventories;
  std::vector<std::string> claimed_twice;
  for (const auto& [task, text] : json_by_task(output)) {
    try {
      const Inventory inventory = parse_inventory(text, "srun");
      if (std::ranges::find(asked, inventory.node) == asked.end()) continue;
      if (!inventories.emplace(inventory.node, inventory).second) {
        claimed_twice.push_back(inventory.node);
      }
    } catch (const InputError&) {
      // The caller reports each node that is left without an inventory.
      continue;
    }
  }
  for (const std::string& node : claimed_twice) inventories.erase(node);
  return inventories;
}

}  // namespace railyard
