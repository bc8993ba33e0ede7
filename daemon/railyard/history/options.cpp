#include "daemon/railyard/history/options.h"

#include <fmt/core.h>

#include <ctime>

#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"
#include "topo/config/config_keys.h"
#include "topo/model/map_queries.h"
#include "topo/table/values.h"

namespace railyard {
namespace {

std::int64_t from_local(std::tm parts) {
  parts.tm_isdst = -1;
  return std::mktime(&parts);
}

}  // namespace

std::int64_t parse_moment(const std::string& option, const std::string& text, std::int64_t now) {
  const std::string word = to_lower(trim(text));
  if (word == "now") return now;
  std::tm parts{};
  if (word == "today" || word == "yesterday") {
    localtime_r(&now, &parts);
    parts.tm_hour = parts.tm_min = parts.tm_sec = 0;
    parts.tm_mday -= word == "today" ? 0 : 1;
    return from_local(parts);
  }
  if (word.size() > 1 && word.find_first_not_of("0123456789") == word.size() - 1 &&
      kTimeUnits.find(word.back()) != std::string_view::npos) {
    return std::max<std::int64_t>(now - parse_seconds(word), 0);
  }
  const std::optional<Date> day_first = parse_date(word, DateOrder::DayFirst);
  const std::optional<Date> month_first = parse_date(word, DateOrder::MonthFirst);
  const std::optional<Date> date = day_first ? day_first : month_first;
  if (!date || (month_first && month_first != date)) {
    throw InputError(fmt::format(
        "{}: '{}' {}; give such as 2026-03-01, 2026-03-01T08:00, yesterday, or 12h for 12 hours "
        "ago",
        option, printable(text), date ? "could have the day or the month first" : "is not a time"));
  }
  const auto seconds = static_cast<std::time_t>(date->seconds);
  return date->has_zone ? seconds : from_local(*gmtime_r(&seconds, &parts));
}

void FilterOptions::add_to(Command& command) {
  command.option("ID", ids_, "Only the findings with these ids");
  command.option("--severity", severity_, "Only findings that are at least so severe")
      .one_of({kSeverityWords.begin(), kSeverityWords.end()});
  command.option("--kind", kinds_, "Only findings of these kinds").value_name("LIST");
  command.option("-n,--nodes", nodes_, "Only findings that affect one of these nodes")
      .value_name("HOSTLIST");
  command.option("--switch", switch_name_, "Only findings at this switch or on a cable to it")
      .value_name("NAME");
}

bool FilterOptions::any() const {
  return !ids_.empty() || !severity_.empty() || !kinds_.empty() || nodes_ || !switch_name_.empty();
}

TodoFilter FilterOptions::filter() const {
  TodoFilter filter{.switch_name = to_lower(switch_name_)};
  for (const std::string& given : ids_) {
    const std::string& id = filter.ids.emplace_back(to_lower(given));
    if (id.size() == 8 && id.find_first_not_of("0123456789abcdef") == std::string::npos) continue;
    throw InputError(fmt::format(
        "'{}' is not the ID of a finding, which 'railyard check' shows; a map goes after --map",
        printable(given)));
  }
  if (!severity_.empty()) {
    filter.least_severity = static_cast<FindingSeverity>(
        match_word(severity_, {kSeverityWords.begin(), kSeverityWords.end()}));
  }
  for (const std::string& list : kinds_) {
    for (const std::string_view word : split(list, ", ")) {
      filter.kinds.push_back(finding_kind_named(to_lower(word)));
      if (to_string(filter.kinds.back()) == to_lower(word)) continue;
      throw InputError(
          fmt::format("--kind: there is no kind '{}'; give such as missing_rail", printable(word)));
    }
  }
  for (const std::string& node : expand_hostlist(nodes_.value_or(""))) {
    filter.nodes.insert(short_host_name(node));
  }
  if (nodes_ && filter.nodes.empty()) throw InputError("--nodes: the host list is empty");
  return filter;
}

std::vector<SlurmJob> jobs_in_controller() try {
  return slurm_is_up() ? slurm_jobs() : std::vector<SlurmJob>();
} catch (const std::runtime_error& error) {
  fmt::print(stderr, "railyard: running jobs are left out: {}\n", error.what());
  return {};
}

FaultLog faults_or_warning(const SiteRecords& site, const RailMap* map) {
  std::vector<std::string> problems;
  FaultLog log = known_faults(site, map, problems);
  for (const std::string& problem : problems) fmt::print(stderr, "railyard: {}\n", problem);
  return log;
}

}  // namespace railyard
