// Keeps a crash in Railyard's code from repeating. A thread that dies inside that code leaves a
// file in StateSaveLocation, and while the file is there the plugins only pass calls on. Valid C
// and C++.
#pragma once

#ifdef __cplusplus
#include <cstdint>
#include <string>
extern "C" {
#else
#include <stdint.h>
#endif

/// The calling thread runs Railyard's code between these two, which may nest. `job` is 0 for none.
void railyard_enter(uint32_t job);
void railyard_leave(void);

/// For an exit handler, since Slurm's fatal() exits. Says whether this thread is in Railyard's
/// code.
int railyard_note_exit(void);

#ifdef __cplusplus
}

namespace railyard {

/// Installs the handlers, once. They pass each signal on to the handler that was there before.
void guard_against_crashes(const std::string& state_save_location);

}  // namespace railyard
#endif
