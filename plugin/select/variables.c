#include "plugin/select/variables.h"

#include <string.h>

static bool starts_with(const char* text, const char* prefix) {
  return xstrncmp(text, prefix, strlen(prefix)) == 0;
}

void append_variable(job_details_t* details, const char* assignment) {
  if (details->env_cnt == UINT16_MAX) return;
  xrecalloc(details->env_sup, details->env_cnt + 1, sizeof(char*));
  details->env_sup[details->env_cnt++] = xstrdup(assignment);
}

const char* find_variable(const job_details_t* details, const char* prefix) {
  for (uint16_t i = 0; i < details->env_cnt; i++) {
    if (starts_with(details->env_sup[i], prefix)) return details->env_sup[i] + strlen(prefix);
  }
  return NULL;
}

void remove_variables(job_details_t* details, const char* prefix) {
  uint16_t kept = 0;
  for (uint16_t i = 0; i < details->env_cnt; i++) {
    char* entry = details->env_sup[i];
    if (starts_with(entry, prefix)) {
      xfree(entry);
    } else {
      details->env_sup[kept++] = entry;
    }
  }
  details->env_cnt = kept;
}
