#include "topo/slurm/prolog.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

// Such as "set -eu", "PATH=/bin" or "import os", which change only the script's own process.
bool is_preamble(std::string_view line) {
  if (line.find_first_of("`(;&|<>") != line.npos) return false;
  const std::vector<std::string_view> words = split(line, " \t");
  if (words.size() <= 1) return words.empty() || line.find('=') != line.npos;
  return std::set<std::string_view>{"set", "export", "umask", "import"}.contains(words[0]);
}

bool begins_with_guard(const std::string& script) {
  for (std::string_view line : split(script, "\n")) {
    line = line.substr(0, line.find('#'));
    if (is_preamble(line)) continue;
    line = line.substr(0, line.find(';'));
    return line.find("SLURM_JOB") != line.npos && line.find("4294901760") != line.npos;
  }
  return true;
}

std::set<std::string> prolog_patterns(const SlurmConf& conf, const SlurmFields& running) {
  std::set<std::string> values{running.get("Prolog")};
  // Versions that take several number them.
  for (int i = 0; !running.get(fmt::format("Prolog[{}]", i)).empty(); ++i) {
    values.insert(running.get(fmt::format("Prolog[{}]", i)));
  }
  for (const SlurmConfLine& line : conf.lines) values.insert(line.value("Prolog").value_or(""));
  std::set<std::string> patterns;
  for (const std::string& value : values) {
    if (!value.empty()) patterns.insert(conf.resolve(value));
  }
  return patterns;
}

// A library's symbol names lie in it as strings that end in a zero.
bool has_job_prolog(const std::string& library) {
  std::ifstream file(library, std::ios::binary);
  for (std::string text; std::getline(file, text, '\0');) {
    if (text == "slurm_spank_job_prolog") return true;
  }
  return false;
}

std::vector<std::string> plugins_with_prologs(const SlurmConf& conf, const SlurmFields& running) {
  const std::string folders = conf.value("PluginDir") + ":" + running.get("PluginDir") + ":/";
  const SlurmConf plugstack = conf.plugstack();
  std::vector<std::string> plugins;
  for (const SlurmConfLine& line : plugstack.lines) {
    const std::vector<std::string_view> words = split(line.text, " \t");
    const auto holds_one = [&words](const std::filesystem::path& folder) {
      return words.size() > 1 && has_job_prolog(folder / words[1]);
    };
    if (std::ranges::any_of(split(folders, ":"), holds_one)) plugins.emplace_back(words[1]);
  }
  return plugins;
}

}  // namespace

std::string PrologDoubts::scripts() const {
  std::vector<std::string> all = unguarded;
  all.insert(all.end(), unseen.begin(), unseen.end());
  return printable(fmt::format("{}", fmt::join(all, ", ")));
}

std::string PrologDoubts::describe() const {
  std::vector<std::string> clauses;
  const auto add = [&clauses](const char* what, const auto& names, const char* fault) {
    if (names.empty()) return;
    clauses.push_back(fmt::format("the {} {} {}", what, fmt::join(names, ", "), fault));
  };
  add("Prolog", unguarded, "does not begin by skipping railyardd's steps");
  add("Prolog", unseen, "cannot be read here");
  add("SPANK plugin", plugins, "has a job prolog");
  return printable(fmt::format("{}", fmt::join(clauses, ", and ")));
}

PrologDoubts doubt_prologs(const SlurmConf& conf, const Config& config,
                           const SlurmFields& running) {
  PrologDoubts doubts;
  const bool has_steps = config.daemon.collect_inventories || config.probe.retest;
  if (!has_steps || config.daemon.prolog_is_safe) return doubts;
  for (const std::string& pattern : prolog_patterns(conf, running)) {
    const std::vector<std::string> scripts = files_matching(pattern);
    if (scripts.empty()) doubts.unseen.push_back(pattern);
    for (const std::string& script : scripts) {
      try {
        if (!begins_with_guard(read_text_file(script))) doubts.unguarded.push_back(script);
      } catch (const InputError&) {
        doubts.unseen.push_back(script);
      }
    }
  }
  doubts.plugins = plugins_with_prologs(conf, running);
  return doubts;
}

}  // namespace railyard
