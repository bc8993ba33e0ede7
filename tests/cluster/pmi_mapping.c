// Prints which tasks share a node, as MPICH and its kin learn it from Slurm.
#include <slurm/pmi2.h>
#include <stdio.h>

int main(void) {
  int spawned = 0, size = 0, rank = 0, application = 0, found = 0;
  char mapping[PMI2_MAX_VALLEN] = "";
  if (PMI2_Init(&spawned, &size, &rank, &application) != PMI2_SUCCESS) return 1;
  PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &found);
  puts(mapping);
  return PMI2_Finalize();
}
