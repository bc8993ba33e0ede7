#include "topo/history/todo.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/model/map_queries.h"

namespace railyard {
namespace {

constexpr std::size_t kMostEndedJobs = 1000;
/// Two switches may well lose a cable to the same one by chance.
constexpr std::size_t kLeastForACause = 3;

std::set<std::string> far_ends(const Finding& finding) {
  std::set<std::string> peers;
  for (const LostCable& cable : finding.cables) {
    if (!cable.peer.empty()) peers.insert(cable.peer);
  }
  return peers;
}

// The switch that explains most goes first, and the next must explain as many of those left.
void name_causes(std::vector<Todo>& todos) {
  for (;;) {
    std::map<std::string, std::vector<Todo*>> explained;
    for (Todo& todo : todos) {
      if (!todo.cause.empty()) continue;
      for (const std::string& peer : far_ends(todo.fault.finding)) explained[peer].push_back(&todo);
    }
    const auto most = std::ranges::max_element(
        explained, {}, [](const auto& entry) { return entry.second.size(); });
    if (most == explained.end() || most->second.size() < kLeastForACause) return;
    for (Todo* todo : most->second) todo->cause = most->first;
  }
}

/// An Ethernet port without a cable shows no name, so another switch of its tier lends one.
std::string lost_port_word(const RailMap& map, const std::string& name, std::uint16_t port) {
  const auto own = std::ranges::find(map.switches, name, &Switch::name);
  if (own == map.switches.end()) return std::to_string(port);
  const auto names_it = [&](const Switch& device) {
    return device.tier == own->tier &&
           std::ranges::binary_search(device.port_names, port, {}, &PortName::number);
  };
  const auto lender = names_it(*own) ? own : std::ranges::find_if(map.switches, names_it);
  return port_word((lender == map.switches.end() ? own : lender)->port_names, port);
}

}  // namespace

void Todo::add_job(const JobRecord& job) {
  ++job_count;
  if (job.end == 0) return running_jobs.push_back(job.name());
  if (ended_jobs.size() == kMostEndedJobs) ended_jobs.pop_front();
  ended_jobs.push_back(job.name());
}

std::vector<Todo> todos_of(const RailMap& map, const FaultLog& log, const Marks& marks,
                           std::int64_t now) {
  if (map.findings.empty()) return {};
  std::map<std::string_view, std::int64_t> first_seen;
  for (const FaultRecord& fault : log) {
    if (fault.cleared_at == 0) first_seen.emplace(fault.id, fault.first_seen);
  }
  const ReachFinder finder(map);
  std::vector<Todo> todos;
  std::vector<double> harms;
  for (const Finding& finding : map.findings) {
    const FindingReach reach = finder.reach_of(finding);
    Todo& todo = todos.emplace_back(
        Todo{record_of(map, finding, reach, map.scanned_at), names_of(map, reach.nodes)});
    if (todo.nodes.empty() && !finding.node.empty()) todo.nodes = {finding.node};
    if (const auto seen = first_seen.find(todo.fault.id); seen != first_seen.end()) {
      todo.fault.first_seen = seen->second;
    }
    if (const Silence* silence = marks.silence_of(todo.fault.id, now)) todo.silence = *silence;
    harms.push_back(reach.harm);
  }
  name_causes(todos);
  std::map<std::string_view, double> harm_of_cause;
  for (std::size_t i = 0; i < todos.size(); ++i) harm_of_cause[todos[i].cause] += harms[i];
  std::vector<std::size_t> order(todos.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) {
    const std::string_view cause = todos[i].cause;
    return std::tuple(facts_of(todos[i].fault.finding.kind).severity,
                      cause.empty() ? harms[i] : harm_of_cause[cause], cause, harms[i]);
  });
  std::vector<Todo> sorted;
  sorted.reserve(todos.size());
  for (const std::size_t i : order) sorted.push_back(std::move(todos[i]));
  return sorted;
}

std::vector<Todo> cleared_todos(const FaultLog& log, std::int64_t since) {
  std::vector<Todo> todos;
  for (const FaultRecord& fault : log) {
    if (fault.cleared_at == 0 || fault.cleared_at < since) continue;
    Todo& todo = todos.emplace_back(Todo{fault});
    try {
      todo.nodes = expand_hostlist(fault.hosts);
    } catch (const InputError&) {
      todo.nodes = {fault.hosts};
    }
  }
  std::ranges::stable_sort(todos, std::greater(),
                           [](const Todo& todo) { return todo.fault.cleared_at; });
  return todos;
}

std::string CommonCause::sentence() const {
  return fmt::format(
      "{} is the likely cause of {}: each lacks a cable to it. Check that switch and its ports "
      "before the cables.",
      switch_name, count_of(switches.size(), "finding"));
}

std::vector<CommonCause> causes_of(std::span<const Todo> todos) {
  std::vector<CommonCause> causes;
  for (const Todo& todo : todos) {
    if (todo.cause.empty() || !todo.is_open()) continue;
    if (causes.empty() || causes.back().switch_name != todo.cause) causes.push_back({todo.cause});
    causes.back().switches.push_back(todo.fault.finding.switch_name);
  }
  return causes;
}

std::string cable_text(const RailMap& map, const Finding& finding, const LostCable& cable) {
  const auto end = [&](const std::string& name, std::optional<std::uint16_t> port) {
    if (name.empty()) return std::string("an unknown switch");
    return port ? name + " port " + lost_port_word(map, name, *port) : "an unknown port of " + name;
  };
  return end(finding.switch_name, cable.port) + " to " + end(cable.peer, cable.peer_port);
}

}  // namespace railyard
