// A batch norm's arithmetic on one number for each channel, with PyTorch's default constants.
#pragma once
#include <cmath>

#include "layers.h"

constexpr double MOMENTUM = 0.1, EPSILON = 1e-5;

// After a convolution: turns its sums over `count` pixels into the scale and the shift.
inline void fit_norm(const Output& out, int channels, double count, bool training) {
  for (int c = 0, d = channels; c < channels; c++, d++) {
    double mean = out.running_mean[c], variance = out.running_var[c];
    if (training) {
      mean = out.sums[c] / count, variance = out.sums[d] / count - mean * mean;
      out.running_mean[c] += MOMENTUM * (mean - out.running_mean[c]);
      out.running_var[c] += MOMENTUM * (variance * count / (count - 1) - out.running_var[c]);
    }
    out.moments[c] = mean, out.moments[d] = 1 / std::sqrt(variance + EPSILON);
    out.affine[c] = out.norm_weight[c] * out.moments[d];
    out.affine[d] = out.norm_bias[c] - mean * out.affine[c];
    out.sums[c] = out.sums[d] = 0;
  }
}

// Before a convolution's backward pass: the norm's own gradients, and the rows that pass one on.
inline void differentiate_norm(const Output& out, int channels, double count) {
  for (int c = 0, d = channels; c < channels; c++, d++) {
    double mean = out.moments[c], inverse_spread = out.moments[d], scale = out.affine[c];
    double bias = out.sums[c], weight = (out.sums[d] - mean * bias) * inverse_spread;
    double slope = -scale * inverse_spread * weight / count;
    out.norm_weight_gradient[c] = weight, out.norm_bias_gradient[c] = bias;
    out.affine[2 * channels + c] = slope;
    out.affine[3 * channels + c] = -scale * bias / count - slope * mean;
    out.sums[c] = out.sums[d] = 0;
  }
}

inline void transpose(const float* from, int rows, int columns, float* to) {
  for (int c = 0; c < columns; c++)
    for (int r = 0; r < rows; r++) to[c * rows + r] = from[r * columns + c];
}
