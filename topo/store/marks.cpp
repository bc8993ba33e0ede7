#include "topo/store/marks.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <deque>
#include <system_error>

#include "topo/base/file.h"
#include "topo/model/finding_reach.h"
#include "topo/model/map_queries.h"
#include "topo/store/codec.h"

namespace railyard {

void visit_fields(RecordOf<Remark> auto& remark, auto& visitor) {
  visitor.optional("reason", remark.reason);
  visitor.optional("by", remark.by);
  visitor.optional("at", remark.at);
}

void visit_fields(RecordOf<PortMark> auto& mark, auto& visitor) {
  visitor.field("node", mark.node);
  visitor.field("port", mark.port);
  visit_fields(mark.remark, visitor);
}

void visit_fields(RecordOf<Silence> auto& silence, auto& visitor) {
  visitor.field("id", silence.id);
  visitor.optional("kind", silence.kind);
  visitor.optional("until", silence.until);
  visit_fields(silence.remark, visitor);
}

void visit_fields(RecordOf<Repair> auto& repair, auto& visitor) {
  visitor.sparse("node", repair.node, "");
  visitor.sparse("hca", repair.hca, "");
  visitor.sparse("switch", repair.switch_name, "");
  visitor.sparse("port", repair.port, std::nullopt);
  visitor.optional("revision", repair.revision);
  visit_fields(repair.remark, visitor);
}

void visit_fields(RecordOf<Marks> auto& marks, auto& visitor) {
  visitor.optional("revision", marks.revision);
  visitor.field("ports", marks.ports);
  visitor.field("silences", marks.silences);
  visitor.sparse("repairs", marks.repairs, std::vector<Repair>{});
}

namespace {

constexpr JsonFormat kMarksFormat{
    .noun = "file of marks", .advice = "correct the file, or remove it and make its marks again"};
constexpr std::size_t kMaxMarksBytes = std::size_t{1} << 26;

// Only the folder's owner and root can open it, so no other user can keep them waiting.
void lock_marks(const std::string& folder, std::deque<OpenFile>& locks) {
  const std::string path = folder + "/railyard_marks.lock";
  const int fd = locks.emplace_back(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)).fd();
  struct stat owner {};
  if (fd < 0 || stat(folder.c_str(), &owner) != 0 || fchown(fd, owner.st_uid, -1) != 0 ||
      flock(fd, LOCK_EX) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot lock " + path);
  }
}

Finding marked_finding(const RailMap& map, const Node& node, const RailPort& port,
                       const PortMark& mark) {
  Finding finding = location_of(map, node, port);
  finding.kind = FindingKind::MarkedPort;
  finding.message = fmt::format(
      "{0} {1}{2} was taken out of use by {3} ({4}); put it back with 'railyard mark {0} {1} "
      "--clear'",
      node.name, mark.port, port.leaf ? ", at " + leaf_port_of(map, port) + "," : "",
      mark.remark.by, mark.remark.reason);
  return finding;
}

void take_over_record(Finding& marked, std::vector<Finding>& findings) {
  const auto recurring = std::ranges::find_if(findings, [&](const Finding& each) {
    return each.kind == FindingKind::RecurringFault && each.node == marked.node &&
           each.hca == marked.hca && each.switch_name == marked.switch_name &&
           each.port == marked.port;
  });
  if (recurring == findings.end()) return;
  marked.message += recurring->message.substr(recurring->message_without_record().size());
  marked.episodes = std::move(recurring->episodes);
  findings.erase(recurring);
}

}  // namespace

// The HCA may have got its name since it was marked by its rail.
bool PortMark::names(const RailMap& map, const RailPort& own) const {
  return port == port_word(map, own) || port == map.at(own.rail).name;
}

bool Repair::covers(const Finding& place) const {
  return (node.empty() || node == place.node) && (hca.empty() || hca == place.hca) &&
         (switch_name.empty() || switch_name == place.switch_name) && (!port || port == place.port);
}

const Silence* Marks::silence_of(std::string_view id, std::int64_t now) const {
  const auto found = std::ranges::find(silences, id, &Silence::id);
  return found != silences.end() && now < found->until ? &*found : nullptr;
}

std::string marks_path(const std::string& folder) { return folder + "/railyard_marks.json"; }

Marks load_marks(std::span<const std::string> folders) {
  Marks newest;
  for (const std::string& folder : folders) {
    const std::string path = marks_path(folder);
    const int error = stamp_of(path).error;
    const bool closed = error == EACCES && &folder != folders.data();
    if (error == ENOENT || error == ENOTDIR || closed) continue;
    Marks marks;
    read_stored_json(kMarksFormat, read_text_file(path, kMaxMarksBytes), path, marks);
    if (marks.revision >= newest.revision) newest = std::move(marks);
  }
  return newest;
}

void save_marks(const std::string& folder, const Marks& marks) {
  write_file_atomically(marks_path(folder), to_stored_json(kMarksFormat, marks));
}

void change_marks(std::span<const std::string> folders, const std::function<void(Marks&)>& change) {
  std::vector<std::string> writable;
  std::deque<OpenFile> locks;
  for (const std::string& folder : folders) {
    if (access(folder.c_str(), W_OK) != 0) continue;
    lock_marks(folder, locks);
    writable.push_back(folder);
  }
  Marks marks = load_marks(folders);
  const std::int64_t now = std::time(nullptr);
  std::erase_if(marks.silences, [now](const Silence& silence) { return silence.until <= now; });
  std::erase_if(marks.repairs,
                [now](const Repair& repair) { return repair.remark.at < now - kRecordSeconds; });
  // The clock puts this after a copy that this user cannot read.
  marks.revision = std::max(marks.revision + 1, now);
  change(marks);
  std::string failure = fmt::format("cannot write in {}; run this on the controller's host",
                                    fmt::join(folders, " or "));
  bool saved = false;
  for (const std::string& folder : writable) {
    try {
      save_marks(folder, marks);
      saved = true;
    } catch (const std::system_error& error) {
      failure = error.what();
    }
  }
  if (!saved) throw std::runtime_error(failure);
}

std::string port_word(const RailMap& map, const RailPort& port) {
  if (port.hca.empty()) return map.at(port.rail).name;
  return port.hca_port == 1 ? port.hca : fmt::format("{}:{}", port.hca, port.hca_port);
}

void apply_marks(const Marks& marks, RailMap& map) {
  if (marks.ports.empty()) return;
  const NodeIndex index(map);
  for (const PortMark& mark : marks.ports) {
    const std::optional<NodeId> id = index.find(mark.node);
    if (!id) continue;
    Node& node = map.nodes[index_of(*id)];
    for (RailPort& port : node.ports) {
      if (!mark.names(map, port)) continue;
      mark_port(port, FindingKind::MarkedPort);
      Finding finding = marked_finding(map, node, port, mark);
      take_over_record(finding, map.findings);
      map.findings.push_back(std::move(finding));
    }
  }
}

void drop_silenced(const Marks& marks, std::int64_t now, RailMap& map) {
  if (marks.silences.empty()) return;
  std::erase_if(map.findings, [&](const Finding& finding) {
    return marks.silence_of(id_of(finding), now) != nullptr;
  });
}

}  // namespace railyard
