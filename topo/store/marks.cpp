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

void visit_fields(RecordOf<Marks> auto& marks, auto& visitor) {
  visitor.optional("revision", marks.revision);
  visitor.field("ports", marks.ports);
  visitor.field("silences", marks.silences);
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
  Finding finding{.kind = FindingKind::MarkedPort, .node = node.name, .hca = port.hca};
  if (port.leaf) {
    finding.switch_name = map.at(*port.leaf).name;
    finding.port = port.leaf_port;
  }
  finding.message = fmt::format(
      "{0} {1}{2} was taken out of use by {3} ({4}); put it back with 'railyard mark {0} {1} "
      "--clear'",
      node.name, mark.port,
      port.leaf ? fmt::format(", at {} port {},", finding.switch_name,
                              port_word(map.at(*port.leaf).port_names, port.leaf_port))
                : "",
      mark.remark.by, mark.remark.reason);
  return finding;
}

}  // namespace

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
  change(marks);
  // The clock puts this after a copy that this user cannot read.
  marks.revision = std::max(marks.revision + 1, now);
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
      // The HCA may have got its name since it was marked by its rail.
      if (mark.port != port_word(map, port) && mark.port != map.at(port.rail).name) continue;
      mark_port(port, FindingKind::MarkedPort);
      map.findings.push_back(marked_finding(map, node, port, mark));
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
