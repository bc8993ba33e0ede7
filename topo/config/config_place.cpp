#include <fmt/core.h>

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/strings.h"
#include "topo/config/config_keys.h"

namespace railyard {
namespace {

void apply_policy_line(const PolicyLine& line, JobPolicy& policy) {
  std::vector<ConfigKey> keys = config_keys(policy.place);
  keys.push_back(mode_key(policy.mode));
  for (const std::string_view word : line.settings) {
    const std::size_t equals = word.find('=');
    const auto key = std::ranges::find(keys, to_lower(word.substr(0, equals)),
                                       [](const ConfigKey& each) { return to_lower(each.name); });
    if (equals == word.npos || key == keys.end()) {
      throw InputError(
          fmt::format("{}: expected Mode, DefaultRails, MaxWait, WaitFactor, MaxIdlePercent, "
                      "InteractiveWait, RankOrder or CommunicationShare, each at most once and as "
                      "Key=Value with no spaces",
                      printable(word)));
    }
    try {
      key->set(word.substr(equals + 1));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", key->name, error.what()));
    }
    keys.erase(key);
  }
}

PolicyLine parse_policy_line(bool for_qos, std::string_view text) {
  const std::vector<std::string_view> words = split(text, " \t");
  if (words.size() < 2 || words[0].find('=') != text.npos) {
    throw InputError("expected names and then settings, such as debug,short MaxWait=0");
  }
  PolicyLine line{.for_qos = for_qos, .settings = {words.begin() + 1, words.end()}};
  // Slurm keeps the names of QOS in lower case.
  for (const std::string_view name : split(words[0], ",")) {
    line.names.push_back(for_qos ? to_lower(name) : std::string(name));
  }
  JobPolicy checked;
  apply_policy_line(line, checked);
  return line;
}

}  // namespace

ConfigKey mode_key(Mode& target) { return choice_key("Mode", target, {"on", "shadow", "off"}); }

std::vector<ConfigKey> config_keys(std::vector<PolicyLine>& lines) {
  const auto adder = [&lines](bool for_qos) {
    return [&lines, for_qos](std::string_view text) {
      lines.push_back(parse_policy_line(for_qos, text));
    };
  };
  return {{"PartitionName", adder(false), true}, {"QOS", adder(true), true}};
}

JobPolicy Config::policy_for(std::string_view partition, std::string_view qos) const {
  JobPolicy policy{mode, place};
  for (const bool for_qos : {false, true}) {
    for (const PolicyLine& line : policy_lines) {
      if (line.for_qos == for_qos &&
          std::ranges::count(line.names, for_qos ? qos : partition) > 0) {
        apply_policy_line(line, policy);
      }
    }
  }
  return policy;
}

bool Config::off_for_all() const {
  return mode == Mode::Off && std::ranges::all_of(policy_lines, [](const PolicyLine& line) {
           JobPolicy policy{Mode::Off};
           apply_policy_line(line, policy);
           return policy.mode == Mode::Off;
         });
}

std::vector<ConfigKey> config_keys(PlaceSettings& settings) {
  return {
      choice_key("DefaultRails", settings.default_rails, {"auto", "now", "strict", "off"}),
      seconds_key("MaxWait", settings.max_wait),
      number_key("WaitFactor", settings.wait_factor, 0, 100),
      {"MaxIdlePercent",
       [&settings](std::string_view value) {
         double percent = 0;
         number_key("", percent, 0, 100).set(value);
         settings.max_idle_percent = percent;
       }},
      flag_key("InteractiveWait", settings.interactive_wait),
      flag_key("RankOrder", settings.rank_order),
      number_key("CommunicationShare", settings.communication_share, 0, 1),
  };
}

}  // namespace railyard
