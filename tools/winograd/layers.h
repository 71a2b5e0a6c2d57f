// Batch norm, ReLU, dropout and skips, applied as a convolution reads or writes its maps.
// Maps are images × height × width × channels.
#pragma once
#include <cstdint>
#include <cstring>

#include "product.h"

// A convolution's output, which a batch norm follows. bindings.py mirrors both structures.
struct Output {
  const float *weight, *norm_weight, *norm_bias;  // the weight is outputs × height × width × inputs
  float *weight_gradient, *norm_weight_gradient, *norm_bias_gradient, *running_mean, *running_var;
  float* values;
  float* affine;          // rows: the norm's scale and shift, then two for its backward pass
  double* sums;           // rows: Σ u and Σ u·values, where u is values or gradient
  double* moments;        // rows: the mean, and one over the standard deviation
  const float* gradient;  // with respect to the batch norm's output, after any pooling
  float* pooled;          // with max-pooling, the value that wins each window

  const float* passed_on() const { return pooled ? pooled : values; }
};

// A convolution's input: ReLU of the layer before, with dropout or with a skip added.
struct Input {
  const Output* before;
  const float *skip, *skip_affine;
  float* values;     // kept only with a skip
  uint8_t* active;   // one bit for each value above zero
  float* gradient;   // with a skip, it is added to
  uint64_t* random;  // NumPy's SFC64, so that the masks are the package's own
  int threshold;     // a 16-bit draw below it drops the value
  float gain;
};

INLINE Vec where(uint8_t bits, Vec value) {
  __m256i signs =
      _mm256_sllv_epi32(_mm256_set1_epi8(bits), _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24));
  return _mm256_blendv_ps(Vec{}, value, _mm256_castsi256_ps(signs));
}

struct Random {
  uint64_t a, b, c, counter;
  INLINE uint64_t next() {
    uint64_t draw = a + b + counter++;
    a = b ^ (b >> 11), b = c * 9, c = (c << 24 | c >> 40) + draw;
    return draw;
  }
};

// Sums in float32 within a group of images, and in float64 across groups.
template <int C>
struct Sums {
  Vec partial[2 * C / 8] = {};
  INLINE void add(int c, Vec plain, Vec product) {
    partial[c / 8] += plain, partial[(C + c) / 8] += product;
  }
  INLINE void add(int c, const Vec* plain, const Vec* product) {
    add(c, (plain[0] + plain[1]) + (plain[2] + plain[3]),
        (product[0] + product[1]) + (product[2] + product[3]));
  }
  void flush(double* total) {
    for (int v = 0; v < 2 * C / 8; v++) {
      for (int lane = 0; lane < 8; lane++) total[8 * v + lane] += partial[v][lane];
      partial[v] = Vec{};
    }
  }
};

template <int C>
void add_moments(const float* weights, const float* values, int pixels, double* total) {
  Sums<C> sums;
  for (int at = 0; at < pixels * C; at += C) {
    UNROLL for (int c = 0; c < C; c += 8) {
      Vec weight = load(weights + at + c);
      sums.add(c, weight, weight * load(values + at + c));
    }
  }
  sums.flush(total);
}

// Writes one image of the input inside the zero border of `padded`.
template <int C, int S, bool SKIP>
PHASE activate(const Input in, long image, float* padded) {
  const float *before = in.before->passed_on(), *affine = in.before->affine;
  Random random{};
  if (in.threshold) memcpy(&random, in.random, sizeof random);
  long at = image * S * S * C;
  for (int y = 0; y < S; y++) {
    float* to = padded + ((y + 1) * (S + 2) + 1) * C;
    for (int x = 0; x < S; x++) {
      UNROLL for (int c = 0; c < C; c += 8, at += 8, to += 8) {
        Vec value = load(before + at) * load(affine + c) + load(affine + C + c);
        if (SKIP)
          value += load(in.skip + at) * load(in.skip_affine + c) + load(in.skip_affine + C + c);
        Vec active = _mm256_cmp_ps(value, Vec{}, _CMP_NLE_UQ);  // a NaN passes, as in PyTorch
        if (!SKIP && in.threshold) {
          uint64_t low = random.next(), high = random.next();
          __m256i draws = _mm256_cvtepu16_epi32(_mm_set_epi64x(high, low));
          __m256i kept = _mm256_cmpgt_epi32(draws, _mm256_set1_epi32(in.threshold - 1));
          active = _mm256_and_ps(active, _mm256_castsi256_ps(kept));
          value *= in.gain;
        }
        value = _mm256_and_ps(value, active);
        store(to, value);
        if (SKIP) store(in.values + at, value);
        in.active[size_t(at) / 8] = _mm256_movemask_ps(active);
      }
    }
  }
  if (in.threshold) memcpy(in.random, &random, sizeof random);
}

// Writes one image of the gradient with respect to a convolution's output.
template <int C, int S, int BORDER>
PHASE norm_backward(const Output out, long image, float* padded) {
  long at = image * S * S * C;
  for (int y = 0; y < S; y++) {
    float* to = padded + ((y + BORDER) * (S + 2 * BORDER) + BORDER) * C;
    for (int x = 0; x < S; x++) {
      UNROLL for (int c = 0; c < C; c += 8, at += 8, to += 8) {
        const float* row = out.affine + c;
        store(to, load(out.gradient + at) * load(row) +
                      (load(out.values + at) * load(row + 2 * C) + load(row + 3 * C)));
      }
    }
  }
}
