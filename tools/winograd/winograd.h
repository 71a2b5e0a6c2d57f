// 3×3 convolutions of stride 1, as 36 matrix products between transformed tiles and filters.
#pragma once
#include "norm.h"
#include "pool.h"
#include "transforms.h"

// Turns FROM channels into TO channels on S×S maps, TILES tiles at a time. For `backward`, FROM
// counts the layer's outputs and TO its inputs.
template <int FROM, int TO, int S, int TILES>
struct Winograd {
  static constexpr int ACROSS = S / 4, PER_IMAGE = ACROSS * ACROSS;
  static constexpr int IMAGES = std::max(1, TILES / PER_IMAGE), PADDED = (S + 2) * (S + 2) * FROM;
  static constexpr int READ = IMAGES * S * S * FROM, WRITTEN = IMAGES * S * S * TO;
  // An extra cache line keeps neighbours out of each other's cache sets.
  static constexpr int SPREAD = 36 * FROM + 16, MIXED = 36 * TO + 16, FILTER = FROM * TO + 16;
  static constexpr int PRODUCTS = IMAGES * PER_IMAGE / TILES * 36;
  alignas(64) static inline float padded[IMAGES * PADDED], spread[TILES * SPREAD],
      mixed[TILES * MIXED], filters[36 * FILTER], filter_gradient[36 * FILTER];

  static INLINE size_t corner(unsigned tile, unsigned side) {
    unsigned row = tile / PER_IMAGE * side + tile % PER_IMAGE / ACROSS * 4;
    return row * side + tile % ACROSS * 4;
  }
  static INLINE int part(int y, int x) { return (6 * y + x) * TO; }
  static INLINE int pixel(int y, int x) { return (y * S + x) * TO; }

  // `tap(row, y, x)` points to the TO weights that one row of the products' right side needs.
  template <class Tap>
  static void widen_filters(Tap tap) {
    for (int at = 0; at < FROM * TO; at += 8)
      transform<Widen>([=](int y, int x) { return load(tap(at / TO, y, x) + at % TO); },
                       [=](int y, int x, Vec v) { store(filters + (6 * y + x) * FILTER + at, v); });
  }

  PHASE spread_tiles(int first, int count) {
    for (int t = 0; t < count; t++) {
      const float* from = padded + corner(first + t, S + 2) * FROM;
      float* to = spread + t * SPREAD;
      ROLLED for (int c = 0; c < FROM; c += 8, from += 8, to += 8)
          transform<Spread>([=](int y, int x) { return load(from + (y * (S + 2) + x) * FROM); },
                            [=](int y, int x, Vec v) { store(to + (6 * y + x) * FROM, v); });
    }
    // Missing tiles of a last, short group must add nothing to the filters' gradient.
    memset(spread + count * SPREAD, 0, (TILES - count) * SPREAD * sizeof(float));
  }

  template <bool LEARN>
  PHASE multiply(auto& lookahead) {
    auto ahead = lookahead;  // a copy stays in registers
    for (int p = 0; p < 36; p++) {
      float *left = spread + p * FROM, *right = mixed + p * TO;
      if (LEARN)
        Product<1, SPREAD, MIXED, TO, true>::template run<FROM, TO, TILES>(
            left, right, filter_gradient + p * FILTER, ahead);
      Product<SPREAD, 1, TO, MIXED, false>::template run<TILES, TO, FROM>(
          left, filters + p * FILTER, right, ahead);
    }
    lookahead = ahead;
  }

