#include "topo/config/config_keys.h"

namespace railyard {

std::vector<ConfigKey> config_keys(DaemonSettings& settings) {
  const auto limit_key = [&settings](std::string_view name, ErrorCounter counter) {
    return count_key(name, settings.errors.limits[index_of(counter)], 0, 1'000'000);
  };
  return {
      seconds_key("ScanInterval", settings.scan_interval_seconds, 1),
      seconds_key("ScanTimeout", settings.scan_timeout_seconds, 1),
      count_key("ScanPackets", settings.scan_packets, 1, 64),
      path_key("MKeyFile", settings.m_key_file),
      path_key("NamesFile", settings.names_file),
      number_key("HoldBackPercent", settings.hold_back.percent, 0, 100),
      count_key("ConfirmScans", settings.hold_back.confirm_scans, 1, 1000),
      count_key("FlapLimit", settings.flaps.limit, 0, 1000),
      seconds_key("FlapWindow", settings.flaps.window_seconds, 1),
      count_key("CounterRate", settings.counter_rate, 0, 100'000),
      seconds_key("ErrorWindow", settings.errors.window_seconds, 1),
      limit_key("SymbolErrorLimit", ErrorCounter::SymbolErrors),
      limit_key("LinkRecoveryLimit", ErrorCounter::LinkRecoveries),
      limit_key("LinkDownLimit", ErrorCounter::LinkDowns),
      limit_key("ReceiveErrorLimit", ErrorCounter::ReceiveErrors),
      limit_key("TransmitDiscardLimit", ErrorCounter::TransmitDiscards),
      limit_key("LinkIntegrityLimit", ErrorCounter::LinkIntegrityErrors),
      limit_key("BufferOverrunLimit", ErrorCounter::BufferOverruns),
      flag_key("CollectInventories", settings.collect_inventories),
      seconds_key("InventoryInterval", settings.inventory_interval_seconds, 60),
      text_key("InventoryProgram", settings.inventory_program),
      flag_key("PrologIsSafe", settings.prolog_is_safe),
      path_key("MetricsFile", settings.metrics_file),
  };
}

}  // namespace railyard
