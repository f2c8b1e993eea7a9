// The parts of the CUDA driver, CUDA runtime and NVML interfaces that the fake GPU implements, so that
// test programs compile without a toolkit. Versioned names are spelled out: cuMemAlloc_v2, not cuMemAlloc.
#pragma once

#include "api/driver.h"
#include "api/nvml.h"
#include "api/runtime.h"