  PHASE collect_outputs(float* values, int first, int count, Sums<TO>& sums) {
    for (int t = 0; t < count; t++) {
      const float* from = mixed + t * MIXED;
      float* to = values + corner(first + t, S) * TO;
      ROLLED for (int c = 0; c < TO; c += 8, from += 8, to += 8) {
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
    const float *values = SKIP ? in.values : in.before->passed_on(), *affine = in.before->affine;
    for (int t = 0; t < count; t++) {
      size_t at = start + corner(first + t, S) * TO;
      float* to = mixed + t * MIXED;
      ROLLED for (int c = 0; c < TO; c += 8, at += 8, to += 8) {
        Vec scale = load(affine + c) * in.gain, shift = load(affine + TO + c) * in.gain;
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
  PHASE collect_gradients(const Input in, size_t start, int first, int count, Sums<TO>& sums) {
    const float* before = in.before->passed_on();
    for (int t = 0; t < count; t++) {
      size_t at = start + corner(first + t, S) * TO;
      const float* from = mixed + t * MIXED;
      ROLLED for (int c = 0; c < TO; c += 8, at += 8, from += 8) {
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

  template <bool SKIP, bool POOL>
  static void forward(const Input in, const Output out, int images) {
    float* turned = filter_gradient;  // free until the backward pass
    transpose(out.weight, TO, 9 * FROM, turned);
    widen_filters(
        [=](int input, int y, int x) { return turned + ((3 * y + x) * FROM + input) * TO; });
    Sums<TO> sums;
    for (long image = 0; image < images; image += IMAGES) {
      int group = std::min<int>(IMAGES, images - image);
      Lookahead<PRODUCTS * panels(TILES, TO), READ, WRITTEN, SKIP * READ, SKIP * READ,
                POOL * WRITTEN / 4>
          ahead({in.before->passed_on(), out.values, in.skip, in.values, out.pooled},
                image / IMAGES + 1);
      for (int i = 0; i < group; i++) activate<FROM, S, SKIP>(in, image + i, padded + i * PADDED);
      for (int first = 0; first < group * PER_IMAGE; first += TILES) {
        int count = std::min(TILES, group * PER_IMAGE - first);
        spread_tiles(first, count);
        multiply<false>(ahead);
        collect_outputs(out.values + image * S * S * TO, first, count, sums);
      }
      for (int i = 0; POOL && i < group; i++) Pool<TO, S>::forward(out, image + i);
      sums.flush(out.sums);
    }
  }

  // The input's gradient is a convolution of the output's with flipped filters. Its spread tiles
  // also give the gradient of those filters, when multiplied with the expanded input.
  template <bool SKIP, bool POOL>
  static void backward(const Input in, const Output out, int images) {
    auto flipped = [](int output, int y, int x) { return (9 * output + 8 - 3 * y - x) * TO; };
    widen_filters([=](int output, int y, int x) { return out.weight + flipped(output, y, x); });
    memset(filter_gradient, 0, sizeof filter_gradient);
    auto pad_gradient = POOL ? Pool<FROM, S>::backward : norm_backward<FROM, S, 1>;
    Sums<TO> sums;
    for (long image = 0; image < images; image += IMAGES) {
      int group = std::min<int>(IMAGES, images - image);
      // With equal widths and no skip, in.gradient is out.values, which is fetched already.
      Lookahead<PRODUCTS*(panels(TILES, TO) + panels(FROM, TO)), POOL ? READ / 4 : READ, READ,
                POOL * READ / 4, WRITTEN, SKIP * WRITTEN, (SKIP || FROM != TO) * WRITTEN>
          ahead({out.gradient, out.values, out.pooled, in.before->passed_on(), in.values,
                 in.gradient},
                image / IMAGES + 1);
      for (int i = 0; i < group; i++) pad_gradient(out, image + i, padded + i * PADDED);
      for (int first = 0; first < group * PER_IMAGE; first += TILES) {
        int count = std::min(TILES, group * PER_IMAGE - first);
        spread_tiles(first, count);
        expand_inputs<SKIP>(in, image * S * S * TO, first, count);
        multiply<true>(ahead);
        collect_gradients<SKIP>(in, image * S * S * TO, first, count, sums);
      }
      sums.flush(in.before->sums);
    }
    for (int at = 0; at < FROM * TO; at += 8)
      transform<Narrow>(
          [=](int y, int x) { return load(filter_gradient + (6 * y + x) * FILTER + at); },
          [=](int y, int x, Vec v) {
            store(out.weight_gradient + flipped(at / TO, y, x) + at % TO, v);
          });
  }
};
