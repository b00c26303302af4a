#pragma once

#include <cstdlib>
#include <string_view>

namespace imfa::cpu {

// The widest vectors this processor has, capped by PyTorch's ATEN_CPU_CAPABILITY.
inline int vector_bytes() {
  static const int bytes = [] {
#ifdef __x86_64__
    const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
    const std::string_view cap = variable ? variable : "";
    if (cap == "default" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
      return 16;
    }
    return cap != "avx2" && __builtin_cpu_supports("avx512vl") ? 64 : 32;
#else
    return 16;
#endif
  }();
  return bytes;
}

}  // namespace imfa::cpu
