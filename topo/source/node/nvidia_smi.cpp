#include "topo/source/node/nvidia_smi.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include "topo/base/cells.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/lines.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/source/node/xml.h"

namespace railyard {
namespace {

/// Without persistence mode it takes about a second for each GPU, and a sick driver hangs it.
constexpr std::chrono::seconds kSmiDeadline{15};
constexpr std::size_t kMaxSmiBytes = 64U << 20;
constexpr std::size_t kLongestDetail = 200;

struct HealthSign {
  std::string_view element;
  std::string_view value;
  NvlinkState state;
};

constexpr HealthSign kHealthSigns[] = {
    {"route_unhealthy", "true", NvlinkState::Unhealthy},
    {"bandwidth", "degraded", NvlinkState::Degraded},
    {"route_recovery_in_progress", "true", NvlinkState::Degraded},
    {"access_timeout_recovery", "true", NvlinkState::Degraded},
    {"summary", "unhealthy", NvlinkState::Unhealthy},
    {"summary", "limited capacity", NvlinkState::Degraded},
};

/// In small letters, without a remark such as "[Deprecated; see field Cliques]". Empty where the
/// driver has nothing to say.
std::string reported_value(std::string_view text) {
  text = trim(text);
  if (text.starts_with('[')) text.remove_prefix(1);
  std::string value = to_lower(trim(text.substr(0, text.find_first_of("[]"))));
  return value == "n/a" || value == "not supported" ? "" : value;
}

std::string value_in(const XmlElement& parent, std::string_view name) {
  return reported_value(parent.child(name).text);
}

void worsen(NvlinkReport& report, NvlinkState state, std::string_view detail) {
  if (state <= report.state) return;
  report.state = state;
  report.detail = printable(detail.substr(0, kLongestDetail));
}

std::string reported_domain(const std::string& uuid, const std::string& clique) {
  return uuid.empty() ? "" : nvlink_domain_id(uuid, clique);
}

void read_fabric_health(const XmlElement& health, std::size_t gpu, NvlinkReport& report) {
  const auto note = [&](NvlinkState state, std::string_view element) {
    worsen(report, state,
           fmt::format("GPU {} has {}={}", gpu, element, health.child(element).text));
  };
  const std::string misconfigured = value_in(health, "incorrect_configuration");
  if (!misconfigured.empty() && misconfigured != "none") {
    note(NvlinkState::Unhealthy, "incorrect_configuration");
  }
  for (const HealthSign& sign : kHealthSigns) {
    if (value_in(health, sign.element) == sign.value) note(sign.state, sign.element);
  }
}

/// Adds the GPU's domain to `domains`, once it has registered.
void read_gpu_fabric(const XmlElement& fabric, std::size_t gpu, NvlinkReport& report,
                     std::set<std::string>& domains) {
  const std::string state = value_in(fabric, "state");
  const std::string status = value_in(fabric, "status");
  if (state == "not started" || state == "in progress") {
    worsen(report, NvlinkState::Unregistered, fmt::format("GPU {} has state={}", gpu, state));
  } else if (state.empty()) {
    domains.emplace();
  } else if (state != "completed") {
    throw InputError(fmt::format("the fabric's state is '{:.80}'", printable(state)));
  } else if (!status.empty() && status != "success") {
    worsen(report, NvlinkState::Unregistered, fmt::format("GPU {} has status={}", gpu, status));
  } else {
    domains.insert(reported_domain(value_in(fabric, "clusterUuid"), value_in(fabric, "cliqueId")));
    read_fabric_health(fabric.child("health"), gpu, report);
  }
}

/// `domains` are those of a node's GPUs, with an empty one for a GPU in none.
void settle_domain(const std::set<std::string>& domains, NvlinkReport& report) {
  if (domains.size() > 1) {
    std::vector<std::string> words(domains.begin(), domains.end());
    if (words.front().empty()) words.front() = "no domain";
    worsen(report, NvlinkState::Split, fmt::format("they report {}", fmt::join(words, " and ")));
  }
  if (report.state < NvlinkState::Unregistered) report.domain = *domains.begin();
}

NvlinkReport unknown_because(std::string_view cause) {
  return {.detail = printable(cause.substr(0, 2 * kLongestDetail))};
}

/// NODE, CLUSTER_UUID and CLIQUE_ID.
using ListEntry = std::array<std::string, 3>;

/// Where a table has those three.
struct ListColumns {
  char delimiter = ' ';
  std::array<std::size_t, 3> positions{};
};

std::optional<ListColumns> columns_in_heading(std::string_view line) {
  for (const char delimiter : kCellDelimiters) {
    std::string_view rest = line;
    const std::vector<std::string> cells = take_cells(rest, delimiter);
    const auto find = [&](std::initializer_list<std::string_view> words) -> std::size_t {
      return std::ranges::find_if(cells,
                                  [&](const std::string& cell) {
                                    return std::ranges::any_of(words, [&](auto word) {
                                      return heading_key(cell).find(word) != std::string::npos;
                                    });
                                  }) -
             cells.begin();
    };
    const std::array positions{find({"node", "host", "name"}), find({"uuid"}), find({"clique"})};
    if (std::set{positions[0], positions[1], positions[2], cells.size()}.size() == 4) {
      return ListColumns{delimiter, positions};
    }
  }
  return std::nullopt;
}

std::optional<ListEntry> entry_by_columns(std::string_view line, const ListColumns& columns) {
  const std::vector<std::string> cells = take_cells(line, columns.delimiter);
  const auto [node, uuid, clique] = columns.positions;
  if (std::ranges::max(columns.positions) >= cells.size() || cells[node].empty()) return {};
  return ListEntry{cells[node], cells[uuid], cells[clique]};
}

/// The nodes are all that comes before the UUID, since a host list may have commas.
std::optional<ListEntry> entry_by_shape(std::string_view line) {
  constexpr std::string_view kBetween = " \t,;|\"':";
  const std::vector<std::string_view> words = split(line, kBetween);
  const auto uuid = std::find_if(words.rbegin(), words.rend(), [](std::string_view word) {
    return word.size() > 30 && std::ranges::count(word, '-') > 2;
  });
  const bool has_none = words.size() > 2 && reported_value(words[words.size() - 2]).empty();
  if (uuid == words.rend() && !has_none) return std::nullopt;
  const std::size_t at = uuid == words.rend() ? words.size() - 2 : words.rend() - uuid - 1;
  if (at == 0 || at + 1 == words.size()) throw InputError("expected NODE CLUSTER_UUID CLIQUE_ID");
  return ListEntry{std::string(words[0].begin(), words[at - 1].end()), std::string(words[at]),
                   std::string(words[at + 1])};
}

}  // namespace

NvlinkReport parse_nvidia_smi(std::string_view text, const std::string& origin) {
  const XmlElement log = parse_xml(text, origin);
  if (log.name != "nvidia_smi_log") {
    throw InputError(origin + ": not the output of nvidia-smi -q -x");
  }
  NvlinkReport report{.state = NvlinkState::Sound};
  std::set<std::string> domains;
  std::size_t gpus = 0;
  for (const XmlElement& gpu : log.children) {
    if (gpu.name != "gpu") continue;
    try {
      read_gpu_fabric(gpu.child("fabric"), gpus++, report, domains);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", gpu.child("fabric").place, error.what()));
    }
    const std::string chassis = value_in(gpu.child("platformInfo"), "chassis_serial_number");
    if (report.chassis.empty()) report.chassis = printable(chassis.substr(0, kLongestDetail));
  }
  if (gpus == 0) throw InputError(origin + ": it lists no GPU");
  settle_domain(domains, report);
  return report;
}

NvlinkReport load_nvidia_smi(const std::string& path) try {
  return parse_nvidia_smi(read_typed_file(path, kMaxSmiBytes), file_label(path));
} catch (const InputError& error) {
  return unknown_because(error.what());
}

NvlinkReport ask_nvidia_smi(const std::string& root, const Inventory& inventory) try {
  const std::string saved = root + "/nvidia-smi.xml";
  if (root != "/" && access(saved.c_str(), F_OK) == 0) return load_nvidia_smi(saved);
  Launch launch{.argv = {"nvidia-smi", "-q", "-x"}};
  for (char** entry = environ; *entry != nullptr; ++entry) launch.environment.emplace_back(*entry);
  const ProcessResult smi = run_process(std::move(launch), kSmiDeadline, SIGTERM);
  if (smi.timed_out) {
    return unknown_because(fmt::format("nvidia-smi did not answer in {} s", kSmiDeadline.count()));
  }
  if (smi.status == 0) return parse_nvidia_smi(smi.output, "nvidia-smi");
  const bool has_gpus = std::ranges::count(inventory.gpus, GpuVendor::Nvidia, &Gpu::vendor) > 0;
  if (smi.status == 127 && (!has_gpus || root != "/")) return {};
  std::string_view said = trim(smi.errors.empty() ? smi.output : smi.errors);
  return unknown_because(
      fmt::format("nvidia-smi failed with status {}: {}", smi.status, take_line(said)));
} catch (const InputError& error) {
  return unknown_because(error.what());
}

std::vector<NamedNvlinkReport> parse_domain_list(std::string_view text, const std::string& origin) {
  std::map<std::string, std::set<std::string>> domains;
  std::optional<ListColumns> columns;
  NameBudget budget;
  for_each_line(text, origin, [&](std::string_view line) {
    line = trim(line.substr(0, line.find('#')));
    if (line.empty() || line.starts_with("```") || is_table_rule(line)) return;
    // A heading, or the command that made the list.
    if (to_lower(line).find("uuid") != std::string::npos) {
      if (!columns) columns = columns_in_heading(line);
      return;
    }
    std::optional<ListEntry> entry =
        columns ? entry_by_columns(line, *columns) : entry_by_shape(line);
    const bool is_title = domains.empty() && !columns;
    if (!entry && (is_title || heading_key(line).empty())) return;
    if (!entry) throw InputError("expected NODE CLUSTER_UUID CLIQUE_ID");
    auto& [hosts, uuid, clique] = *entry;
    // As a spreadsheet may write a whole number.
    if (clique.ends_with(".0")) clique.resize(clique.size() - 2);
    const std::string domain = reported_domain(reported_value(uuid), reported_value(clique));
    const std::vector<std::string> nodes = expand_hostlist(hosts);
    budget.spend(nodes.size());
    for (const std::string& node : nodes) domains[node].insert(domain);
  });
  if (domains.empty()) throw InputError(origin + ": no line has NODE CLUSTER_UUID CLIQUE_ID");
  std::vector<NamedNvlinkReport> reports;
  reports.reserve(domains.size());
  for (const auto& [node, reported] : domains) {
    NvlinkReport report{.state = NvlinkState::Sound};
    settle_domain(reported, report);
    reports.push_back({node, std::move(report)});
  }
  return reports;
}

}  // namespace railyard
