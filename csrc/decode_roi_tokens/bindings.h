#pragma once

#include <algorithm>

#include "common/tensors.h"
#include "decode_roi_tokens/jobs.h"

namespace imfa {

inline int64_t rows_of(const Tensor& tensor) {
  STD_TORCH_CHECK(tensor.dim() > 0 && tensor.size(-1) > 0, "imfa: rows must have channels");
  return tensor.numel() / tensor.size(-1);
}

template <class Backend>
int parts_of(int64_t rows) {
  return std::clamp<int64_t>(rows / 8, 1, Backend::kParts);
}

inline Tensor add_up(const Tensor& partials) {
  const int64_t first = 0;
  return torch::stable::sum(partials, Shape(&first, 1));
}

// Calls body(stream type, branch type). The stream has the branch's type or Real's.
template <class Backend, class Body>
void dispatch_pair(const Tensor& stream, const Tensor& branch, const Body& body) {
  Backend::dispatch(branch, [&](auto type) {
    if (stream.scalar_type() == branch.scalar_type()) return body(type, type);
    check_beside(stream, branch, real_dtype(branch));
    body(Type<Real<typename decltype(type)::type>>{}, type);
  });
}

template <class Backend>
std::tuple<Tensor, Tensor> add_norm(const Tensor& stream, const Tensor& update,
                                    const Tensor& weight, const Tensor& bias, double eps) {
  const Backend backend(update);
  const int64_t rows = rows_of(update), stream_rows = rows_of(stream);
  const int width = size_of(update, -1);
  STD_TORCH_CHECK(stream.size(-1) == width && (!rows || (stream_rows && rows % stream_rows == 0)),
                  "imfa: the stream does not repeat over the update");
  const Tensor sum = allocate(stream, update.sizes()), normed = allocate(update, update.sizes());
  dispatch_pair<Backend>(stream, update, [&](auto stream_type, auto type) {
    using S = typename decltype(stream_type)::type;
    using T = typename decltype(type)::type;
    const ScalarType dtype = stream.scalar_type();
    const Norm<S> norm{input<S>(weight, update, dtype, {width}),
                       input<S>(bias, update, dtype, {width}), width, Real<S>(eps)};
    run(backend.device,
        AddNorm<S, T>{input<S>(stream, update, dtype, stream.sizes()),
                      input<T>(update, update, update.scalar_type(), update.sizes()), stream_rows,
                      rows, norm, output<S>(sum), output<T>(normed)});
  });
  return {sum, normed};
}

// The gradient of the sum; the same in the branch's dtype, or nothing if that is the sum's; and
// the gradients of the weight and the bias as [2, width].
template <class Backend>
std::tuple<Tensor, Tensor, Tensor> add_norm_backward(const std::optional<Tensor>& grad_sum,
                                                     const Tensor& grad_normed, const Tensor& sum,
                                                     const Tensor& weight, double eps) {
  const Backend backend(sum);
  const int64_t rows = rows_of(sum);
  const int width = size_of(sum, -1), parts = parts_of<Backend>(rows);
  const ScalarType dtype = sum.scalar_type();
  const Tensor grad_stream = allocate(sum, sum.sizes());
  const Tensor grad_update = grad_normed.scalar_type() == dtype
                                 ? allocate(grad_normed, {0})
                                 : allocate(grad_normed, sum.sizes());
  const Tensor partials = allocate(sum, {parts, 2, width}, real_dtype(sum));
  dispatch_pair<Backend>(sum, grad_normed, [&](auto stream_type, auto type) {
    using S = typename decltype(stream_type)::type;
    using T = typename decltype(type)::type;
    const Norm<S> norm{input<S>(weight, sum, dtype, {width}), nullptr, width, Real<S>(eps)};
    run(backend.device,
        AddNormBackward<S, T>{
            input<S>(sum, sum, dtype, sum.sizes()), input<S>(grad_sum, sum, dtype, sum.sizes()),
            input<T>(grad_normed, sum, grad_normed.scalar_type(), sum.sizes()), rows, norm,
            output<S>(grad_stream), output<T>(grad_update), parts, output<Real<S>>(partials)});
  });
  return {grad_stream, grad_update, add_up(partials)};
}

template <class Backend>
Tensor run_bias_gelu(const Tensor& x, const Tensor& bias, const std::optional<Tensor>& grad,
                     const std::optional<Tensor>& partials) {
  const Backend backend(x);
  const Tensor out = allocate(x, x.sizes());
  Backend::dispatch(x, [&](auto type) {
    using T = typename decltype(type)::type;
    const ScalarType dtype = x.scalar_type();
    const int width = size_of(x, -1);
    run(backend.device,
        BiasGelu<T>{input<T>(x, x, dtype, x.sizes()), input<T>(bias, x, dtype, {width}),
                    input<T>(grad, x, dtype, x.sizes()), rows_of(x), width,
                    parts_of<Backend>(rows_of(x)), output<T>(out),
                    partials ? output<Real<T>>(*partials) : nullptr});
  });
  return out;
}

template <class Backend>
Tensor bias_gelu(const Tensor& x, const Tensor& bias) {
  return run_bias_gelu<Backend>(x, bias, {}, {});
}

template <class Backend>
std::tuple<Tensor, Tensor> bias_gelu_backward(const Tensor& grad, const Tensor& x,
                                              const Tensor& bias) {
  const Tensor partials = allocate(x, {parts_of<Backend>(rows_of(x)), x.size(-1)}, real_dtype(x));
  const Tensor grad_x = run_bias_gelu<Backend>(x, bias, grad, partials);
  return {grad_x, add_up(partials)};
}

template <class Backend>
Tensor run_attention(const Tensor& qkv, const std::optional<Tensor>& grad) {
  const Backend backend(qkv);
  const int sequences = size_of(qkv, 0), tokens = size_of(qkv, 1);
  const int heads = size_of(qkv, 2) / (3 * kHeadWidth), width = heads * kHeadWidth;
  STD_TORCH_CHECK(0 < tokens && tokens <= kMaxTokens, "imfa: too many or too few tokens");
  const Tensor out = allocate(qkv, {sequences, tokens, grad ? 3 * width : width});
  Backend::dispatch(qkv, [&](auto type) {
    using T = typename decltype(type)::type;
    const ScalarType dtype = qkv.scalar_type();
    run(backend.device, Attention<T>{input<T>(qkv, qkv, dtype, {sequences, tokens, 3 * width}),
                                     input<T>(grad, qkv, dtype, {sequences, tokens, width}),
                                     sequences, tokens, heads, output<T>(out)});
  });
  return out;
}

template <class Backend>
Tensor short_attention(const Tensor& qkv) {
  return run_attention<Backend>(qkv, {});
}

template <class Backend>
Tensor short_attention_backward(const Tensor& grad, const Tensor& qkv) {
  return run_attention<Backend>(qkv, grad);
}

template <class Backend, class Library>
void bind_decode_roi_tokens(Library& library) {
  library.impl("add_norm", TORCH_BOX(&add_norm<Backend>));
  library.impl("add_norm_backward", TORCH_BOX(&add_norm_backward<Backend>));
  library.impl("bias_gelu", TORCH_BOX(&bias_gelu<Backend>));
  library.impl("bias_gelu_backward", TORCH_BOX(&bias_gelu_backward<Backend>));
  library.impl("short_attention", TORCH_BOX(&short_attention<Backend>));
  library.impl("short_attention_backward", TORCH_BOX(&short_attention_backward<Backend>));
}

}  // namespace imfa
