#include "topo/sweep/drains.h"

#include <fmt/core.h>

#include "topo/base/strings.h"

namespace railyard {
namespace {

std::string drain_reason(std::string_view rail, Verdict verdict) {
  return fmt::format("railyard probe: {} is {}", rail, to_string(verdict));
}

}  // namespace

bool has_own_drain(const SlurmNode& node) {
  const auto is = [&node](std::string_view flag) { return node.state.find(flag) != flag.npos; };
  if (!is("drain") || is("fail") || is("reboot")) return false;
  // scontrol appends " [USER@TIME]".
  const std::string shown = node.fields.get("Reason");
  const std::string_view reason = std::string_view(shown).substr(0, shown.rfind(" ["));
  const std::vector<std::string_view> words = split(reason, " ");
  if (words.size() < 3) return false;
  const std::optional<Verdict> verdict = parse_verdict(words.back());
  return verdict && reason == drain_reason(words[2], *verdict);
}

bool drain_for_port(const std::string& node, std::string_view rail, Verdict verdict) {
  if (!slurm_node(node).schedulable) return false;
  slurm_update({"NodeName=" + node, "State=DRAIN", "Reason=" + drain_reason(rail, verdict)});
  return true;
}

bool lift_own_drain(const std::string& node) {
  if (!has_own_drain(slurm_node(node))) return false;
  slurm_update({"NodeName=" + node, "State=UNDRAIN"});
  return true;
}

}  // namespace railyard
