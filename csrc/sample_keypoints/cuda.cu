#include "cuda/backend.h"
#include "sample_keypoints/bindings.h"
#include "sample_keypoints/kernels.cuh"

IMFA_KERNELS(library) { imfa::bind_sample_keypoints<imfa::CudaBackend>(library); }
