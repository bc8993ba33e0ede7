#include "topo/health/probe_verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::array<std::string_view, 5> kVerdictNames = {"ok", "slow", "dead", "down",
                                                           "inconclusive"};

Verdict verdict_for(TrialGrade symptom) {
  return symptom == TrialGrade::Slow ? Verdict::Slow : Verdict::Dead;
}

// The mildest failure, since a worse one may be the partner's doing. Corruption comes first
// because it is the one that a job would not notice.
TrialGrade symptom_of(const ProbeEvidence& evidence, std::uint32_t port) {
  std::set<TrialGrade> with_witness;
  std::set<TrialGrade> with_any;
  for (const Trial& trial : evidence.trials(port)) {
    if (!is_failure(trial.grade)) continue;
    with_any.insert(trial.grade);
    if (evidence.sound(trial.partner)) with_witness.insert(trial.grade);
  }
  if (with_witness.contains(TrialGrade::Corrupt)) return TrialGrade::Corrupt;
  if (!with_witness.empty()) return *with_witness.begin();
  return with_any.empty() ? TrialGrade::None : *with_any.begin();
}

Doubt doubt_about(TrialGrade symptom, std::size_t rail_size, bool witness_on_rail,
                  bool witness_near) {
  if (rail_size == 1) return Doubt::NoPartner;
  if (symptom == TrialGrade::None) return Doubt::NotTested;
  if (witness_near) return Doubt::Unconfirmed;
  if (witness_on_rail) return Doubt::PortOrUplink;
  return rail_size == 2 ? Doubt::EitherEnd : Doubt::WholeRail;
}

// A pass excuses a slow or lost run, but not wrong bytes that no bad partner explains.
bool cleared(const ProbeEvidence& evidence, std::uint32_t port) {
  return evidence.sound(port) &&
         std::ranges::none_of(evidence.trials(port), [&](const Trial& trial) {
           return trial.grade == TrialGrade::Corrupt && evidence.sound(trial.partner);
         });
}

PortVerdict best_figures(std::span<const Trial> trials) {
  PortVerdict figures;
  for (const Trial& trial : trials) {
    if (trial.grade != TrialGrade::Good && trial.grade != TrialGrade::Slow) continue;
    figures.gbps = std::max(figures.gbps, trial.gbps);
    if (figures.latency_us == 0 || trial.latency_us < figures.latency_us) {
      figures.latency_us = trial.latency_us;
    }
  }
  return figures;
}

void judge_rail(const ProbeEvidence& evidence, std::span<const std::uint32_t> rail,
                std::vector<PortVerdict>& verdicts) {
  std::set<std::uint32_t> witnessed;
  for (const std::uint32_t port : rail) {
    if (evidence.sound(port)) witnessed.insert(evidence.ports()[port].group);
  }
  for (const std::uint32_t port : rail) {
    PortVerdict& verdict = verdicts[port] = best_figures(evidence.trials(port));
    if (cleared(evidence, port)) {
      verdict.verdict = Verdict::Ok;
      continue;
    }
    const TrialGrade symptom = symptom_of(evidence, port);
    verdict.symptom = symptom;
    if (evidence.convicted(port)) {
      verdict.verdict = verdict_for(symptom);
    } else {
      verdict.doubt = doubt_about(symptom, rail.size(), !witnessed.empty(),
                                  witnessed.contains(evidence.ports()[port].group));
    }
  }
}

void judge_crossings(std::uint32_t rail, const std::map<Boundary, Crossing>& crossings,
                     std::vector<UplinkVerdict>& verdicts) {
  std::set<std::uint32_t> reaches_out;
  std::vector<std::pair<Boundary, Verdict>> failed;
  for (const auto& [boundary, crossing] : crossings) {
    if (crossing.good) {
      reaches_out.insert({boundary.first, boundary.second});
    } else if (crossing.failed_retests >= kConfirmations) {
      failed.emplace_back(boundary, verdict_for(crossing.symptom));
    }
  }
  std::set<std::uint32_t> blamed;
  for (const auto& [boundary, verdict] : failed) {
    const auto [first, second] = boundary;
    if (reaches_out.contains(first) == reaches_out.contains(second)) continue;
    const std::uint32_t group = reaches_out.contains(first) ? second : first;
    if (blamed.insert(group).second) verdicts.push_back({rail, {group}, verdict});
  }
  for (const auto& [boundary, verdict] : failed) {
    const auto [first, second] = boundary;
    if (blamed.contains(first) || blamed.contains(second)) continue;
    verdicts.push_back({rail, {first, second}, verdict});
  }
}

}  // namespace

