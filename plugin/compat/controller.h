// The life of slurmctld itself.
#pragma once

#include "plugin/compat/slurm.h"

// slurmctld may exit without unloading its plugins, and the libraries under their threads end with
// it. Runs `action` first, though not in a forked child. A plugin has one such action.
void before_exit(void (*action)(void));

// False for a standby, and for a controller that is stopping or handing over. Needs no lock.
bool controller_is_in_control(void);
