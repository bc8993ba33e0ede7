// What the plugin does in each of SPANK's contexts. No exception leaves these functions.
#pragma once

#include <slurm/spank.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/// --rails and its kin. Slurm itself carries their values to the controller and the nodes.
void railyard_register_options(spank_t spank);

/// In sbatch, salloc and srun, before they read their options: a new job does not take the order
/// or the layout of the job that submits it.
void railyard_client_drop_inherited_options(void);

/// After the options of each part of the job. False, after an error line, if its layout, its
/// segments or its spares do not fit its size.
bool railyard_client_check_options(spank_t spank);

/// In srun, before it asks for a step: keeps a step of the job's working size off the spares, and
/// gives an --async one the rank order, which Slurm launches without srun.
void railyard_client_prepare_step(void);

/// In srun, between the step's creation and its launch: numbers the tasks in rank order if the
/// job, the step or the site asks for that, or says in one line why it cannot.
void railyard_client_order_tasks(spank_t spank);

/// In sbatch, salloc and srun: takes this node's hints out of the command's environment, so that
/// they reach no other node, not even one without the plugin. A new job also loses its parent's
/// plan.
void railyard_client_drop_hints(bool is_new_job);

/// In slurmstepd: reads the railyard.conf that conf=PATH in plugstack.conf names, or else the one
/// beside slurmd's slurm.conf.
void railyard_step_load_config(int count, char* arguments[]);

/// In slurmstepd: reads the node's HCAs and GPUs, once for all of the step's tasks.
void railyard_step_read_node(spank_t spank);
/// Then sets the variables that all of them start from. It reads nccl.conf and ucx.conf as the
/// user; the job's environment chooses no other file that the plugin reads.
void railyard_step_prepare(spank_t spank);

/// The stages that a probe before a batch script passes first; see probe.h.
void railyard_step_plan_probe(spank_t spank);
void railyard_step_task_is_confined(void);
void railyard_step_fork_probe(spank_t spank);

/// In the task, which has no privilege left: sets its variables, and runs the probe if one is due.
void railyard_step_prepare_task(spank_t spank);

#ifdef __cplusplus
}
#endif