std::string_view to_string(Verdict verdict) {
  return kVerdictNames[static_cast<std::size_t>(verdict)];
}

std::optional<Verdict> parse_verdict(std::string_view text) {
  const auto name = std::ranges::find(kVerdictNames, text);
  if (name == kVerdictNames.end()) return std::nullopt;
  return static_cast<Verdict>(name - kVerdictNames.begin());
}

std::vector<PortVerdict> judge_ports(const ProbeEvidence& evidence) {
  std::vector<PortVerdict> verdicts(evidence.ports().size(), {.doubt = Doubt::NotTested});
  for (const auto& [rail, members] : ports_by_rail(evidence.ports())) {
    judge_rail(evidence, members, verdicts);
  }
  return verdicts;
}

std::vector<UplinkVerdict> judge_uplinks(const ProbeEvidence& evidence) {
  std::vector<UplinkVerdict> verdicts;
  for (const auto& [rail, members] : ports_by_rail(evidence.ports())) {
    judge_crossings(rail, evidence.crossings(members), verdicts);
  }
  return verdicts;
}

namespace {

template <typename Predicate>
void add_nodes_with(const ProbeReport& report, Predicate wanted, std::vector<std::string>& nodes) {
  std::set<std::string> seen(nodes.begin(), nodes.end());
  for (const PortReport& port : report.ports) {
    if (wanted(port) && seen.insert(port.node).second) nodes.push_back(port.node);
  }
}

}  // namespace

bool passed(const ProbeReport& report) {
  return report.problem.empty() && report.uplinks.empty() &&
         std::ranges::all_of(report.ports, [](const PortReport& port) {
           return port.verdict == Verdict::Ok || port.doubt == Doubt::NoPartner;
         });
}

bool failed_a_test(const PortReport& port) {
  return port.verdict == Verdict::Slow || port.verdict == Verdict::Dead ||
         port.doubt >= Doubt::EitherEnd;
}

std::vector<std::string> bad_nodes(const ProbeReport& report) {
  std::vector<std::string> nodes;
  const auto bad = [](const PortReport& port) { return is_bad(port.verdict); };
  add_nodes_with(report, bad, nodes);
  return nodes;
}

std::vector<std::string> suspect_nodes(const ProbeReport& report) {
  std::vector<std::string> nodes = bad_nodes(report);
  add_nodes_with(report, failed_a_test, nodes);
  return nodes;
}

namespace {

// Empty, at the comment's end, when there is none.
std::string_view request_word(std::string_view comment) {
  const std::string_view rest =
      comment.substr(std::min(comment.rfind(kRequestStart), comment.size()));
  return rest.substr(0, rest.find_first_of(" \t\r\n"));
}

}  // namespace

std::string with_retest_request(std::string_view comment, const RetestRequest& request) {
  const std::string_view old = request_word(comment);
  const std::string_view before = comment.substr(0, old.data() - comment.data());
  const auto last = request.nodes.begin() + std::min(request.nodes.size(), kMaxRequestedNodes);
  return fmt::format("{}{}{}{};at={};requeues={}{}", before,
                     old.empty() && !comment.empty() ? " " : "", kRequestStart,
                     fmt::join(request.nodes.begin(), last, ","), request.asked_at,
                     request.requeues, comment.substr(before.size() + old.size()));
}

std::optional<RetestRequest> find_retest_request(std::string_view comment) {
  const std::vector<std::string_view> fields = split(request_word(comment), ";");
  if (fields.empty()) return std::nullopt;
  RetestRequest request;
  for (const std::string_view node : split(fields[0].substr(kRequestStart.size()), ",")) {
    if (request.nodes.size() < kMaxRequestedNodes) request.nodes.emplace_back(node);
  }
  for (const std::string_view field : fields) {
    const std::string_view value = field.substr(field.find('=') + 1);
    if (field.starts_with("at=")) request.asked_at = parse_number<std::int64_t>(value).value_or(0);
    if (field.starts_with("requeues=")) {
      request.requeues = parse_number<std::uint32_t>(value).value_or(0);
    }
  }
  if (request.nodes.empty() || request.asked_at <= 0) return std::nullopt;
  return request;
}

}  // namespace railyard
