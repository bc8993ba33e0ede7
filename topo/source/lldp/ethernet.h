#pragma once

#include "topo/infer/lldp.h"
