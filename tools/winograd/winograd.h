// 3×3 convolutions of stride 1, as 36 matrix products between transformed tiles and filters.
#pragma once
#include "norm.h"
#include "transforms.h"

// C channels in and out on S×S maps, TILES tiles at a time.
template <int C, int S, int TILES>
struct Winograd {
  static constexpr int ACROSS = S / 4, PER_IMAGE = ACROSS * ACROSS;
  static constexpr int IMAGES = std::max(1, TILES / PER_IMAGE), IMAGE = S * S * C;
  static constexpr int PADDED = (S + 2) * (S + 2) * C;
  // An extra cache line keeps neighbours out of each other's cache sets.
  static constexpr int TILE = 36 * C + 16, FILTER = C * C + 16;
  static constexpr int STEPS = IMAGES * PER_IMAGE / TILES * 36 * panels(TILES, C);
  alignas(64) static inline float padded[IMAGES * PADDED], spread[TILES * TILE],
      mixed[TILES * TILE], filters[36 * FILTER], filter_gradient[36 * FILTER];

  static INLINE size_t corner(unsigned tile, unsigned side) {
    unsigned row = tile / PER_IMAGE * side + tile % PER_IMAGE / ACROSS * 4;
    return (row * side + tile % ACROSS * 4) * C;
  }
  static INLINE int part(int y, int x) { return (6 * y + x) * C; }
  static INLINE int pixel(int y, int x) { return (y * S + x) * C; }

  // `tap(row, y, x)` points to the C weights that one row of the products' right side needs.
  template <class Tap>
  static void widen_filters(Tap tap) {
    for (int at = 0; at < C * C; at += 8)
      transform<Widen>([=](int y, int x) { return load(tap(at / C, y, x) + at % C); },
                       [=](int y, int x, Vec v) { store(filters + (6 * y + x) * FILTER + at, v); });
  }

  PHASE spread_tiles(int first, int count) {
    for (int t = 0; t < count; t++) {
      const float* from = padded + corner(first + t, S + 2);
      float* to = spread + t * TILE;
      ROLLED for (int c = 0; c < C; c += 8, from += 8, to += 8)
          transform<Spread>([=](int y, int x) { return load(from + (y * (S + 2) + x) * C); },
                            [=](int y, int x, Vec v) { store(to + part(y, x), v); });
    }
    // Missing tiles of a last, short group must add nothing to the filters' gradient.
    memset(spread + count * TILE, 0, (TILES - count) * TILE * sizeof(float));
  }

  template <bool LEARN>
  PHASE multiply(auto& lookahead) {
    auto ahead = lookahead;  // a copy stays in registers
    for (int p = 0; p < 36; p++) {
      float *left = spread + p * C, *right = mixed + p * C;
      if (LEARN)
        Product<1, TILE, TILE, C, true>::template run<C, C, TILES>(
            left, right, filter_gradient + p * FILTER, ahead);
      Product<TILE, 1, C, TILE, false>::template run<TILES, C, C>(left, filters + p * FILTER, right,
                                                                  ahead);
    }
    lookahead = ahead;
  }

  PHASE collect_outputs(float* values, int first, int count, Sums<C>& sums) {
    for (int t = 0; t < count; t++) {
      const float* from = mixed + t * TILE;
      float* to = values + corner(first + t, S);
      ROLLED for (int c = 0; c < C; c += 8, from += 8, to += 8) {
        Vec total[4] = {}, squares[4] = {};
        transform<Collect>([=](int y, int x) { return load(from + part(y, x)); },
                           [&](int y, int x, Vec v) {
                             store(to + pixel(y, x), v), total[x] += v, squares[x] += v * v;
                           });
        sums.add(c, total, squares);
      }
    }
  }

  template <bool SKIP>
  PHASE expand_inputs(const Input in, size_t start, int first, int count) {
    const float *values = SKIP ? in.values : in.before->values, *affine = in.before->affine;
    for (int t = 0; t < count; t++) {
      size_t at = start + corner(first + t, S);
      float* to = mixed + t * TILE;
      ROLLED for (int c = 0; c < C; c += 8, at += 8, to += 8) {
        Vec scale = load(affine + c) * in.gain, shift = load(affine + C + c) * in.gain;
        const float* from = values + at;
        const uint8_t* active = in.active + at / 8;
        transform<Expand>(
            [=](int y, int x) {
              Vec value = load(from + pixel(y, x));
              return SKIP ? value : where(active[pixel(y, x) / 8], value * scale + shift);
            },
            [=](int y, int x, Vec v) { store(to + part(y, x), v); });
      }
    }
  }

