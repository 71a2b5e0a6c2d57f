// The matrices of Winograd's F(4×4, 3×3): 36 products for 16 outputs, not 144.
// They are from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
#pragma once
#include "product.h"

// Bᵀ, on six inputs.
struct Spread {
  static constexpr int FROM = 6, TO = 6;
  static INLINE void apply(const Vec* d, Vec* v) {
    Vec even = d[4] - 4.f * d[2], odd = d[3] - 4.f * d[1], near = d[4] - d[2], far = d[3] - d[1];
    v[0] = 4.f * (d[0] - d[2]) + near, v[5] = (d[5] - d[3]) - 4.f * far;
    v[1] = even + odd, v[2] = even - odd, v[3] = near + 2.f * far, v[4] = near - 2.f * far;
  }
};

// Aᵀ, which gives four outputs.
struct Collect {
  static constexpr int FROM = 6, TO = 4;
  static INLINE void apply(const Vec* m, Vec* y) {
    Vec sum = m[1] + m[2], gap = m[1] - m[2], sum2 = m[3] + m[4], gap2 = m[3] - m[4];
    y[0] = m[0] + sum + sum2, y[1] = gap + 2.f * gap2;
    y[2] = sum + 4.f * sum2, y[3] = gap + 8.f * gap2 + m[5];
  }
};

// A, for the filters' gradient.
struct Expand {
  static constexpr int FROM = 4, TO = 6;
  static INLINE void apply(const Vec* y, Vec* m) {
    Vec even = y[0] + y[2], odd = y[1] + y[3], even2 = y[0] + 4.f * y[2], odd2 = y[1] + 4.f * y[3];
    m[0] = y[0], m[1] = even + odd, m[2] = even - odd;
    m[3] = even2 + 2.f * odd2, m[4] = even2 - 2.f * odd2, m[5] = y[3];
  }
};

// G, on three weights.
struct Widen {
  static constexpr int FROM = 3, TO = 6;
  static INLINE void apply(const Vec* w, Vec* u) {
    Vec even = w[0] + w[2], even2 = w[0] + 4.f * w[2];
    u[0] = w[0] / 4.f, u[1] = (even + w[1]) / -6.f, u[2] = (even - w[1]) / -6.f;
    u[3] = (even2 + 2.f * w[1]) / 24.f, u[4] = (even2 - 2.f * w[1]) / 24.f, u[5] = w[2];
  }
};

// Gᵀ, which gives three weights' gradients.
struct Narrow {
  static constexpr int FROM = 6, TO = 3;
  static INLINE void apply(const Vec* u, Vec* w) {
    w[0] = u[0] / 4.f + (u[3] + u[4]) / 24.f - (u[1] + u[2]) / 6.f;
    w[1] = (u[3] - u[4]) / 12.f - (u[1] - u[2]) / 6.f;
    w[2] = u[5] + (u[3] + u[4] - u[1] - u[2]) / 6.f;
  }
};

template <class Step, class Read, class Write>
INLINE void transform(Read read, Write write) {
  Vec half[Step::TO][Step::FROM], from[Step::FROM], to[Step::TO];
  UNROLL for (int x = 0; x < Step::FROM; x++) {
    UNROLL for (int y = 0; y < Step::FROM; y++) from[y] = read(y, x);
    Step::apply(from, to);
    UNROLL for (int y = 0; y < Step::TO; y++) half[y][x] = to[y];
  }
  UNROLL for (int y = 0; y < Step::TO; y++) {
    Step::apply(half[y], to);
    UNROLL for (int x = 0; x < Step::TO; x++) write(y, x, to[x]);
  }
}
