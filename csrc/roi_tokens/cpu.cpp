#include "cpu/backend.h"
#include "cpu/regions.h"
#include "cpu/rows.h"
#include "roi_tokens/bindings.h"

namespace imfa::cpu {

template <class T>
void run(Device, const Pool<T>& job) {
  if (!job.pooled && !job.normed) return;
  const int side = job.boxes.side, channels = job.levels.maps[0].channels;
  const int64_t cost = int64_t{4} * side * side * channels;
  parallel<T>(job.boxes.count, cost, [&](auto simd, int64_t begin, int64_t end) {
    RegionReader<T> reader;
    for (int box = begin; box < end; ++box) {
      const int level = job.boxes.level(box);
      const Map<const T>& map = job.levels.maps[level];
      reader.aim(map, std::max(job.boxes.image(box), 0), job.boxes.region(box, level, map), side);
      for (int bin = 0; bin < side * side; ++bin) {
        const int64_t token = int64_t{box} * side * side + bin;
        const Blend<T> blend = reader.bin(bin / side, bin % side);
        T* row = (job.pooled ? job.pooled : job.normed) + token * job.pooled_width;
        blend.into(simd, row, job.addend ? job.addend + token * channels : nullptr);
        for (int c = channels; c < job.pooled_width; ++c) {
          row[c] = c == channels ? blend.coverage() : 0;
        }
        if (job.normed) normalize(row, job.norm, job.normed + token * channels);
      }
    }
  });
}

IMFA_KERNELS(library) { bind_roi_tokens<CpuBackend>(library); }

}  // namespace imfa::cpu
