#include "topo/source/node/nvidia_smi.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <optional>
#include <set>

#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/hostlist.h"
#include "topo/base/process.h"
#include "topo/base/strings.h"
#include "topo/source/node/xml.h"
#include "topo/table/reader.h"
#include "topo/table/values.h"

namespace railyard {
namespace {

/// Without persistence mode it takes about a second for each GPU, and a sick driver hangs it.
constexpr std::chrono::seconds kSmiDeadline{15};
constexpr std::size_t kMaxSmiBytes = 64U << 20;
constexpr std::size_t kLongestDetail = 200;

struct HealthSign {
  std::string_view element;
  std::string_view value;
  NvlinkState state;
};

constexpr HealthSign kHealthSigns[] = {
    {"route_unhealthy", "true", NvlinkState::Unhealthy},
    {"bandwidth", "degraded", NvlinkState::Degraded},
    {"route_recovery_in_progress", "true", NvlinkState::Degraded},
    {"access_timeout_recovery", "true", NvlinkState::Degraded},
    {"summary", "unhealthy", NvlinkState::Unhealthy},
    {"summary", "limited capacity", NvlinkState::Degraded},
};

/// In small letters, without a remark such as "[Deprecated; see field Cliques]". Empty where the
/// driver has nothing to say.
std::string reported_value(std::string_view text) {
  text = trim(text);
  if (text.starts_with('[')) text.remove_prefix(1);
  std::string value = to_lower(trim(text.substr(0, text.find_first_of("[]"))));
  return value == "n/a" || value == "not supported" ? "" : value;
}

std::string value_in(const XmlElement& parent, std::string_view name) {
  return reported_value(parent.child(name).text);
}

void worsen(NvlinkReport& report, NvlinkState state, std::string_view detail) {
  if (state <= report.state) return;
  report.state = state;
  report.detail = printable(detail.substr(0, kLongestDetail));
}

/// NVML's words for a GPU that has fallen off the bus or hangs. nvidia-smi prints them in place of
/// a value, or of all its output.
bool tells_of_lost_gpu(std::string_view text) {
  const std::string lower = to_lower(text);
  return std::ranges::any_of(
      std::array{"gpu is lost", "gpu requires reset", "unable to determine the device handle"},
      [&lower](const char* words) { return lower.find(words) != lower.npos; });
}

/// The element in which a GPU says that it is lost, or null.
const XmlElement* sign_of_loss(const XmlElement& gpu) {
  for (const XmlElement& each : gpu.child("fabric").children) {
    // Sound GPUs give this error too, but for their fans and the like.
    if (tells_of_lost_gpu(each.text) || reported_value(each.text) == "unknown error") return &each;
  }
  const auto found = std::ranges::find_if(gpu.children, tells_of_lost_gpu, &XmlElement::text);
  return found == gpu.children.end() ? nullptr : &*found;
}

std::string reported_domain(const std::string& uuid, const std::string& clique) {
  return uuid.empty() ? "" : nvlink_domain_id(uuid, clique);
}

void read_fabric_health(const XmlElement& health, std::size_t gpu, NvlinkReport& report) {
  const auto note = [&](NvlinkState state, std::string_view element) {
    worsen(report, state,
           fmt::format("GPU {} has {}={}", gpu, element, health.child(element).text));
  };
  const std::string misconfigured = value_in(health, "incorrect_configuration");
  if (!misconfigured.empty() && misconfigured != "none") {
    note(NvlinkState::Unhealthy, "incorrect_configuration");
  }
  for (const HealthSign& sign : kHealthSigns) {
    if (value_in(health, sign.element) == sign.value) note(sign.state, sign.element);
  }
}

/// Adds the GPU's domain to `domains`, once it has registered.
void read_gpu_fabric(const XmlElement& fabric, std::size_t gpu, NvlinkReport& report,
                     std::set<std::string>& domains) {
  const std::string state = value_in(fabric, "state");
  const std::string status = value_in(fabric, "status");
  if (state == "not started" || state == "in progress") {
    worsen(report, NvlinkState::Unregistered, fmt::format("GPU {} has state={}", gpu, state));
  } else if (state.empty()) {
    domains.emplace();
  } else if (state != "completed") {
    throw InputError(fmt::format("the fabric's state is '{:.80}'", printable(state)));
  } else if (!status.empty() && status != "success") {
    worsen(report, NvlinkState::Unregistered, fmt::format("GPU {} has status={}", gpu, status));
  } else {
    domains.insert(reported_domain(value_in(fabric, "clusterUuid"), value_in(fabric, "cliqueId")));
    read_fabric_health(fabric.child("health"), gpu, report);
  }
}

/// `domains` are those of a node's GPUs, with an empty one for a GPU in none.
void settle_domain(const std::set<std::string>& domains, NvlinkReport& report) {
  if (domains.size() > 1) {
    std::vector<std::string> words(domains.begin(), domains.end());
    if (words.front().empty()) words.front() = "no domain";
    worsen(report, NvlinkState::Split, fmt::format("they report {}", fmt::join(words, " and ")));
  }
  if (report.state < NvlinkState::Unregistered && !domains.empty())
    report.domain = *domains.begin();
}

NvlinkReport unknown_because(std::string_view cause) {
  return {.detail = printable(cause.substr(0, 2 * kLongestDetail))};
}

/// The report for a line of `output` that tells of a lost GPU, if there is one.
std::optional<NvlinkReport> lost_gpu_report(std::string_view output) {
  while (!output.empty()) {
    const std::string_view line = trim(take_line(output));
    if (line.starts_with('<')) break;
    if (!tells_of_lost_gpu(line)) continue;
    NvlinkReport report;
    worsen(report, NvlinkState::Unhealthy, line);
    return report;
  }
  return std::nullopt;
}

/// Whether `word` is a cluster's UUID, and not a GPU's own. One that has lost a few of its 32
/// digits or one of its 4 dashes counts too, so that the error can name it.
bool is_like_cluster_uuid(std::string_view word) {
  constexpr int kLeastDigits = 28;
  constexpr int kLeastDashes = 3;
  const auto is_hex = [](unsigned char c) { return std::isxdigit(c) != 0; };
  return std::ranges::count_if(word, is_hex) >= kLeastDigits &&
         std::ranges::count(word, '-') >= kLeastDashes && !word.starts_with("GPU-") &&
         !word.starts_with("MIG-");
}

class DomainListReader {
 public:
  explicit DomainListReader(std::string_view text) : table_(text) {}

