// A local port, open for management queries through libibmad.
#pragma once

#include <infiniband/mad.h>

#include <memory>
#include <string>

#include "topo/source/ib/scan.h"

namespace railyard {

using MadPort = std::unique_ptr<ibmad_port, void (*)(ibmad_port*)>;

/// Null if it cannot be opened. It sends each query only once.
inline MadPort open_mad_port(const LocalPort& via, int management_class) {
  std::string hca = via.hca;
  MadPort port(mad_rpc_open_port(hca.data(), via.number, &management_class, 1), mad_rpc_close_port);
  // The library counts the first try as one.
  if (port) mad_rpc_set_retries(port.get(), 1);
  return port;
}

}  // namespace railyard
