#include "topo/slurm/slurm_conf.h"

#include <fmt/core.h>
#include <glob.h>

#include <algorithm>
#include <memory>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/lines.h"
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

std::vector<SlurmConfLine> logical_lines(const std::string& path) {
  const std::string content = read_typed_file(path);
  std::string_view rest = content;
  std::vector<SlurmConfLine> lines;
  bool continued = false;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    if (!continued) lines.push_back({path, number, ""});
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
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&matches, globfree);
  if (glob(name.c_str(), 0, nullptr, &matches) != 0) return {};
  return {matches.gl_pathv, matches.gl_pathv + matches.gl_pathc};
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
        included = logical_lines(file);
      } catch (const InputError& error) {
        throw InputError(fmt::format("{}: cannot include {}", line.place(), error.what()));
      }
      append_conf_lines(conf, std::move(included), depth + 1, files);
    }
  }
}

std::vector<std::string> hosts_on_line(const SlurmConfLine& line, const std::string& hostlist) {
  try {
    return expand_hostlist(hostlist);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", line.place(), error.what()));
  }
}

}  // namespace

std::optional<std::string> SlurmConfLine::value(std::string_view key) const {
  std::string_view rest = text;
  for (std::size_t equals = 0; (equals = rest.find('=')) != std::string_view::npos;) {
    const std::string_view name = trim(rest.substr(0, equals));
    rest = trim(rest.substr(equals + 1));
    const bool quoted = rest.starts_with('"');
    if (quoted) rest.remove_prefix(1);
    const std::string_view found = rest.substr(0, rest.find_first_of(quoted ? "\"" : " \t"));
    if (to_lower(name) == to_lower(key)) return std::string(found);
    rest.remove_prefix(std::min(found.size() + 1, rest.size()));
  }
  return std::nullopt;
}

std::string SlurmConfLine::place() const { return fmt::format("{}:{}", file, number); }

const SlurmConfLine* SlurmConf::find(std::string_view key) const {
  const auto line = std::find_if(lines.rbegin(), lines.rend(),
                                 [&](const SlurmConfLine& each) { return each.value(key); });
  return line == lines.rend() ? nullptr : &*line;
}

std::string SlurmConf::value(std::string_view key) const {
  const SlurmConfLine* line = find(key);
  return line == nullptr ? "" : line->value(key).value_or("");
}

std::string SlurmConf::resolve(const std::string& name) const {
  return name.starts_with('/') ? name : path.substr(0, path.rfind('/') + 1) + name;
}

SlurmConf read_slurm_conf(const std::string& path) {
  SlurmConf conf{path, {}};
  std::size_t files = 0;
  append_conf_lines(conf, logical_lines(path), 0, files);
  return conf;
}

std::vector<std::string> configured_nodes(const SlurmConf& conf) {
  std::vector<std::string> nodes;
  for (const SlurmConfLine& line : conf.lines) {
    const auto hostlist = line.value("NodeName");
    if (!hostlist || to_lower(*hostlist) == "default") continue;
    for (std::string& node : hosts_on_line(line, *hostlist)) nodes.push_back(std::move(node));
  }
  return nodes;
}

std::vector<std::vector<std::string>> topology_leaves(const SlurmConf& conf) {
  std::vector<std::vector<std::string>> leaves;
  for (const SlurmConfLine& line : conf.lines) {
    if (const auto hostlist = line.value("Nodes")) leaves.push_back(hosts_on_line(line, *hostlist));
  }
  return leaves;
}

}  // namespace railyard
