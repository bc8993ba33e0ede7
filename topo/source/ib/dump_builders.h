// Turns the parsed lines of one dump into a fabric. The lines' text must outlive the builder.
// Errors are InputErrors that leave the file and the line to the caller.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "topo/source/ib/dump.h"
#include "topo/source/ib/dump_lines.h"

namespace railyard {

/// The full form: a record for each device, followed by its ports.
class RecordBuilder {
 public:
  void add(const AttributeLine& line);
  void add(const RecordLine& line);
  void add(const PortLine& line);
  void set_last_port_state(PortState state);
  bool empty() const { return names_.empty() && !attributes_pending_; }
  /// Throws if the dump is incomplete or contradicts itself.
  Dump finish() &&;

 private:
  /// A device's quoted identifier. Until finish(), Port::peer is a position in names_.
  struct Name {
    std::string_view id;
    std::optional<std::uint32_t> device;
  };

  std::uint32_t intern(std::string_view id);
  void resolve_peers();
  std::size_t pair_ports();

  Cabling fabric_;
  std::vector<Name> names_;
  std::unordered_map<std::string_view, std::uint32_t> name_positions_;
  std::unordered_set<Guid> guids_;
  Device attributes_;
  bool attributes_pending_ = false;
  std::optional<std::uint32_t> current_;
  std::uint16_t current_lid_ = 0;
  std::optional<std::uint16_t> last_port_;
};

/// The -p form: a line for each port, which describes both ends of its cable.
class ReportBuilder {
 public:
  void add(const ReportLine& line);
  bool empty() const { return fabric_.devices.empty(); }
  /// Any part of such a dump is a fabric, so a lack of lines is only a warning.
  Dump finish() &&;

 private:
  std::uint32_t device_of(const ReportEnd& end);

  Cabling fabric_;
  std::unordered_map<Guid, std::uint32_t> positions_;
  /// The cabled ports that have had their own line, as device << 16 | number.
  std::unordered_set<std::uint64_t> listed_;
  std::vector<std::string> conflicts_;
};

}  // namespace railyard
