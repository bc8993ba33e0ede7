#include "topo/health/probe_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "topo/base/strings.h"

namespace railyard {
namespace {

template <typename Predicate>
void add_nodes_with(const ProbeReport& report, Predicate wanted, std::vector<std::string>& nodes) {
  std::set<std::string> seen(nodes.begin(), nodes.end());
  for (const PortReport& port : report.ports) {
    if (wanted(port) && seen.insert(port.node).second) nodes.push_back(port.node);
  }
}

// Empty, at the comment's end, when there is none.
std::string_view request_word(std::string_view comment) {
  const std::string_view rest =
      comment.substr(std::min(comment.rfind(kRequestStart), comment.size()));
  return rest.substr(0, rest.find_first_of(" \t\r\n"));
}

}  // namespace

std::string_view to_string(Verdict verdict) {
  constexpr std::array kWords{"ok", "slow", "dead", "down", "inconclusive"};
  return kWords[static_cast<std::size_t>(verdict)];
}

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
