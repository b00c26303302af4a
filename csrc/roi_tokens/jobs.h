// What pooling boxes computes, apart from how a device loops over channels.
#pragma once

#include "common/maps.h"
#include "common/norm.h"

namespace imfa {

// A box that spans more cells than this pools zeros, as do empty and non-finite ones.
constexpr int kMaxBoxCells = 2048;

// A box moves up to a level once its side spans this many of that level's cells: FPN's rule, by
// which a 224-pixel box is the smallest on stride 16.
constexpr int kLevelCells = 14;

// One axis of half-pixel-aligned RoIAlign. Each bin averages ceil(its length) evenly spaced
// linear interpolations. Samples up to a cell beyond the map take the border's value, and those
// further out are zero.
template <class R>
struct BoxAxis {
  R start, bin_length, step, density;  // density = 1 / step
  int samples, side, size;

  IMFA_HD BoxAxis(R low, R high, R scale, int side, int size) : side(side), size(size) {
    start = low * scale - R(0.5);
    const R length = (high * scale - R(0.5)) - start;
    const bool usable = length > 0 && length <= kMaxBoxCells;
    bin_length = usable ? length / side : 1;
    if (!usable) start = R(size + 1);  // beyond the map
    samples = bin_length > 1 ? static_cast<int>(std::ceil(bin_length)) : 1;
    step = bin_length / samples;
    density = 1 / step;
  }

  IMFA_HD R position(int bin, int sample) const {
    return start + bin * bin_length + (sample + R(0.5)) * step;
  }

  IMFA_HD Range cells(int bin) const { return between(bin, bin); }
  IMFA_HD Range extent() const { return between(0, side - 1); }

  IMFA_HD Range bins(Range cells) const {
    const R per_cell = density / samples;
    return {floor_within((cells.begin - 1 - start) * per_cell, 0, side),
            floor_within((cells.end - start) * per_cell + 1, 0, side)};
  }

  // At most five samples lie within a cell of any cell, however large the box.
  IMFA_HD R weight(int bin, int cell) const {
    R total = 0;
    int sample = floor_within((cell - 1 - position(bin, 0)) * density, 0, samples - 1);
    for (; sample < samples; ++sample) {
      const R at = position(bin, sample);
      if (at > cell + 1) break;
      const R distance = std::fabs(clamp(at, R(0), R(size - 1)) - cell);
      if (at >= -1 && distance < 1) total += 1 - distance;
    }
    return total / samples;
  }

 private:
  IMFA_HD Range between(int first_bin, int last_bin) const {
    const R first = position(first_bin, 0), last = position(last_bin, samples - 1);
    if (!(last >= -1 && first <= size)) return {0, 0};
    return {floor_within(first, 0, size - 1), floor_within(last + 1, 0, size - 1) + 1};
  }
};

template <class R>
struct Boxes {
  const R* rois;  // [count, 5]: image, x1, y1, x2, y2
  int count, side, images, levels;
  int strides[kMaxLevels];

  IMFA_HD const R* of(int box) const { return rois + int64_t{5} * box; }

  // -1 where there is no such image.
  IMFA_HD int image(int box) const {
    const R index = of(box)[0];
    return index >= 0 && index < images ? static_cast<int>(index) : -1;
  }

  IMFA_HD int level(int box) const {
    const R* roi = of(box);
    const R area = (roi[3] - roi[1]) * (roi[4] - roi[2]);
    int level = 0;
    for (int next = 1; next < levels; ++next) {
      const R threshold = R(kLevelCells) * strides[next];
      level += area >= threshold * threshold;
    }
    return level;
  }

  template <class T>
  IMFA_HD Region<BoxAxis<R>> region(int box, int level, const Map<T>& map) const {
    const R* roi = of(box);
    const R scale = image(box) < 0 ? 0 : R(1) / strides[level];
    return {{roi[2], roi[4], scale, side, map.height}, {roi[1], roi[3], scale, side, map.width}};
  }
};

// Rows are [boxes, side * side, width]. The row pooled from the box's level, plus `addend`, goes to
// `pooled`, followed by the coverage columns if it is wider than the maps. Its LayerNorm goes to
// `normed`. Any of the three may be null.
template <class T>
struct Pool {
  Levels<T> levels;
  Boxes<Real<T>> boxes;
  const T* addend;
  T* pooled;
  int pooled_width;
  Norm<T> norm;
  T* normed;
};

// The boxes as Regions of one level.
template <class R>
struct BoxRegions {
  Boxes<R> boxes;
  const int* spans;  // [images, 2]: a range of boxes that holds all those of the image
  int level, side;

  IMFA_HD Range candidates(int image) const {
    const int begin = spans[2 * image], end = spans[2 * image + 1];
    return {begin > 0 ? begin : 0, end < boxes.count ? end : boxes.count};
  }

  template <class T>
  IMFA_HD bool near(int box, int image, const Map<T>&, Range rows, Range columns) const {
    const R* roi = boxes.of(box);
    const R stride = boxes.strides[level];
    const auto overlap = [&](R low, R high, Range cells) {
      return (high >= (cells.begin - 1) * stride) & (low <= (cells.end + 1) * stride);
    };
    return (boxes.image(box) == image) & (boxes.level(box) == level) &
           overlap(roi[2], roi[4], rows) & overlap(roi[1], roi[3], columns);
  }

  IMFA_HD R gain(int) const { return 1; }

  template <class T>
  IMFA_HD Region<BoxAxis<R>> region(int box, const Map<T>& map) const {
    return boxes.region(box, level, map);
  }
};

}  // namespace imfa
