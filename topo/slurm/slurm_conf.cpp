#include "topo/slurm/slurm_conf.h"

#include <fmt/core.h>
#include <glob.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::size_t kMaxIncludedFiles = 4096;
constexpr std::size_t kMaxIncludeDepth = 32;

// A backslash keeps a '#' from starting a comment.
std::string without_slurm_comment(std::string_view line) {
  std::string kept;
  for (std::size_t i = 0; i < line.size() && line[i] != '#'; ++i) {
    if (line.substr(i).starts_with("\\#")) ++i;
    kept += line[i];
  }
  return kept;
}

std::vector<SlurmConfLine> logical_lines(std::string_view rest, const std::string& path) {
  std::vector<SlurmConfLine> lines;
  bool continued = false;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    if (!continued) lines.push_back({path, number, ""});
    lines.back().continuations = number - lines.back().number;
    std::string& text = lines.back().text;
    text += without_slurm_comment(take_line(rest));
    text = std::string(trim(text));
    continued = text.ends_with('\\');
    if (continued) text.pop_back();
    if (!continued && text.empty()) lines.pop_back();
  }
  return lines;
}

// Only plugstack.conf takes patterns, and there a pattern may match nothing.
std::vector<std::string> included_files(const SlurmConf& conf, std::string name) {
  for (std::size_t at = 0; (at = name.find("%c", at)) != std::string::npos;) {
    const std::string cluster = to_lower(conf.value("ClusterName"));
    name.replace(at, 2, cluster);
    at += cluster.size();
  }
  name = conf.resolve(name);
  if (name.find('*') == std::string::npos) return {name};
  return files_matching(name);
}

void append_conf_lines(SlurmConf& conf, std::vector<SlurmConfLine> lines, std::size_t depth,
                       std::size_t& files) {
  for (SlurmConfLine& line : lines) {
    const auto words = split(line.text, " \t");
    if (words.size() < 2 || to_lower(words[0]) != "include") {
      conf.lines.push_back(std::move(line));
      continue;
    }
    for (const std::string& file : included_files(conf, std::string(words[1]))) {
      if (depth == kMaxIncludeDepth || ++files > kMaxIncludedFiles) {
        throw InputError(line.place() + ": the includes never end; does a file include itself?");
      }
      std::vector<SlurmConfLine> included;
      try {
        included = logical_lines(read_typed_file(file), file);
      } catch (const InputError& error) {
        throw InputError(fmt::format("{}: cannot include {}", line.place(), error.what()));
      }
      append_conf_lines(conf, std::move(included), depth + 1, files);
    }
  }
}