  std::vector<NamedNvlinkReport> read(const std::string& origin) && {
    table_.for_each_line(origin, [this] { read_line(); });
    if (!has_entry_) throw InputError(origin + ": no line has NODE CLUSTER_UUID CLIQUE_ID");
    std::vector<NamedNvlinkReport> reports;
    reports.reserve(answers_.size());
    for (const auto& [node, answer] : answers_) {
      NvlinkReport report = answer.trouble;
      if (report.state == NvlinkState::Unknown && !answer.domains.empty()) {
        report = {.state = NvlinkState::Sound};
      }
      settle_domain(answer.domains, report);
      reports.push_back({node, std::move(report)});
    }
    return reports;
  }

 private:
  struct Columns {
    /// Empty where pdsh's label names the node. A column called "name" is then the GPU's.
    std::optional<std::size_t> node;
    std::size_t uuid = 0;
    std::size_t clique = 0;
  };

  struct Answer {
    std::set<std::string> domains;
    /// What the node printed in place of a domain.
    NvlinkReport trouble;
  };

  static std::optional<Columns> columns_under(const Headings& headings, bool has_label) {
    const auto find = [&](std::initializer_list<const char*> words) -> std::optional<std::size_t> {
      for (const char* word : words) {
        for (std::size_t i = 0; i < headings.keys.size(); ++i) {
          if (headings.keys[i].find(word) != std::string::npos) return i;
        }
      }
      return std::nullopt;
    };
    const auto node = find({"node", "host", "name"});
    const auto uuid = find({"clusteruuid", "uuid"});
    const auto clique = find({"clique"});
    if (!uuid || !clique || uuid == clique) return std::nullopt;
    if (has_label) return Columns{std::nullopt, *uuid, *clique};
    if (!node || node == uuid || node == clique) return std::nullopt;
    return Columns{node, *uuid, *clique};
  }

