// What sampling keypoints computes, apart from how a device loops over channels.
#pragma once

#include "common/maps.h"

namespace imfa {

// One coordinate of a bilinear read, with zeros beyond the map: an Axis with a single bin.
template <class R>
struct PointAxis {
  int low;     // reads this cell and the next
  R fraction;  // the next one's weight
  int size;

  // Far-off and non-finite positions land where both cells are outside.
  IMFA_HD PointAxis(R position, int size) : size(size) {
    const R cell = clamp(position * size - R(0.5), R(-2), R(size));
    const R floor = std::floor(cell);
    low = static_cast<int>(floor);
    fraction = cell - floor;
  }

  IMFA_HD bool inside(int step) const { return low + step >= 0 && low + step < size; }
  IMFA_HD R share(int step) const { return step ? fraction : 1 - fraction; }

  IMFA_HD Range extent() const { return {low < 0 ? 0 : low, low + 2 < size ? low + 2 : size}; }
  IMFA_HD Range cells(int) const { return extent(); }
  IMFA_HD Range bins(Range cells) const { return {0, low + 1 >= cells.begin && low < cells.end}; }
  IMFA_HD R weight(int, int cell) const {
    return cell == low || cell == low + 1 ? share(cell - low) : 0;
  }
};

template <class R>
struct Keypoints {
  const R* xy;      // [images, per_image, 2]
  const R* logits;  // [images, per_image, levels]
  const R* ratios;  // [images, levels, 2], or null for ones
  int count, per_image, levels;

  IMFA_HD int image(int point) const { return point / per_image; }

  IMFA_HD R ratio(int point, int level, int axis) const {
    return ratios ? ratios[(int64_t{image(point)} * levels + level) * 2 + axis] : 1;
  }

  template <class T>
  IMFA_HD Region<PointAxis<R>> region(int point, int level, const Map<T>& map) const {
    const R* position = xy + int64_t{2} * point;
    return {{position[1] * ratio(point, level, 1), map.height},
            {position[0] * ratio(point, level, 0), map.width}};
  }
};

// The softmax over one keypoint's levels.
template <class R>
class ScaleWeights {
 public:
  IMFA_HD ScaleWeights(const Keypoints<R>& points, int point)
      : logits_(points.logits + int64_t{point} * points.levels), peak_(logits_[0]), total_(0) {
    for (int level = 1; level < points.levels; ++level) peak_ = std::fmax(peak_, logits_[level]);
    for (int level = 0; level < points.levels; ++level) total_ += std::exp(logits_[level] - peak_);
  }

  IMFA_HD R operator[](int level) const { return std::exp(logits_[level] - peak_) / total_; }

 private:
  const R* logits_;
  R peak_, total_;
};

// The four cells around a keypoint, row by row; null outside the map.
template <class T>
struct Corners {
  const T* cells[4];
  Real<T> weights[4];

  IMFA_HD Corners(const Map<const T>& map, int image, const Region<PointAxis<Real<T>>>& at) {
    for (int k = 0; k < 4; ++k) {
      const int down = k / 2, right = k % 2;
      const bool inside = at.y.inside(down) && at.x.inside(right);
      cells[k] = inside ? map.at(image, at.y.low + down, at.x.low + right) : nullptr;
      weights[k] = inside ? at.y.share(down) * at.x.share(right) : 0;
    }
  }
};

// The first `stacked_levels` levels go side by side into `stacked`, followed by the coverage
// columns, one for each of them. The other levels are added up in `summed`. Row is T or const T.
template <class Row>
struct SampledRows {
  Row *stacked, *summed;
  int stacked_levels, stacked_width, summed_width;
  int columns[kMaxLevels];  // where each stacked level starts

  IMFA_HD Row* of(int64_t point, int level) const {
    return level < stacked_levels ? stacked + point * stacked_width + columns[level]
                                  : summed + point * summed_width;
  }

  IMFA_HD Row* coverage(int64_t point) const {
    return stacked + (point + 1) * stacked_width - kCoverageColumns;
  }
};

template <class T>
struct Sample {
  Levels<T> levels;
  Keypoints<Real<T>> points;
  SampledRows<T> out;
};

// The gradients of the keypoints and their logits.
template <class T>
struct SampleBackward {
  using R = Real<T>;

  Levels<T> levels;
  Keypoints<R> points;
  SampledRows<const T> grad;
  R *grad_xy, *grad_logits;

  // dots(map, corners, row, extra, out) sets out[k] to the dot product of `row` with corner k,
  // plus *extra unless that is null; or to zero for a corner outside the map.
  // Where several threads share a keypoint, only one of them `writes`.
  template <class Dots>
  IMFA_HD void backpropagate(int point, bool writes, const Dots& dots) const {
    const ScaleWeights<R> scales(points, point);
    R* logits = grad_logits + int64_t{point} * levels.count;
    R dx = 0, dy = 0, mean = 0;
    for (int level = 0; level < levels.count; ++level) {
      const Map<const T>& map = levels.maps[level];
      const auto at = points.region(point, level, map);
      const Corners<T> corners(map, points.image(point), at);
      R d[4];
      const T* coverage = level < grad.stacked_levels ? grad.coverage(point) + level : nullptr;
      dots(map, corners, grad.of(point, level), coverage, d);
      const R left = at.y.share(0) * d[0] + at.y.share(1) * d[2];
      const R right = at.y.share(0) * d[1] + at.y.share(1) * d[3];
      const R down = at.x.share(0) * (d[2] - d[0]) + at.x.share(1) * (d[3] - d[1]);
      const R scale = scales[level];
      const R value = scale * (at.x.share(0) * left + at.x.share(1) * right);
      dx += scale * (right - left) * map.width * points.ratio(point, level, 0);
      dy += scale * down * map.height * points.ratio(point, level, 1);
      mean += value;
      if (writes) logits[level] = value;
    }
    if (!writes) return;
    for (int level = 0; level < levels.count; ++level) logits[level] -= scales[level] * mean;
    grad_xy[int64_t{2} * point] = dx;
    grad_xy[int64_t{2} * point + 1] = dy;
  }
};

// The keypoints as Regions of one level.
template <class R>
struct KeypointRegions {
  static constexpr int side = 1;

  Keypoints<R> points;
  int level;

  IMFA_HD Range candidates(int image) const {
    return {image * points.per_image, (image + 1) * points.per_image};
  }
  template <class T>
  IMFA_HD bool near(int point, int, const Map<T>& map, Range rows, Range columns) const {
    const auto at = region(point, map);
    return at.y.bins(rows).end & at.x.bins(columns).end;
  }
  IMFA_HD R gain(int point) const { return ScaleWeights<R>(points, point)[level]; }

  template <class T>
  IMFA_HD Region<PointAxis<R>> region(int point, const Map<T>& map) const {
    return points.region(point, level, map);
  }
};

}  // namespace imfa
