// The stock plugin that a wrapper hides. Each wrapper links its own copy and hides one plugin.
#pragma once

#include "plugin/compat/slurm.h"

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
