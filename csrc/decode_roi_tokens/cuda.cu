#include "cuda/backend.h"
#include "decode_roi_tokens/attention.cuh"
#include "decode_roi_tokens/bindings.h"
#include "decode_roi_tokens/kernels.cuh"

IMFA_KERNELS(library) { imfa::bind_decode_roi_tokens<imfa::CudaBackend>(library); }
