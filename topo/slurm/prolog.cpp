#include "topo/slurm/prolog.h"

#include <fmt/format.h>

#include <algorithm>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"
#include "topo/slurm/client.h"
#include "topo/slurm/slurm_conf.h"

namespace railyard {
namespace {

bool has_prolog_guard(const std::string& script) {
  return std::ranges::any_of(split(script, "\n"), [](std::string_view line) {
    return line.substr(0, line.find('#')).find("4294901760") != std::string_view::npos;
  });
}

}  // namespace

std::string PrologDoubts::names() const {
  std::vector<std::string> all = unguarded;
  all.insert(all.end(), unseen.begin(), unseen.end());
  return printable(fmt::format("{}", fmt::join(all, ", ")));
}

PrologDoubts doubt_prologs(const std::vector<std::string>& prologs, const std::string& slurm_conf,
                           const Config& config) {
  PrologDoubts doubts;
  const bool has_steps = config.daemon.collect_inventories || config.probe.retest;
  if (!has_steps || config.daemon.prolog_is_safe) return doubts;
  for (const std::string& prolog : prologs) {
    const std::vector<std::string> scripts = files_matching(SlurmConf{slurm_conf}.resolve(prolog));
    if (scripts.empty()) doubts.unseen.push_back(prolog);
    for (const std::string& script : scripts) {
      try {
        if (!has_prolog_guard(read_text_file(script))) doubts.unguarded.push_back(script);
      } catch (const InputError&) {
        doubts.unseen.push_back(script);
      }
    }
  }
  return doubts;
}

std::vector<std::string> running_prologs() {
  const SlurmFields config = slurm_config();
  // Versions that take several number them.
  if (const std::string only = config.get("Prolog"); !only.empty()) return {only};
  std::vector<std::string> prologs;
  for (;;) {
    std::string next = config.get(fmt::format("Prolog[{}]", prologs.size()));
    if (next.empty()) return prologs;
    prologs.push_back(std::move(next));
  }
}

}  // namespace railyard
