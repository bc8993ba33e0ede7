#include "topo/source/lldp/table.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "topo/base/error.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/model/inventory.h"

namespace railyard {
namespace {

constexpr std::chrono::seconds kLldpdDeadline{30};
constexpr int kNotStarted = 127;

// No message names the node or its socket, so that nodes with the same problem share a finding.
LldpTable table_from_lldpd(const std::string& socket) {
  Launch launch{{"lldpcli", "-f", "json0", "show", "neighbors"}};
  if (!socket.empty()) launch.argv.insert(launch.argv.begin() + 1, {"-u", socket});
  const ProcessResult answer = run_process(std::move(launch), kLldpdDeadline, SIGTERM);
  if (answer.status == kNotStarted) {
    throw InputError(
        fmt::format("lldpcli cannot be run ({}); install lldpd, and ask as root", answer.errors));
  }
  if (answer.timed_out || answer.status != 0) throw InputError("lldpd does not answer; start it");
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return parse_lldp_table(answer.output, "lldpcli's answer", host.data());
}

}  // namespace

void add_neighbors(Inventory& inventory, const LldpTable& table) {
  for (Hca& hca : inventory.hcas) {
    for (HcaPort& port : hca.ports) {
      for (EthernetLink& link : port.links) {
        const auto entry = std::ranges::find(table.entries, link.netdev, &LldpEntry::local_port);
        if (entry != table.entries.end()) link.neighbor = entry->neighbor;
      }
    }
  }
}

void ask_lldpd(Inventory& inventory, const std::string& socket) {
  if (!has_ethernet_links(inventory)) return;
  try {
    add_neighbors(inventory, table_from_lldpd(socket));
  } catch (const InputError& error) {
    inventory.lldp_problem = printable(error.what());
  }
}

}  // namespace railyard
