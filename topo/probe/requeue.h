// Whether and how a batch job moves away from the nodes that its probe found bad.
#pragma once

#include <span>
#include <string>

#include "topo/slurm/client.h"

namespace railyard {

/// Why a requeue would fail or leave the job pending forever; empty when it would not. `nodes` are
/// those that the job may use. A spare must be in service and at least equal a bad node in CPUs,
/// memory and GPUs, and have its features if the job asks for any.
std::string requeue_obstacle(const SlurmJob& job, std::span<const std::string> bad,
                             std::span<const SlurmNode> nodes);

/// The nodes of the job's partition and reservation. Throws std::runtime_error.
std::vector<SlurmNode> nodes_open_to(const SlurmJob& job);

/// Requeues this process's own job and adds `bad` to its excluded nodes. From here on the process
/// ignores the SIGTERM that ends the job. Throws std::runtime_error if the job was not requeued.
void requeue_away(const SlurmJob& job, std::span<const std::string> bad);

}  // namespace railyard
