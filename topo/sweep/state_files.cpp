#include "topo/sweep/state_files.h"

#include <fmt/core.h>

#include <filesystem>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/file_stamp.h"
#include "topo/base/strings.h"
#include "topo/sweep/log.h"

namespace railyard {
namespace {

std::string memory_path(const Config& config) { return config.state_dir + "/railyardd.memory"; }

}  // namespace

std::string metrics_path(const Config& config) {
  const std::string& chosen = config.daemon.metrics_file;
  return chosen.empty() ? config.state_dir + "/railyard.prom" : chosen;
}

SweepHistory recall_memory(const Config& config, std::int64_t now) {
  const std::string path = memory_path(config);
  SweepHistory memory;
  try {
    if (stamp_of(path).exists()) memory = parse_memory(read_text_file(path), path);
  } catch (const InputError& error) {
    log_line(Severity::Warning, fmt::format("{}; the links' history starts afresh", error.what()));
  }
  if (memory.saved_at <= now - config.daemon.errors.window_seconds) {
    for (auto& [cable, history] : memory.cables) {
      for (CounterTrend& trend : history.trends) trend.last.reset();
    }
  }
  return memory;
}

void store_memory(const Config& config, const SweepHistory& memory) {
  write_file_atomically(memory_path(config), to_memory_text(memory));
}

std::uint64_t load_m_key(const Config& config) {
  const std::string& path = config.daemon.m_key_file;
  if (path.empty()) return 0;
  const std::optional<Guid> key = parse_guid(trim(read_typed_file(path)));
  if (!key) throw InputError(path + ": expected the M_Key alone, as up to 16 hex digits");
  return index_of(*key);
}

}  // namespace railyard
