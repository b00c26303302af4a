#include "cuda/backend.h"
#include "roi_tokens/bindings.h"
#include "roi_tokens/kernels.cuh"

IMFA_KERNELS(library) { imfa::bind_roi_tokens<imfa::CudaBackend>(library); }
