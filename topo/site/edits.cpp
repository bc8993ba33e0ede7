#include "topo/site/edits.h"

#include <fmt/format.h>

#include <algorithm>

#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

// Keeps the other pairs that may share the key's line.
Edit set_slurm_key(const SlurmConf& conf, const std::string& key, const std::string& value,
                   std::string reason) {
  const SlurmConfLine* line = conf.find(key);
  if (line == nullptr) return {conf.path, std::nullopt, key + "=" + value, std::move(reason)};
  std::string text = line->text;
  const std::string old = conf.value(key);
  const std::size_t equals = text.find('=', to_lower(text).find(to_lower(key)));
  text.replace(text.find(old, equals + 1), old.size(), value);
  return {line->file, *line, text, std::move(reason)};
}

std::optional<Edit> plugin_dir_edit(const SiteFiles& site) {
  std::vector<std::string> folders = site.plugin_dirs;
  const std::string ours = site.controller_plugin_dir();
  if (!folders.empty() && same_path(folders[0], ours)) return std::nullopt;
  std::erase_if(folders, [&](const std::string& folder) { return same_path(folder, ours); });
  folders.insert(folders.begin(), ours);
  return set_slurm_key(site.slurm, "PluginDir", fmt::format("{}", fmt::join(folders, ":")),
                       "The first folder must exist, even empty, on every host that reads "
                       "slurm.conf; the railyard package creates it.");
}

std::optional<Edit> select_type_edit(const SiteFiles& site) {
  const std::string type = site.slurm.value("SelectType");
  if (type == "select/cons_tres") return std::nullopt;
  return set_slurm_key(
      site.slurm, "SelectType", "select/cons_tres",
      type == "select/cons_res"
          ? "Railyard works inside select/cons_tres."
          : "Railyard works inside select/cons_tres. If `scontrol show config` "
            "names another plugin, drain first: Slurm loses its jobs on this change.");
}

bool lacks_topology_plugin(const SiteFiles& site) {
  const std::string plugin = site.slurm.value("TopologyPlugin");
  return plugin.empty() || plugin == "topology/none" || plugin == "topology/default" ||
         plugin == "topology/flat";
}

std::optional<Edit> topology_plugin_edit(const SiteFiles& site) {
  if (site.has_topology_yaml || !lacks_topology_plugin(site)) return std::nullopt;
  return set_slurm_key(site.slurm, "TopologyPlugin", "topology/tree",
                       "This shows the rails in scontrol. It also makes stock Slurm place by the "
                       "tree, in shadow mode too.");
}

std::optional<Edit> plugstack_edit(const SiteFiles& site) {
  const std::string reason =
      "On every compute and login node. Under 'required', a missing plugin would stop slurmd.";
  for (const SlurmConfLine& line : site.plugstack.lines) {
    const auto words = split(line.text, " \t");
    if (words.size() < 2 || !words[1].ends_with("spank_railyard.so")) continue;
    if (words[0] == "optional") return std::nullopt;
    return Edit{line.file, line, "optional" + line.text.substr(words[0].size()), reason};
  }
  return Edit{site.plugstack.path, std::nullopt, "optional " + site.spank_plugin(), reason};
}

}  // namespace

std::vector<Edit> needed_edits(const SiteFiles& site) {
  std::vector<Edit> edits;
  SiteFiles edited = site;
  for (const auto find_edit :
       {plugin_dir_edit, select_type_edit, topology_plugin_edit, plugstack_edit}) {
    const std::optional<Edit> edit = find_edit(edited);
    if (!edit) continue;
    edits.push_back(*edit);
    // Two keys may share a line, and the second edit must build on the first.
    for (SlurmConfLine& line : edited.slurm.lines) {
      if (edit->replaces && line.place() == edit->replaces->place()) line.text = edit->text;
    }
  }
  return edits;
}

bool uses_tree(const SiteFiles& site) {
  return !site.has_topology_yaml &&
         (lacks_topology_plugin(site) || site.slurm.value("TopologyPlugin") == "topology/tree");
}

std::string topology_command(const SiteFiles& site) {
  const char* format = site.has_topology_yaml ? "yaml" : uses_tree(site) ? "tree" : "block";
  const std::string file =
      site.has_topology_yaml ? site.slurm.resolve("topology.yaml") : site.topology.path;
  const std::string nodes =
      site.nodes.empty() ? "" : fmt::format(" --nodes '{}'", compress_hostlist(site.nodes));
  // Through a second file, so that a failed export cannot empty the one in use.
  return fmt::format("railyard export --format {0}{1} >{2}.new && mv -b {2}.new {2}", format, nodes,
                     file);
}

}  // namespace railyard