  template <bool SKIP>
  PHASE collect_gradients(const Input in, size_t start, int first, int count, Sums<C>& sums) {
    const float* before = in.before->values;
    for (int t = 0; t < count; t++) {
      size_t at = start + corner(first + t, S);
      const float* from = mixed + t * TILE;
      ROLLED for (int c = 0; c < C; c += 8, at += 8, from += 8) {
        Vec total[4] = {}, products[4] = {};
        float* to = in.gradient + at;
        const float* values = before + at;
        const uint8_t* active = in.active + at / 8;
        transform<Collect>([=](int y, int x) { return load(from + part(y, x)); },
                           [&](int y, int x, Vec v) {
                             v = where(active[pixel(y, x) / 8],
                                       SKIP ? v + load(to + pixel(y, x)) : v * in.gain);
                             store(to + pixel(y, x), v), total[x] += v,
                                 products[x] += v * load(values + pixel(y, x));
                           });
        sums.add(c, total, products);
      }
    }
  }

  template <bool SKIP>
  static void forward(const Input in, const Output out, int images) {
    float* turned = filter_gradient;  // free until the backward pass
    transpose(out.weight, C, 9 * C, turned);
    widen_filters([=](int input, int y, int x) { return turned + ((3 * y + x) * C + input) * C; });
    Sums<C> sums;
    for (long image = 0; image < images; image += IMAGES) {
      int group = std::min<int>(IMAGES, images - image);
      Lookahead<SKIP ? 4 : 2, IMAGES * IMAGE, STEPS> ahead(
          {in.before->values, out.values, in.skip, in.values}, (image + IMAGES) * IMAGE);
      for (int i = 0; i < group; i++) activate<C, S, SKIP>(in, image + i, padded + i * PADDED);
      for (int first = 0; first < group * PER_IMAGE; first += TILES) {
        int count = std::min(TILES, group * PER_IMAGE - first);
        spread_tiles(first, count);
        multiply<false>(ahead);
        collect_outputs(out.values + image * IMAGE, first, count, sums);
      }
      sums.flush(out.sums);
    }
  }

  // The input's gradient is a convolution of the output's with flipped filters. Its spread tiles
  // also give the gradient of those filters, when multiplied with the expanded input.
  template <bool SKIP>
  static void backward(const Input in, const Output out, int images) {
    auto flipped = [](int output, int y, int x) { return (9 * output + 8 - 3 * y - x) * C; };
    widen_filters([=](int output, int y, int x) { return out.weight + flipped(output, y, x); });
    memset(filter_gradient, 0, sizeof filter_gradient);
    Sums<C> sums;
    for (long image = 0; image < images; image += IMAGES) {
      int group = std::min<int>(IMAGES, images - image);
      Lookahead<SKIP ? 5 : 3, IMAGES * IMAGE,
                STEPS + IMAGES * PER_IMAGE / TILES * 36 * panels(C, C)>
          ahead({out.gradient, out.values, in.before->values, in.values, in.gradient},
                (image + IMAGES) * IMAGE);
      for (int i = 0; i < group; i++) norm_backward<C, S, 1>(out, image + i, padded + i * PADDED);
      for (int first = 0; first < group * PER_IMAGE; first += TILES) {
        int count = std::min(TILES, group * PER_IMAGE - first);
        spread_tiles(first, count);
        expand_inputs<SKIP>(in, image * IMAGE, first, count);
        multiply<true>(ahead);
        collect_gradients<SKIP>(in, image * IMAGE, first, count, sums);
      }
      sums.flush(in.before->sums);
    }
    for (int at = 0; at < C * C; at += 8)
      transform<Narrow>(
          [=](int y, int x) { return load(filter_gradient + (6 * y + x) * FILTER + at); },
          [=](int y, int x, Vec v) {
            store(out.weight_gradient + flipped(at / C, y, x) + at % C, v);
          });
  }
};
