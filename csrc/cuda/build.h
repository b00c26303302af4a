// What only nvcc knows about this build.
#pragma once

#include <string>
#include <vector>

namespace imfa::cuda {

std::string toolkit_version();
std::vector<int> architectures();  // 90 for sm_90

}  // namespace imfa::cuda
