// cubesim's Ascend C interface for A2 and A3, written from the vendor's API reference.
// Each call appends a record that the simulator decodes. Nothing here computes a value or a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// Loads and stores are instrumented, to detect raw pointers into GM and UB; see scalar_access.h.
// The runtime's are not, so it must take users' data by value.
#pragma clang attribute push(__attribute__((no_sanitize("thread"))), apply_to = function)
#include "cubesim/types.h"
#include "cubesim/generated/constants.h"
#include "cubesim/float_conversions.h"
#include "cubesim/runtime.h"
#include "cubesim/operand.h"
#include "cubesim/generated/calls.h"
#include "cubesim/scalar_access.h"
#include "cubesim/launch.h"
#include "cubesim/tensors.h"
#include "cubesim/sync.h"
#include "cubesim/queues.h"
#include "cubesim/pipe.h"
#pragma clang attribute pop

#include "cubesim/cross_core.h"
#include "cubesim/system.h"
#include "cubesim/cross_core_gm.h"
#include "cubesim/scalar_std.h"
#include "cubesim/scalar_math.h"
#include "cubesim/debug.h"

// Copies and the cube
#include "cubesim/generated/cube.h"
#include "cubesim/atomic_modes.h"
#include "cubesim/copy_parameters.h"
#include "cubesim/copies.h"
#include "cubesim/copy_layouts.h"
#include "cubesim/load_parameters.h"
#include "cubesim/load_fractals.h"
#include "cubesim/load_image.h"
#include "cubesim/unit_flag.h"
#include "cubesim/mmad.h"
#include "cubesim/fixpipe.h"

// The vector unit
#include "cubesim/generated/vector.h"
#include "cubesim/generated/vector_reduction.h"
#include "cubesim/vector_mask.h"
#include "cubesim/vector_registers.h"
#include "cubesim/vector_elementwise.h"
#include "cubesim/vector_cast.h"
#include "cubesim/vector_select.h"
#include "cubesim/vector_operators.h"
#include "cubesim/vector_reduction.h"
#include "cubesim/vector_rearrangement.h"
#include "cubesim/vector_sort.h"
#include "cubesim/vector_intrinsics.h"

// Scalar utilities
#include "cubesim/scalar_cache_control.h"
#include "cubesim/system_registers.h"
#include "cubesim/system_tensor_list.h"

// The high-level vector API
#include "cubesim/layout.h"
#include "cubesim/high_level/tilings.h"
#include "cubesim/high_level/matrix.h"
#include "cubesim/high_level/expansion.h"
#include "cubesim/high_level/operations.h"
#include "cubesim/high_level/functions.h"
#include "cubesim/high_level/permutation.h"
#include "cubesim/high_level/elementwise.h"
#include "cubesim/high_level/softmax.h"
#include "cubesim/high_level/normalization.h"
#include "cubesim/high_level/welford.h"
#include "cubesim/high_level/reductions.h"
#include "cubesim/high_level/transforms.h"
#include "cubesim/high_level/quantization.h"
#include "cubesim/high_level/selection.h"
#include "cubesim/high_level/interpolation.h"

// High-level objects. object_headers.py adds matmul.h and convolution.h if a kernel uses them.
#include "cubesim/matmul_tiling.h"
