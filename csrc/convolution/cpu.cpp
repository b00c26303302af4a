// 3x3 convolution by Winograd's F(4x4, 3x3), on a CPU (Lavin and Gray, 2016).
//
// A tile of 4x4 outputs is a function of 6x6 inputs. In the transformed space each of those 36
// places is one matrix product over the channels, in place of 144. Vectors run across channels.
#include <vector>

#include "cpu/backend.h"
#include "cpu/matrix.h"

namespace imfa::cpu {

constexpr int kTile = 4, kPatch = 6, kPlaces = kPatch * kPatch;
constexpr int kPanel = 32;       // output channels whose weights lie together
constexpr int kMaxBlock = 60;    // tiles that share one pass over the weights
constexpr int kRowPadding = 16;  // keeps rows of 2^n channels out of each other's cache sets

template <class T>
struct Convolution {
  const T* x;       // [images, height, width, inputs]
  const T* weight;  // [3, 3, inputs, outputs]
  const T* bias;    // [outputs]
  T* spectrum;      // [places, outputs / kPanel, inputs, kPanel]: the transformed weights
  T* out;           // [images, height, width, outputs]
  int height, width, inputs, outputs;
  bool relu;

  int across() const { return ceil_div(width, kTile); }
  int per_image() const { return ceil_div(height, kTile) * across(); }
  T* panel(int place, int output) const {
    return spectrum + (int64_t{place} * outputs + output / kPanel * kPanel) * inputs;
  }
};

// The three transforms along one axis, for the points 0, 1, -1, 2, -2 and infinity.
template <class T>
struct WeightTransform {
  static constexpr int kFrom = 3, kTo = kPatch;
  template <class V>
  static void apply(const V* g, V* u) {
    const V even = (g[0] + g[2]) * T(-1.0 / 6), odd = g[1] * T(-1.0 / 6);
    const V far_even = g[0] * T(1.0 / 24) + g[2] * T(1.0 / 6), far_odd = g[1] * T(1.0 / 12);
    u[0] = g[0] * T(0.25), u[1] = even + odd, u[2] = even - odd;
    u[3] = far_even + far_odd, u[4] = far_even - far_odd, u[5] = g[2];
  }
};

template <class T>
struct InputTransform {
  static constexpr int kFrom = kPatch, kTo = kPatch;
  template <class V>
  static void apply(const V* d, V* v) {
    const V even = d[4] - T(4) * d[2], odd = d[3] - T(4) * d[1];
    const V far_even = d[4] - d[2], far_odd = T(2) * (d[3] - d[1]);
    v[0] = T(4) * d[0] - T(5) * d[2] + d[4], v[1] = even + odd, v[2] = even - odd;
    v[3] = far_even + far_odd, v[4] = far_even - far_odd, v[5] = T(4) * d[1] - T(5) * d[3] + d[5];
  }
};

template <class T>
struct OutputTransform {
  static constexpr int kFrom = kPatch, kTo = kTile;
  template <class V>
  static void apply(const V* m, V* y) {
    const V even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
    y[0] = m[0] + even + far_even, y[1] = odd + T(2) * far_odd;
    y[2] = even + T(4) * far_even, y[3] = odd + T(8) * far_odd + m[5];
  }
};

// Along both axes, for one vector of channels. source(row, column) and target(row, column) point
// to it, and finish(vector) may change each result.
template <class S, class Transform, class Source, class Target, class Finish>
void transform(const Source& source, const Target& target, const Finish& finish) {
  constexpr int kFrom = Transform::kFrom, kTo = Transform::kTo;
  typename S::Vector half[kFrom][kTo], line[kFrom], result[kTo];
#pragma GCC unroll 6
  for (int row = 0; row < kFrom; ++row) {
#pragma GCC unroll 6
    for (int column = 0; column < kFrom; ++column) line[column] = S::at(source(row, column));
    Transform::apply(line, half[row]);
  }
#pragma GCC unroll 6
  for (int column = 0; column < kTo; ++column) {
#pragma GCC unroll 6
    for (int row = 0; row < kFrom; ++row) line[row] = half[row][column];
    Transform::apply(line, result);
#pragma GCC unroll 6
    for (int row = 0; row < kTo; ++row) {
      finish(result[row]);
      S::at(target(row, column)) = result[row];
    }
  }
}

template <class S, class T>
void transform_weights(const Convolution<T>& job, int output) {
  for (int input = 0; input < job.inputs; ++input) {
    for (int lane = 0; lane < kPanel; lane += S::kLanes) {
      transform<S, WeightTransform<T>>(
          [&](int y, int x) {
            return job.weight + (int64_t{y * 3 + x} * job.inputs + input) * job.outputs + output +
                   lane;
          },
          [&](int y, int x) { return job.panel(y * kPatch + x, output) + input * kPanel + lane; },
          [](auto&) {});
    }
  }
}

template <class S, class T>
class TileBlock {
 public:
  explicit TileBlock(const Convolution<T>& job)
      : job_(job),
        patches_(job.inputs),
        products_(job.outputs),
        zeros_(job.inputs),
        waste_(job.outputs) {}

