#include "topo/report/hints_output.h"

#include <fmt/core.h>

#include <algorithm>

#include "topo/base/shell.h"
#include "topo/json/json.h"

namespace railyard {
namespace {

Json::Value name_array(const std::vector<std::string>& names) {
  Json::Value array = Json::arrayValue;
  for (const std::string& name : names) array.append(name);
  return array;
}

}  // namespace

std::string hints_as_shell(const Hints& hints, const EnvironmentChanges& changes) {
  std::string text;
  for (const std::string& name : changes.unset) text += fmt::format("unset {}\n", name);
  for (const Variable& variable : changes.set) {
    text += fmt::format("export {}={}\n", variable.name, single_quoted(variable.value));
  }
  for (const auto& [name, reason] : hints.reasons)
    text += fmt::format("# {} is {}\n", name, reason);
  for (const std::string& name : changes.kept) {
    if (std::ranges::count(hints.reasons, name, &Variable::name) > 0) continue;
    text += fmt::format("# {} keeps your own value\n", name);
  }
  return text;
}

std::string hints_as_json(const std::string& node, const Hints& hints,
                          const EnvironmentChanges& changes) {
  Json::Value root;
  root["version"] = 1;
  root["node"] = node;
  root["variables"] = Json::objectValue;
  for (const Variable& variable : changes.set) root["variables"][variable.name] = variable.value;
  root["unset"] = name_array(changes.unset);
  root["kept"] = name_array(changes.kept);
  root["reasons"] = Json::objectValue;
  for (const auto& [name, reason] : hints.reasons) root["reasons"][name] = reason;
  root["notice"] = hints.notice.empty() ? Json::Value() : hints.notice;
  root["fault"] = hints.fault.empty() ? Json::Value() : hints.fault;
  root["warning"] = hints.warning.empty() ? Json::Value() : hints.warning;
  return to_json_text(root);
}

}  // namespace railyard