  void read_line() {
    if (table_.line().starts_with('#')) return;
    const bool has_uuid_word =
        to_lower(table_.line().substr(0, table_.line().find('#'))).find("uuid") !=
        std::string::npos;
    const std::string_view label =
        has_uuid_word || !columns_ || !columns_->node ? table_.take_host() : "";
    if (has_uuid_word && take_headings(!label.empty())) return;
    if (read_row(label) || read_words(label)) return;
    // After a label comes whatever the node printed, such as an error.
    if (!label.empty()) return note_trouble(label);
    const std::string_view line = table_.line();
    if (tells_of_lost_gpu(line) || line.find("NVIDIA-SMI") != line.npos ||
        line.find("NVML") != line.npos) {
      return note_trouble(line.substr(0, line.find_first_of(" \t,;|")));
    }
    // Before the first entry, the line may be a title or the command that made the list.
    if (!line.empty() && !has_uuid_word && (has_entry_ || columns_)) refuse_line();
  }

  [[noreturn]] void refuse_line() const { table_.refuse("expected NODE CLUSTER_UUID CLIQUE_ID"); }

  bool take_headings(bool has_label) {
    // The command that made the list names the fields too.
    if (table_.line().find("--query") != std::string_view::npos) return false;
    const bool taken = table_.take_headings(
        [&](const Headings& headings) { return columns_under(headings, has_label) ? 1 : 0; });
    if (const auto& headings = table_.headings(); taken && headings) {
      columns_ = columns_under(*headings, has_label);
    }
    return taken;
  }

  bool read_row(std::string_view label) {
    if (!columns_) return false;
    const auto [node, uuid, clique] = *columns_;
    const Cells cells = table_.take_row();
    if (std::max({node.value_or(0), uuid, clique}) >= cells.size()) return false;
    const std::string_view hosts = node ? cells[*node] : label;
    const bool has_uuid = is_like_cluster_uuid(cells[uuid]) || reported_value(cells[uuid]).empty();
    if (hosts.empty() || !has_uuid) return false;
    add(expand_hostlist(hosts), cells[uuid], cells[clique].substr(0, cells[clique].find('#')));
    return true;
  }

  /// Without headings, the clique follows the UUID. Without a label, the nodes are all that comes
  /// before the UUID, since a host list may have commas.
  bool read_words(std::string_view label) {
    const std::string_view line = table_.line().substr(0, table_.line().find('#'));
    const std::vector<std::string_view> words = split(line, " \t,;|\"':");
    auto uuid = std::ranges::find_if(words, is_like_cluster_uuid);
    if (uuid == words.end()) {
      // As in "[N/A], [N/A]", from a node without a domain.
      if (words.size() < 2 || !reported_value(words[words.size() - 2]).empty()) return false;
      uuid -= 2;
    }
    if (words.end() - uuid < 2 || (label.empty() && uuid == words.begin())) refuse_line();
    if (words.end() - uuid > 2 && parse_number<unsigned>(uuid[1]) &&
        parse_number<unsigned>(uuid[2])) {
      table_.refuse("either number could be the clique id; add a line of headings");
    }
    std::vector<std::string> nodes =
        expand_hostlist(label.empty() ? std::string_view(words[0].begin(), uuid[-1].end()) : label);
    // A bare number beside a name is no node. It may be the GPU's index.
    const auto is_number = [](const std::string& name) {
      return parse_number<unsigned>(name).has_value();
    };
    if (!std::ranges::all_of(nodes, is_number)) std::erase_if(nodes, is_number);
    add(nodes, uuid[0], uuid[1]);
    return true;
  }