// A view into `text`, without any quotes.
std::optional<std::string_view> find_pair_value(std::string_view text, std::string_view key) {
  for (std::size_t equals = 0; (equals = text.find('=')) != std::string_view::npos;) {
    const std::string_view name = trim(text.substr(0, equals));
    text.remove_prefix(std::min(text.find_first_not_of(" \t", equals + 1), text.size()));
    const bool quoted = text.starts_with('"');
    if (quoted) text.remove_prefix(1);
    const std::string_view found = text.substr(0, text.find_first_of(quoted ? "\"" : " \t"));
    if (to_lower(name) == to_lower(key)) return found;
    text.remove_prefix(std::min(found.size() + 1, text.size()));
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> files_matching(const std::string& pattern) {
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&matches, globfree);
  if (glob(pattern.c_str(), 0, nullptr, &matches) != 0) return {};
  return {matches.gl_pathv, matches.gl_pathv + matches.gl_pathc};
}

std::vector<std::string> hosts_on_line(const SlurmConfLine& line, const std::string& hostlist,
                                       NameBudget* budget) {
  try {
    std::vector<std::string> names = expand_hostlist(hostlist);
    if (budget != nullptr) budget->spend(names.size());
    return names;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", line.place(), error.what()));
  }
}

std::optional<std::string> SlurmConfLine::value(std::string_view key) const {
  return std::optional<std::string>(find_pair_value(text, key));
}

std::string SlurmConfLine::with_value(std::string_view key, std::string_view value) const {
  const std::optional<std::string_view> old = find_pair_value(text, key);
  if (!old) return fmt::format("{} {}={}", text, key, value);
  return std::string(text).replace(old->data() - text.data(), old->size(), value);
}

std::string SlurmConfLine::place() const { return fmt::format("{}:{}", file, number); }

const SlurmConfLine* SlurmConf::find(std::string_view key) const {
  const auto line = std::find_if(lines.rbegin(), lines.rend(), [&](const SlurmConfLine& each) {
    return each.value(key) && !each.value("NodeName") && !each.value("PartitionName");
  });
  return line == lines.rend() ? nullptr : &*line;
}

std::string SlurmConf::value(std::string_view key, std::string_view otherwise) const {
  const SlurmConfLine* line = find(key);
  const std::string found = line == nullptr ? "" : line->value(key).value_or("");
  return found.empty() ? std::string(otherwise) : found;
}

SlurmConf SlurmConf::read_beside(const std::string& name) const {
  return read_if_present(resolve(name));
}

std::string SlurmConf::resolve(const std::string& name) const {
  return name.starts_with('/') ? name : path.substr(0, path.rfind('/') + 1) + name;
}

SlurmConf read_slurm_conf(const std::string& path) {
  return parse_slurm_conf(read_typed_file(path), path);
}

SlurmConf read_if_present(const std::string& path) {
  return stamp_of(path).exists() ? read_slurm_conf(path) : SlurmConf{path};
}

SlurmConf parse_slurm_conf(std::string_view text, const std::string& path) {
  SlurmConf conf{path, {}};
  std::size_t files = 0;
  append_conf_lines(conf, logical_lines(text, path), 0, files);
  return conf;
}

std::string SlurmRecord::value(std::string_view key) const {
  std::optional<std::string> found = line->value(key);
  for (auto above = defaults.rbegin(); !found && above != defaults.rend(); ++above) {
    found = (*above)->value(key);
  }
  return found.value_or("");
}

std::vector<SlurmRecord> slurm_records(const SlurmConf& conf, std::string_view kind) {
  std::vector<SlurmRecord> records;
  std::vector<const SlurmConfLine*> defaults;
  for (const SlurmConfLine& line : conf.lines) {
    const std::optional<std::string> name = line.value(kind);
    if (!name) continue;
    if (to_lower(*name) == "default") {
      defaults.push_back(&line);
    } else {
      records.push_back({&line, defaults});
    }
  }
  return records;
}

std::string as_slurm_conf_text(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped += c == '#' ? "\\#" : std::string(1, c);
  return escaped;
}

std::vector<std::string> configured_nodes(const SlurmConf& conf) {
  std::vector<std::string> nodes;
  NameBudget budget;
  for (const SlurmRecord& record : slurm_records(conf, "NodeName")) {
    for (std::string& node : hosts_on_line(*record.line, record.value("NodeName"), &budget)) {
      nodes.push_back(std::move(node));
    }
  }
  return nodes;
}

std::vector<std::vector<std::string>> topology_trees(const SlurmConf& conf) {
  std::map<std::string, std::string> joined_to;
  const auto root_of = [&](std::string name) {
    while (joined_to.contains(name)) name = joined_to[name];
    return name;
  };
  NameBudget budget;
  for (const SlurmConfLine& line : conf.lines) {
    const std::string root = root_of(line.value("SwitchName").value_or(""));
    for (const std::string& child :
         hosts_on_line(line, line.value("Switches").value_or(""), &budget)) {
      if (root_of(child) != root) joined_to[root_of(child)] = root;
    }
  }
  std::map<std::string, std::vector<std::string>> by_root;
  for (const SlurmConfLine& line : conf.lines) {
    std::ranges::move(hosts_on_line(line, line.value("Nodes").value_or(""), &budget),
                      std::back_inserter(by_root[root_of(line.value("SwitchName").value_or(""))]));
  }
  std::vector<std::vector<std::string>> trees;
  trees.reserve(by_root.size());
  for (auto& tree : by_root) trees.push_back(std::move(tree.second));
  return trees;
}

std::uint64_t counted_gpus(std::string_view list) {
  std::uint64_t sum = 0;
  for (const std::string_view item : split(list, ",")) {
    sum += parse_number<std::uint32_t>(item.substr(item.find_last_of(":=") + 1)).value_or(1);
  }
  return sum;
}

std::uint64_t gpus_among_gres(std::string_view list) {
  std::uint64_t sum = 0;
  for (std::string_view item : split(list, ",")) {
    if (item.starts_with("gres:") || item.starts_with("gres/")) item.remove_prefix(5);
    if (item.substr(0, item.find_first_of(":=")) == "gpu") sum += counted_gpus(item);
  }
  return sum;
}

}  // namespace railyard
