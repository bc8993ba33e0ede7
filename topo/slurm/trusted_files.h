// Root runs programs that railyard.conf names, and writes in StateDir, so no other user may be able
// to change any of them. The trusted users are root, this process's user, SlurmUser, and the owner
// of slurm.conf, who can name a Prolog anyway.
#pragma once

#include <string>

#include "topo/config/config.h"

namespace railyard {

/// How another user could have written, replaced or created `path`, with the repair; or empty. It
/// covers every folder and symbolic link on the way. In a sticky folder, only an entry's owner can
/// replace it.
std::string why_untrusted(const std::string& path);

/// Throws InputError with that.
void require_trusted(const std::string& path);

/// For a node's slurmstepd, which gains nothing by a refusal where slurm.conf itself is not
/// trusted.
void require_as_trusted_as_slurm(const std::string& path);

/// As load_config, which it calls only for a trusted file.
Config load_trusted_config(const std::string& path);

/// Requires that of StateDir and its files, and of the programs that `config` names for railyardd's
/// steps, as far as this host has them.
void require_trusted_paths(const Config& config);

}  // namespace railyard
