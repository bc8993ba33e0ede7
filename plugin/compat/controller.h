// What differs between Slurm's versions in slurmctld's life, its partitions' topologies, and the
// loading of its own plugins.
#pragma once

#include "plugin/compat/slurm.h"
#include "plugin/engine/engine.h"

// slurmctld may exit without unloading its plugins, and the libraries under their threads end with
// it. Runs `action` first, though not in a forked child. A plugin has one such action.
void before_exit(void (*action)(void));

// False for a standby, and for a controller that is stopping or handing over. Needs no lock.
bool controller_is_in_control(void);

// Which topology plugin chooses a partition's nodes. Both need the job and node write locks.

// Blocks count as another topology in a release whose list of them cannot be read.
enum railyard_topology topology_of(const part_record_t* partition);

// As railyard_slurm::read_blocks. Nodes change blocks with no word to a select plugin, so nothing
// is remembered.
uint32_t number_blocks(const part_record_t* partition, uint32_t* out);

// The stock plugin that a wrapper hides. Each wrapper links its own copy and hides one plugin.

// Loads the first `file_name` in PluginDir that is not a wrapper and fits this Slurm, and runs its
// init(). On failure logs why and returns false; the wrapper's init() must then fail, which sends
// Slurm on to the next folder of PluginDir.
bool stock_open(const char* file_name);

// Runs the stock plugin's fini() and unloads it once each stock_open has been undone.
void stock_close(void);

// The address of a symbol of the open stock plugin, or NULL.
void* stock_symbol(const char* name);

// The stock plugin's version of a function that the wrapper also defines.
#define STOCK(function) ((__typeof__(&(function)))stock_symbol(#function))

// Exports `name` as the stock plugin's function of that name, whatever its signature. Slurm looks
// its symbols up after init(), and the lookup of an indirect function returns what the resolver
// does, so Slurm then calls the stock code with no wrapper in between.
#define FORWARD_TO_STOCK(name)                                                              \
  static void (*resolve_##name(void))(void) { return (void (*)(void))stock_symbol(#name); } \
  void forward_##name(void) __asm__(#name) __attribute__((ifunc("resolve_" #name)));
