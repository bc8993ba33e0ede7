// The members of each object in map.json, stated once for the reader and the writer.
//
// A field that is added to a released format version must be a sparse one: those are left out when
// they hold the given default, so that older files still load.
#pragma once

#include "topo/model/map_queries.h"
#include "topo/model/rail_map.h"
#include "topo/store/codec.h"

namespace railyard {

inline auto spelling_of(Shape) { return words_in<Shape>(kShapeWords); }
inline auto spelling_of(Routing) { return words_in<Routing>(kRoutingWords, Routing::Unknown); }
inline constexpr std::array<std::string_view, 4> kSourceWords{"scan", "links", "port_topology",
                                                              "node_topology"};
inline auto spelling_of(Source) { return words_in<Source>(kSourceWords); }
inline auto spelling_of(Health) { return words_in<Health>(kHealthWords); }
inline auto spelling_of(Identity) { return words_in<Identity>(kIdentityWords); }
inline auto spelling_of(FindingSeverity) { return words_in<FindingSeverity>(kSeverityWords); }

inline auto spelling_of(FindingKind) {
  return Spelling{FindingKind::Unknown, [](FindingKind kind) { return facts_of(kind).name; },
                  finding_kind_named};
}

inline auto spelling_of(Guid) {
  return Spelling{Guid{0x0002c90300000001}, [](Guid guid) { return to_string(guid); }, parse_guid};
}

inline auto spelling_of(LinkRate) {
  return Spelling{LinkRate{4, Speed::HDR}, [](LinkRate rate) { return to_string(rate); },
                  parse_link_rate};
}

void visit_fields(RecordOf<Rail> auto& rail, auto& visitor) { visitor.field("name", rail.name); }

void visit_fields(RecordOf<NvlinkDomain> auto& domain, auto& visitor) {
  visitor.field("name", domain.name);
  visitor.field("id", domain.id);
}

void visit_fields(RecordOf<Group> auto& group, auto& visitor) {
  visitor.field("name", group.name);
  visitor.field("island", group.island);
  visitor.field("pod", group.pod);
  visitor.field("leaves", group.leaves);
  visitor.field("nodes", group.nodes);
}

void visit_fields(RecordOf<RailPort> auto& port, auto& visitor) {
  visitor.field("hca", port.hca);
  visitor.sparse("hca_port", port.hca_port, 1);
  visitor.field("guid", port.guid);
  visitor.field("leaf", port.leaf);
  visitor.field("leaf_port", port.leaf_port);
  visitor.field("cabled_rail", port.cabled_rail);
  visitor.field("rate", port.rate);
  visitor.field("health", port.health);
  visitor.sparse("rail", port.rail, port.cabled_rail);
  visitor.sparse("plane", port.plane, 0);
  visitor.sparse("stale", port.stale, false);
  visitor.sparse("extra_gpus", port.extra_gpus, GpuMask{0});
}

void visit_fields(RecordOf<Node> auto& node, auto& visitor) {
  visitor.field("name", node.name);
  visitor.field("group", node.group);
  visitor.field("identity", node.identity);
  visitor.field("gpu_ports", node.gpu_ports);
  visitor.sparse("domain", node.domain, std::nullopt);
  visitor.sparse("nvlink", node.nvlink, Health::Ok);
  visitor.field("ports", node.ports);
}

void visit_fields(RecordOf<PortName> auto& port, auto& visitor) {
  visitor.field("number", port.number);
  visitor.field("name", port.name);
}

void visit_fields(RecordOf<Switch> auto& device, auto& visitor) {
  visitor.field("name", device.name);
  visitor.field("guid", device.guid);
  visitor.field("tier", device.tier);
  visitor.field("uplink_gbps", device.uplink_gbps);
  visitor.field("downlink_gbps", device.downlink_gbps);
  visitor.sparse("ethernet", device.ethernet, false);
  visitor.sparse("port_names", device.port_names, std::vector<PortName>{});
  visitor.sparse("routed_network", device.routed_network, 0U);
}

void visit_fields(RecordOf<Trunk> auto& trunk, auto& visitor) {
  visitor.field("a", trunk.a);
  visitor.field("b", trunk.b);
  visitor.sparse("cables", trunk.cables, 1);
}

void visit_fields(RecordOf<LostCable> auto& cable, auto& visitor) {
  visitor.sparse("port", cable.port, std::nullopt);
  visitor.sparse("peer", cable.peer, "");
  visitor.sparse("peer_port", cable.peer_port, std::nullopt);
}

void visit_fields(RecordOf<Finding> auto& finding, auto& visitor) {
  visitor.field("kind", finding.kind);
  visitor.field("message", finding.message);
  visitor.sparse("node", finding.node, "");
  visitor.sparse("hca", finding.hca, "");
  visitor.sparse("switch", finding.switch_name, "");
  visitor.sparse("port", finding.port, std::nullopt);
  visitor.sparse("group", finding.group, "");
  visitor.sparse("cables", finding.cables, std::vector<LostCable>{});
  visitor.sparse("episodes", finding.episodes, std::vector<std::int64_t>{});
}

void visit_fields(RecordOf<LeftOut> auto& left_out, auto& visitor) {
  visitor.field("reason", left_out.reason);
  visitor.field("hosts", left_out.hosts);
}

void visit_fields(RecordOf<Reason> auto& reason, auto& visitor) {
  visitor.field("reason", reason.reason);
  visitor.field("hosts", reason.hosts);
  visitor.sparse("hca", reason.hca, "");
}

/// What map.json holds of a finding, with its severity and repair.
struct PrintedFinding {
  const Finding& finding;
};

void visit_fields(const PrintedFinding& printed, auto& visitor) {
  visit_fields(printed.finding, visitor);
  visitor.shown("severity", facts_of(printed.finding.kind).severity);
  visitor.shown("repair", std::string(facts_of(printed.finding.kind).repair));
}

void visit_fields(RecordOf<Fabric> auto& fabric, auto& visitor) {
  visitor.field("shape", fabric.shape);
  visitor.field("rail_optimized", fabric.rail_optimized);
  visitor.field("rails_joined", fabric.rails_joined);
  visitor.field("hierarchical", fabric.hierarchical);
  visitor.field("sharp", fabric.sharp);
  visitor.field("oversubscription", fabric.oversubscription);
  visitor.field("tiers", fabric.tiers);
  visitor.sparse("ethernet", fabric.ethernet, false);
  visitor.sparse("spines_known", fabric.spines_known, true);
  visitor.sparse("routing", fabric.routing, Routing::Unknown);
  visitor.sparse("source", fabric.source, Source::Scan);
}

/// `overall` is overall_fabric(map), which stands for each fabric of a file without "fabrics".
void visit_fields(RecordOf<RailMap> auto& map, RecordOf<Fabric> auto& overall, auto& visitor) {
  visitor.field("scanned_at", map.scanned_at);
  visit_fields(overall, visitor);
  visitor.sparse("fabrics", map.fabrics, std::vector<Fabric>{overall});
  visitor.sparse("left_out", map.left_out, std::vector<LeftOut>{});
  visitor.sparse("reasons", map.reasons, std::vector<Reason>{});
  visitor.field("pods", map.pods);
  visitor.field("rails", map.rails);
  visitor.field("findings", map.findings);
  visitor.sparse("nvlink_domains", map.domains, std::vector<NvlinkDomain>{});
  visitor.field("groups", map.groups);
  visitor.field("nodes", map.nodes);
  visitor.field("switches", map.switches);
  visitor.field("trunks", map.trunks);
}

}  // namespace railyard
