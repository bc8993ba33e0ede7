#include "topo/store/printed_json.h"

#include "topo/store/map_fields.h"

namespace railyard {
namespace {

struct FindingMembers {
  void field(const char* name, FindingKind kind) { json[name] = to_string(kind); }
  void field(const char* name, const std::string& text) { json[name] = text; }
  void field(const char* name, std::optional<std::uint16_t> port) { json[name] = port.value_or(0); }
  void field(const char* name, const std::vector<LostCable>& cables) {
    for (const LostCable& cable : cables) {
      FindingMembers ends{Json::objectValue};
      visit_fields(cable, ends);
      json[name].append(ends.json);
    }
  }
  void sparse(const char* name, const auto& value, const auto& usual) {
    if (value != usual) field(name, value);
  }

  Json::Value json;
};

}  // namespace

Json::Value finding_json(const Finding& finding) {
  FindingMembers members;
  visit_fields(finding, members);
  members.field("severity", to_string(facts_of(finding.kind).severity));
  members.field("repair", std::string(facts_of(finding.kind).repair));
  return members.json;
}

}  // namespace railyard
