// Feature maps, and the regions that keypoints and boxes read from them.
#pragma once

#include "common/math.h"

namespace imfa {

constexpr int kMaxLevels = 8;

// Columns appended to rows that a linear layer will project. They hold how much of the read fell
// inside the map, which is the factor of that layer's bias. Eight keep the rows 16-byte aligned.
constexpr int kCoverageColumns = 8;

// A strided [images, channels, height, width] array.
template <class T>
struct Map {
  T* data;
  int images, channels, height, width;
  int64_t image_stride, channel_stride, y_stride, x_stride;

  IMFA_HD T* at(int image, int y, int x) const {
    return data + image * image_stride + y * y_stride + x * x_stride;
  }
};

template <class T>
struct Levels {
  Map<const T> maps[kMaxLevels];
  int count;
};

struct Range {
  int begin, end;

  IMFA_HD int size() const { return end > begin ? end - begin : 0; }
};

// A square grid of bins over a map. Each bin is a weighted sum of cells, and the weight is the
// product of one factor for each axis. An Axis offers:
//   cells(bin)         the cells that a bin may read
//   extent()           the cells that any bin may read
//   bins(cells)        the bins that may read any of those cells
//   weight(bin, cell)  the factor; zero where the bin does not read the cell
template <class Axis>
struct Region {
  Axis y, x;
};

// The gradient of one map, given the gradients of all bins that read it. Regions offers:
//   side                  bins along each axis
//   candidates(image)     a range of items that holds all those of an image
//   near(item, image, map, rows, columns)
//                         false if it reads none of those cells; a quick test that may say true
//   region(item, map)     what it reads
//   gain(item)            a factor on its weights
// Each cell gathers from the bins, so there are no atomics and the result is deterministic.
template <class T, class Regions>
struct Spread {
  Map<T> map;  // channels last
  Regions regions;
  const T* grad;  // [items, side, side, channels]
  int64_t bin_stride;
  bool accumulate;  // add to the map rather than overwrite it
};

}  // namespace imfa
