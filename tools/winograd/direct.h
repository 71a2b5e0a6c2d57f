// The convolutions that Winograd's method does not suit, as products with rows of patches.
#pragma once
#include "norm.h"

// Copies the 3×3 patches of PIXELS outputs, from output `first` on.
template <int C, int S, int STRIDE, int PIXELS>
struct Patches {
  static constexpr int WIDTH = 9 * C;
  static INLINE int corner(unsigned pixel, int y) {
    return ((pixel / (S / STRIDE) * STRIDE + y) * (S + 2) + pixel % (S / STRIDE) * STRIDE) * C;
  }
  static void gather(const float* padded, int first, float* patches) {
    for (int p = 0; p < PIXELS; p++) {
      UNROLL for (int y = 0; y < 3; y++) {
        const float* from = padded + corner(first + p, y);
        float* to = patches + p * WIDTH + y * 3 * C;
        UNROLL for (int i = 0; i + 8 <= 3 * C; i += 8) store(to + i, load(from + i));
        for (int i = 3 * C / 8 * 8; i < 3 * C; i++) to[i] = from[i];
      }
    }
  }
  static void scatter(const float* patches, int first, float* padded) {
    for (int p = 0; p < PIXELS; p++) {
      UNROLL for (int y = 0; y < 3; y++) {
        float* to = padded + corner(first + p, y);
        UNROLL for (int i = 0; i < 3 * C; i += 8)
            store(to + i, load(to + i) + load(patches + p * WIDTH + y * 3 * C + i));
      }
    }
  }
};

// The first convolution, on padded 32×32 pictures.
template <int C>
struct Stem {
  static constexpr int PIXELS = 64, IMAGE = 1024 * C, PICTURE = 34 * 34 * 3;
  using Rows = Patches<3, 32, 1, PIXELS>;
  alignas(64) static inline float patches[PIXELS * 27], gradient[IMAGE], filters[27 * C];

  static void forward(const float* pictures, const Output out, int images) {
    transpose(out.weight, C, 27, filters);
    for (long image = 0; image < images; image++) {
      Lookahead<16 * panels(PIXELS, C), IMAGE> ahead({out.values}, image + 1);
      float* values = out.values + image * IMAGE;
      for (int first = 0; first < 1024; first += PIXELS) {
        Rows::gather(pictures + image * PICTURE, first, patches);
        Product<27, 1, C, C, false>::template run<PIXELS, C, 27>(patches, filters,
                                                                 values + first * C, ahead);
      }
      add_moments<C>(values, values, 1024, out.sums);
    }
  }

  static void backward(const float* pictures, const Output out, int images) {
    memset(filters, 0, sizeof filters);
    for (long image = 0; image < images; image++) {
      Lookahead<16 * panels(27, C), IMAGE, IMAGE> ahead({out.values, out.gradient}, image + 1);
      norm_backward<C, 32, 0>(out, image, gradient);
      for (int first = 0; first < 1024; first += PIXELS) {
        Rows::gather(pictures + image * PICTURE, first, patches);
        Product<1, 27, C, C, true>::template run<27, C, PIXELS>(patches, gradient + first * C,
                                                                filters, ahead);
      }
    }
    transpose(filters, 27, C, out.weight_gradient);
  }
};

// A block's two convolutions of stride 2, from C to 2C channels. The 1×1 reads the patches'
// centres.
template <int C, int S>
struct Halving {
  static constexpr int D = 2 * C, WIDTH = 9 * C, PIXELS = 32, OUTPUTS = S * S / 4;
  static constexpr int IMAGE = S * S * C, PADDED = (S + 2) * (S + 2) * C;
  static constexpr int STEPS = OUTPUTS / PIXELS * panels(PIXELS, D);
  static constexpr int BACKWARD_STEPS =
      OUTPUTS / PIXELS * (panels(10 * C, D) + panels(PIXELS, 10 * C));
  using Rows = Patches<C, S, 2, PIXELS>;
  alignas(64) static inline float padded[PADDED], padded_gradient[PADDED], patches[PIXELS * WIDTH],
      wide_gradient[OUTPUTS * D], narrow_gradient[OUTPUTS * D], wide_filters[WIDTH * D],
      narrow_filters[C * D];

  static void forward(const Input in, const Output wide, const Output narrow, int images) {
    transpose(wide.weight, D, WIDTH, wide_filters);
    transpose(narrow.weight, D, C, narrow_filters);
    for (long image = 0; image < images; image++) {
      Lookahead<2 * STEPS, IMAGE, IMAGE, IMAGE> ahead({in.before->values, in.skip, in.values},
                                                      image + 1);
      activate<C, S, true>(in, image, padded);
      for (int first = 0; first < OUTPUTS; first += PIXELS) {
        long at = (image * OUTPUTS + first) * D;
        Rows::gather(padded, first, patches);
        using Mix = Product<WIDTH, 1, D, D, false>;
        Mix::template run<PIXELS, D, WIDTH>(patches, wide_filters, wide.values + at, ahead);
        Mix::template run<PIXELS, D, C>(patches + 4 * C, narrow_filters, narrow.values + at, ahead);
      }
      for (const Output& out : {wide, narrow})
        add_moments<D>(out.values + image * OUTPUTS * D, out.values + image * OUTPUTS * D, OUTPUTS,
                       out.sums);
    }
  }

  static void backward(const Input in, const Output wide, const Output narrow, int images) {
    memset(wide_filters, 0, sizeof wide_filters);
    memset(narrow_filters, 0, sizeof narrow_filters);
    for (long image = 0; image < images; image++) {
      Lookahead<BACKWARD_STEPS, IMAGE, IMAGE, IMAGE> ahead(
          {in.before->values, in.values, in.gradient}, image + 1);
      norm_backward<D, S / 2, 0>(wide, image, wide_gradient);
      norm_backward<D, S / 2, 0>(narrow, image, narrow_gradient);
      for (int y = 0; y < S; y++)
        memcpy(padded + ((y + 1) * (S + 2) + 1) * C, in.values + image * IMAGE + y * S * C,
               S * C * sizeof(float));
      memset(padded_gradient, 0, sizeof padded_gradient);
      for (int first = 0; first < OUTPUTS; first += PIXELS) {
        const float *from_wide = wide_gradient + first * D,
                    *from_narrow = narrow_gradient + first * D;
        Rows::gather(padded, first, patches);
        using Learn = Product<1, WIDTH, D, D, true>;
        Learn::template run<WIDTH, D, PIXELS>(patches, from_wide, wide_filters, ahead);
        Learn::template run<C, D, PIXELS>(patches + 4 * C, from_narrow, narrow_filters, ahead);
        Product<D, 1, WIDTH, WIDTH, false>::template run<PIXELS, WIDTH, D>(from_wide, wide.weight,
                                                                           patches, ahead);
        Product<D, 1, C, WIDTH, true>::template run<PIXELS, C, D>(from_narrow, narrow.weight,
                                                                  patches + 4 * C, ahead);
        Rows::scatter(patches, first, padded_gradient);
      }
      size_t at = image * IMAGE;
      for (int y = 0; y < S; y++)
        for (int i = 0; i < S * C; i += 8, at += 8)
          store(in.gradient + at,
                where(in.active[at / 8], load(padded_gradient + ((y + 1) * (S + 2) + 1) * C + i)));
      add_moments<C>(in.gradient + image * IMAGE, in.before->values + image * IMAGE, S * S,
                     in.before->sums);
    }
    transpose(wide_filters, WIDTH, D, wide.weight_gradient);
    transpose(narrow_filters, C, D, narrow.weight_gradient);
  }
};
