// The probe's report for people.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "daemon/probe/probe.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/base/table.h"

namespace railyard {
namespace {

std::string figure(double value) {
  if (value == 0) return "-";
  return fmt::format("{:.{}f}", value, value < 1 ? 3 : value < 100 ? 1 : 0);
}

std::string device_name(const PortReport& port) {
  return port.hca_port == 1 ? port.hca : fmt::format("{}:{}", port.hca, port.hca_port);
}

TextRows port_rows(const ProbeReport& report) {
  TextRows rows = {{"NODE", "HCA", "RAIL", "VERDICT", "GB/S", "LATENCY_US"}};
  for (const PortReport& port : report.ports) {
    rows.push_back({port.node, port.hca.empty() ? "-" : device_name(port),
                    port.rail.empty() ? "-" : port.rail, std::string(to_string(port.verdict)),
                    figure(port.gbps), figure(port.latency_us)});
  }
  return rows;
}

// Empty when the ports do not fit a grid.
TextRows node_rows(const ProbeReport& report) {
  std::set<std::string> unique;
  for (const PortReport& port : report.ports) unique.insert(port.rail);
  unique.erase("");
  if (unique.empty()) return {};
  std::vector<std::string> header(unique.begin(), unique.end());
  std::ranges::stable_sort(header, natural_less);
  header.insert(header.begin(), "NODE");
  TextRows rows = {header};
  for (const PortReport& port : report.ports) {
    if (rows.size() == 1 || rows.back()[0] != port.node) {
      rows.emplace_back(header.size(), "-")[0] = port.node;
    }
    if (port.rail.empty()) continue;
    std::string& cell =
        rows.back()[std::find(header.begin() + 1, header.end(), port.rail) - header.begin()];
    if (cell != "-") return {};
    cell = to_string(port.verdict);
    if (port.gbps > 0) cell += fmt::format(" {} Gb/s", figure(port.gbps));
  }
  return rows.size() > 2 ? rows : TextRows{};
}

std::vector<std::string> port_lines(const ProbeReport& report) {
  std::map<std::tuple<Verdict, std::string, std::string>, std::vector<std::string>> alike;
  for (const PortReport& port : report.ports) {
    if (port.note.empty()) continue;
    const bool measured = port.verdict == Verdict::Slow;
    const std::string note =
        measured ? fmt::format("{} ({} Gb/s)", port.note, figure(port.gbps)) : port.note;
    alike[{port.verdict, device_name(port), note}].push_back(port.node);
  }
  std::vector<std::string> lines;
  for (const auto& [kind, nodes] : alike) {
    const auto& [verdict, hca, note] = kind;
    lines.push_back(fmt::format("{}{}{} is {}: {}", compress_hostlist(nodes),
                                hca.empty() ? "" : " ", hca, to_string(verdict), note));
  }
  return lines;
}

std::vector<std::string> memory_lines(const ProbeReport& report) {
  using Names = std::set<std::string>;
  std::map<std::pair<Memory, std::string>, std::map<std::string, Names>> hcas_by_node;
  for (const PortReport& port : report.ports) {
    if (port.memory == Memory::Unknown) continue;
    hcas_by_node[{port.memory, port.why_no_gpu}][port.node].insert(device_name(port));
  }
  std::vector<std::string> lines;
  for (const auto& [kind, nodes] : hcas_by_node) {
    const auto& [memory, why] = kind;
    const std::string what = memory == Memory::Host     ? "host memory, since " + why
                             : memory == Memory::DmaBuf ? "GPU memory, by dma-buf"
                                                        : "GPU memory, as peer memory";
    if (hcas_by_node.size() == 1) return {"tested with " + what};
    std::map<Names, std::vector<std::string>> alike;
    for (const auto& [node, hcas] : nodes) alike[hcas].push_back(node);
    for (auto& [hcas, names] : alike) {
      std::ranges::sort(names, natural_less);
      lines.push_back(fmt::format("{} {}: tested with {}", compress_hostlist(names),
                                  fmt::join(hcas, ","), what));
    }
  }
  return lines;
}

std::string uplink_line(const UplinkReport& uplink) {
  return fmt::format("{}: the uplinks {} {} are {}; the ports at both ends are sound", uplink.rail,
                     uplink.groups.size() == 1 ? "of" : "between",
                     fmt::join(uplink.groups, " and "), to_string(uplink.verdict));
}

std::string count_line(const ProbeReport& report) {
  std::map<Verdict, std::size_t> counts;
  for (const PortReport& port : report.ports) ++counts[port.verdict];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [verdict, count] : counts) {
    parts.push_back(fmt::format("{} {}", count, to_string(verdict)));
  }
  return fmt::format("ports: {}", fmt::join(parts, ", "));
}

}  // namespace

void say(std::string_view line) { fmt::print(stderr, "railyard-probe: {}\n", printable(line)); }

std::string probe_table(const ProbeReport& report) {
  const TextRows grid = node_rows(report);
  return render_table(grid.empty() ? port_rows(report) : grid) + '\n' + probe_summary(report);
}

std::string probe_summary(const ProbeReport& report, const std::string& prefix) {
  std::vector<std::string> lines = port_lines(report);
  for (const UplinkReport& uplink : report.uplinks) lines.push_back(uplink_line(uplink));
  std::ranges::move(memory_lines(report), std::back_inserter(lines));
  if (!report.problem.empty()) lines.push_back("inconclusive: " + report.problem);
  if (!report.ports.empty()) lines.push_back(count_line(report));
  std::string text;
  for (const std::string& line : lines) text += prefix + printable(line) + '\n';
  return text;
}

}  // namespace railyard
