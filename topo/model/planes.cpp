#include "topo/model/planes.h"

#include "topo/model/map_queries.h"

namespace railyard {

bool has_own_rdma_port(const Node& node, const RailPort& port) {
  if (port.plane == 0) return true;
  return is_ethernet(port.rate) && port.guid != Guid{} &&
         port.guid != ports_on(node, port.rail).front().guid;
}

std::string plane_name(const RailMap& map, const Node& node, const RailPort& port) {
  const std::string& rail = map.at(port.rail).name;
  return port.plane > 0 && has_own_rdma_port(node, port) ? rail + "." + std::to_string(port.plane)
                                                         : rail;
}

}  // namespace railyard
