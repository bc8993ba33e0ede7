#include <fmt/core.h>

#include <memory>

#include "daemon/common/map_option.h"
#include "daemon/railyard/commands.h"
#include "topo/base/table.h"
#include "topo/json/json.h"
#include "topo/store/finding_json.h"

namespace railyard {
namespace {

struct CheckOptions {
  MapOption map;
  bool json = false;
  bool no_header = false;
};

void print_findings(const std::vector<Finding>& findings, bool header) {
  TextRows rows{{"KIND", "FAULT AND REPAIR"}};
  for (const Finding& finding : findings)
    rows.push_back({to_string(finding.kind), finding.message});
  fmt::print("{}", header && findings.empty() ? "No findings.\n" : render_table(rows, header));
}

ExitStatus check_map(const CheckOptions& options) {
  const RailMap map = options.map.load();
  if (options.json) {
    Json::Value report;
    Json::Value& findings = report["findings"] = Json::arrayValue;
    for (const Finding& finding : map.findings) findings.append(finding_json(finding));
    fmt::print("{}", to_json_text(report));
  } else {
    print_findings(map.findings, !options.no_header);
  }
  return map.findings.empty() ? ExitStatus::Fine : ExitStatus::Findings;
}

}  // namespace

void add_check_command(Command& program) {
  auto options = std::make_shared<CheckOptions>();
  Command command = program.subcommand("check", "List what to repair; exit 1 if there is anything");
  options->map.add_to(command);
  command.flag("--json", options->json, "Print JSON");
  command.flag("--noheader", options->no_header, "Print no header line");
  command.action([options] { return check_map(*options); });
}

}  // namespace railyard