  void add(const std::vector<std::string>& nodes, std::string_view uuid, std::string_view clique) {
    budget_.spend(nodes.size());
    // A GPU that is still registering may have no clique yet.
    if (reported_value(clique).empty() && !reported_domain(reported_value(uuid), "0").empty()) {
      for (const std::string& node : nodes) note_trouble(node);
      return;
    }
    // A spreadsheet may write a whole number as 32766.0 or 32,766.
    const std::optional<double> number = parse_amount(clique, '.');
    const std::string domain = reported_domain(
        reported_value(uuid), number ? fmt::format("{}", *number) : reported_value(clique));
    for (const std::string& node : nodes) answers_[node].domains.insert(domain);
    has_entry_ = true;
  }

  void note_trouble(std::string_view node) {
    NvlinkReport& trouble = answers_[std::string(node)].trouble;
    const std::string_view line = table_.line();
    if (tells_of_lost_gpu(line)) worsen(trouble, NvlinkState::Unhealthy, line);
    if (trouble.detail.empty()) trouble = unknown_because(line);
  }

  TableReader table_;
  std::optional<Columns> columns_;
  std::map<std::string, Answer> answers_;
  NameBudget budget_;
  bool has_entry_ = false;
};

}  // namespace

NvlinkReport parse_nvidia_smi(std::string_view text, const std::string& origin) {
  if (std::optional<NvlinkReport> lost = lost_gpu_report(text)) return *lost;
  const XmlElement log = parse_xml(text, origin);
  if (log.name != "nvidia_smi_log") {
    throw InputError(origin + ": not the output of nvidia-smi -q -x");
  }
  NvlinkReport report{.state = NvlinkState::Sound};
  std::set<std::string> domains;
  std::size_t gpus = 0;
  for (const XmlElement& gpu : log.children) {
    if (gpu.name != "gpu") continue;
    try {
      if (const XmlElement* sign = sign_of_loss(gpu)) {
        worsen(report, NvlinkState::Unhealthy,
               fmt::format("GPU {} has {}={}", gpus, sign->name, trim(sign->text)));
      } else {
        read_gpu_fabric(gpu.child("fabric"), gpus, report, domains);
      }
      ++gpus;
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", gpu.child("fabric").place, error.what()));
    }
    const std::string chassis = value_in(gpu.child("platformInfo"), "chassis_serial_number");
    if (report.chassis.empty()) report.chassis = printable(chassis.substr(0, kLongestDetail));
  }
  if (gpus == 0) throw InputError(origin + ": it lists no GPU");
  settle_domain(domains, report);
  return report;
}

NvlinkReport load_nvidia_smi(const std::string& path) try {
  return parse_nvidia_smi(read_typed_file(path, kMaxSmiBytes), file_label(path));
} catch (const InputError& error) {
  return unknown_because(error.what());
}

NvlinkReport ask_nvidia_smi(const std::string& root, const Inventory& inventory) try {
  const std::string saved = root + "/nvidia-smi.xml";
  if (root != "/" && access(saved.c_str(), F_OK) == 0) return load_nvidia_smi(saved);
  const ProcessResult smi =
      run_process({{"nvidia-smi", "-q", "-x"}, own_environment()}, kSmiDeadline, SIGTERM);
  if (smi.timed_out) {
    return unknown_because(fmt::format("nvidia-smi did not answer in {} s", kSmiDeadline.count()));
  }
  if (smi.status == 0) return parse_nvidia_smi(smi.output, "nvidia-smi");
  if (std::optional<NvlinkReport> lost = lost_gpu_report(smi.errors + "\n" + smi.output)) {
    return *lost;
  }
  const bool has_gpus = std::ranges::count(inventory.gpus, GpuVendor::Nvidia, &Gpu::vendor) > 0;
  if (smi.status == 127 && (!has_gpus || root != "/")) return {};
  std::string_view said = trim(smi.errors.empty() ? smi.output : smi.errors);
  return unknown_because(
      fmt::format("nvidia-smi failed with status {}: {}", smi.status, take_line(said)));
} catch (const InputError& error) {
  return unknown_because(error.what());
}

std::vector<NamedNvlinkReport> parse_domain_list(std::string_view text, const std::string& origin) {
  return DomainListReader(text).read(origin);
}

}  // namespace railyard
