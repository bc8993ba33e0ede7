// The probe's report for people.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "daemon/probe/probe.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/json/view.h"

namespace railyard {
namespace {

std::string figure(double value) {
  if (value == 0) return "-";
  return fmt::format("{:.{}f}", value, value < 1 ? 3 : value < 100 ? 1 : 0);
}

std::string device_name(const PortReport& port) {
  return port.hca_port == 1 ? port.hca : fmt::format("{}:{}", port.hca, port.hca_port);
}

void add_port_row(View& row, const PortReport& port) {
  row.cell("NODE", port.node);
  row.cell("HCA", port.hca.empty() ? "" : device_name(port));
  row.cell("RAIL", port.rail);
  row.cell("VERDICT", std::string(to_string(port.verdict)));
  row.cell("GB/S", figure(port.gbps));
  row.cell("LATENCY_US", figure(port.latency_us));
}

/// Nodes by rails. False, with nothing added, where the ports do not fit such a grid.
bool add_grid(View& view, const ProbeReport& report) {
  std::set<std::string, decltype(&natural_less)> rails(natural_less);
  std::vector<std::pair<std::string, std::map<std::string, std::string>>> nodes;
  for (const PortReport& port : report.ports) {
    if (nodes.empty() || nodes.back().first != port.node) nodes.push_back({port.node, {}});
    if (port.rail.empty()) continue;
    rails.insert(port.rail);
    std::string cell(to_string(port.verdict));
    if (port.gbps > 0) cell += fmt::format(" {} Gb/s", figure(port.gbps));
    if (!nodes.back().second.emplace(port.rail, cell).second) return false;
  }
  if (rails.empty() || nodes.size() < 2) return false;
  view.table(nodes, [&](View& row, auto node) {
    row.cell("NODE", node.first);
    for (const std::string& rail : rails) row.cell(rail, Sentence{node.second[rail]});
  });
  return true;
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
  View view({});
  if (!add_grid(view, report)) view.table(report.ports, add_port_row);
  return view.output() + '\n' + probe_summary(report);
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