  void convolve(int64_t first, int count) {
    for (int tile = 0; tile < count; ++tile) read(first + tile, tile);
    for (int place = 0; place < kPlaces; ++place) {
      for (int output = 0; output < job_.outputs; output += kPanel) {
        multiply<S, kRows, T>(patches_.at(place), {job_.panel(place, output), kPanel},
                              products_.at(place).from(0, output), ceil_div(count, kRows) * kRows,
                              job_.inputs, kPanel);
      }
    }
    for (int tile = 0; tile < count; ++tile) write(first + tile, tile);
  }

 private:
  static constexpr int kRows = S::kRegisters * 3 / 8;
  static_assert(kMaxBlock % kRows == 0);

  // [places, tiles, channels], starting on a cache line.
  struct Scratch {
    explicit Scratch(int channels)
        : row(channels + kRowPadding),
          plane(row * kMaxBlock + kRowPadding),
          all(kPlaces * plane + 64) {
      data = all.data() + -reinterpret_cast<uintptr_t>(all.data()) % 64 / sizeof(T);
    }
    Matrix<T> at(int place) const { return {data + place * plane, row}; }

    int64_t row, plane;
    std::vector<T> all;
    T* data;
  };

  // The cells of a square that starts `margin` before a tile, with `outside` for those off the map.
  template <int kSide, class U>
  void locate(U* (&cells)[kSide][kSide], U* map, int channels, int64_t tile, int margin,
              U* outside) {
    const int64_t image = tile / job_.per_image();
    const int top = tile % job_.per_image() / job_.across() * kTile - margin;
    const int left = tile % job_.across() * kTile - margin;
    for (int y = top; y < top + kSide; ++y) {
      for (int x = left; x < left + kSide; ++x) {
        const bool inside = y >= 0 && y < job_.height && x >= 0 && x < job_.width;
        cells[y - top][x - left] =
            inside ? map + ((image * job_.height + y) * job_.width + x) * channels : outside;
      }
    }
  }

  void read(int64_t tile, int slot) {
    const T* cells[kPatch][kPatch];
    locate<kPatch, const T>(cells, job_.x, job_.inputs, tile, 1, zeros_.data());
    for (int c = 0; c < job_.inputs; c += S::kLanes) {
      transform<S, InputTransform<T>>(
          [&](int y, int x) { return cells[y][x] + c; },
          [&](int y, int x) { return patches_.at(y * kPatch + x).from(slot, c).data; },
          [](auto&) {});
    }
  }

  void write(int64_t tile, int slot) {
    T* cells[kTile][kTile];
    locate(cells, job_.out, job_.outputs, tile, 0, waste_.data());
    const typename S::Vector zero = {};
    for (int c = 0; c < job_.outputs; c += S::kLanes) {
      transform<S, OutputTransform<T>>(
          [&](int y, int x) { return products_.at(y * kPatch + x).from(slot, c).data; },
          [&](int y, int x) { return cells[y][x] + c; },
          [&](auto& value) {
            value += S::at(job_.bias + c);
            if (job_.relu) value = value < zero ? zero : value;
          });
    }
  }

  const Convolution<T>& job_;
  Scratch patches_, products_;
  std::vector<T> zeros_, waste_;
};

Tensor convolve_3x3(const Tensor& x, const Tensor& weight, const Tensor& bias, bool relu) {
  const int images = size_of(x, 0), height = size_of(x, 1), width = size_of(x, 2);
  const int inputs = size_of(x, 3), outputs = size_of(bias, 0);
  STD_TORCH_CHECK(inputs % kPanel == 0 && outputs % kPanel == 0, "imfa: channels must come in 32s");
  STD_TORCH_CHECK(int64_t{height} * width <= INT_MAX, "imfa: the map is too large");
  const Tensor out = allocate(x, {images, height, width, outputs});
  const Tensor spectrum = allocate(x, {kPlaces, outputs, inputs});
  CpuBackend::dispatch(x, [&](auto type) {
    using T = typename decltype(type)::type;
    const Convolution<T> job{input<T>(x, x, x.scalar_type(), {images, height, width, inputs}),
                             input<T>(weight, x, x.scalar_type(), {3, 3, inputs, outputs}),
                             input<T>(bias, x, x.scalar_type(), {outputs}),
                             output<T>(spectrum),
                             output<T>(out),
                             height,
                             width,
                             inputs,
                             outputs,
                             relu};
    const int64_t cost = int64_t{kPlaces} * inputs * kPanel;
    parallel<T>(outputs / kPanel, cost, [&](auto simd, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) transform_weights<decltype(simd)>(job, i * kPanel);
    });
    parallel<T>(int64_t{images} * job.per_image(), cost,
                [&](auto simd, int64_t begin, int64_t end) {
                  TileBlock<decltype(simd), T> block(job);
                  for (int64_t first = begin; first < end; first += kMaxBlock) {
                    block.convolve(first, std::min<int64_t>(kMaxBlock, end - first));
                  }
                });
  });
  return out;
}

IMFA_KERNELS(library) { library.impl("convolve_3x3", TORCH_BOX(&convolve_3x3)); }

}  // namespace imfa::cpu
