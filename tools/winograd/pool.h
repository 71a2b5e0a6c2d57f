// 2×2 max-pooling after a batch norm.
#pragma once
#include "layers.h"

// A norm keeps or reverses the order of a channel, by the sign of its weight. So each window's
// winner is known before the batch's statistics are, and the next layer normalises it alone.
template <int C, int S>
struct Pool {
  static constexpr int IMAGE = S * S * C;
  static INLINE int member(int index, int side) { return (index / 2 * side + index % 2) * C; }

  PHASE forward(const Output out, long image) {
    float* to = out.pooled + image * IMAGE / 4;
    for (int y = 0; y < S; y += 2) {
      for (int x = 0; x < S; x += 2) {
        const float* from = out.values + image * IMAGE + (y * S + x) * C;
        UNROLL for (int c = 0; c < C; c += 8, from += 8, to += 8) {
          Vec sign = _mm256_and_ps(load(out.norm_weight + c), _mm256_set1_ps(-0.f));
          Vec best = _mm256_xor_ps(load(from), sign);
          UNROLL for (int i = 1; i < 4; i++) best =
              _mm256_max_ps(best, _mm256_xor_ps(load(from + member(i, S)), sign));
          store(to, _mm256_xor_ps(best, sign));
        }
      }
    }
  }

  // As norm_backward. Of equal values the first gets the gradient, as in PyTorch.
  PHASE backward(const Output out, long image, float* padded) {
    long at = image * IMAGE / 4;
    for (int y = 0; y < S; y += 2) {
      for (int x = 0; x < S; x += 2) {
        const float* from = out.values + image * IMAGE + (y * S + x) * C;
        float* to = padded + ((y + 1) * (S + 2) + x + 1) * C;
        UNROLL for (int c = 0; c < C; c += 8, at += 8, from += 8, to += 8) {
          const float* row = out.affine + c;
          Vec best = load(out.pooled + at), unclaimed = load(out.gradient + at) * load(row);
          Vec slope = load(row + 2 * C), offset = load(row + 3 * C);
          UNROLL for (int i = 0; i < 4; i++) {
            Vec value = load(from + member(i, S)), wins = _mm256_cmp_ps(value, best, _CMP_EQ_OQ);
            store(to + member(i, S + 2), _mm256_and_ps(wins, unclaimed) + (value * slope + offset));
            unclaimed = _mm256_andnot_ps(wins, unclaimed);
          }
        }
      }
    }
  }
};
